# SPDX-License-Identifier: MIT
# The GPU kernels become PTX, and that a string in the library. clang needs no CUDA
# toolkit for this. All builds share the result, the guest's too.

GPU_SOURCE := netpath/memory/cuda/kernels.cu
PTX := build/cuda/kernels.ptx
EMBEDDED_PTX := $(PTX).h
# The oldest GPUs that it runs on. A driver compiles PTX for any that is newer.
PTX_FLAGS := --cuda-gpu-arch=sm_60 -Xclang -target-feature -Xclang +ptx60

ifndef NETPATH_IN_GUEST
$(PTX): $(GPU_SOURCE) $(GPU_SOURCE:.cu=.h) netpath/memory/cuda/build.mk | have-libraries
	@mkdir -p $(@D)
	$(call show,PTX,$<)$(CLANG) -x cuda --cuda-device-only --cuda-path=/nonexistent -nocudainc \
		-nocudalib $(PTX_FLAGS) -O2 -Wall -Werror -S -o $@ $<

$(EMBEDDED_PTX): $(PTX)
	@{ echo 'static const char kernels_ptx[] =' && sed 's/[\\"]/\\&/g; s/.*/"&\\n"/' $< && echo ';'; } >$@
endif
