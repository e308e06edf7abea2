# SPDX-License-Identifier: MIT
# The GPU kernels become PTX, and that a string in the library. clang needs no CUDA
# toolkit for this. All builds share the result, the guest's too.

GPU_SOURCE := netpath/memory/cuda/kernels.cu
PTX := build/cuda/kernels.ptx
EMBEDDED_PTX := $(PTX).h
# NVRTC gets the scan as text.
SCAN_SOURCE := netpath/memory/cuda/scan_kernel.h
EMBEDDED_SCAN := build/cuda/scan_kernel.txt.h
# The oldest GPUs that it runs on. A driver compiles PTX for any that is newer.
PTX_FLAGS := --cuda-gpu-arch=sm_60 -Xclang -target-feature -Xclang +ptx60

ifndef NETPATH_IN_GUEST
$(PTX): $(GPU_SOURCE) $(GPU_SOURCE:.cu=.h) $(SCAN_SOURCE) netpath/memory/cuda/build.mk | have-libraries
	@mkdir -p $(@D)
	$(call show,PTX,$<)$(CLANG) -x cuda --cuda-device-only --cuda-path=/nonexistent -nocudainc \
		-nocudalib $(PTX_FLAGS) -O2 -Wall -Werror -S -o $@ $<

$(EMBEDDED_PTX): $(PTX)
$(EMBEDDED_SCAN): $(SCAN_SOURCE)
$(EMBEDDED_PTX) $(EMBEDDED_SCAN):
	@mkdir -p $(@D)
	@{ echo 'static const char $(subst .,_,$(basename $(@F)))[] =' && \
	 sed 's/[\\"]/\\&/g; s/.*/"&\\n"/' $< && echo ';'; } >$@
endif
