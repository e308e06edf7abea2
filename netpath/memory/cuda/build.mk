# SPDX-License-Identifier: MIT
# The GPU kernels become PTX, and that a string in the library. clang needs no CUDA
# toolkit for this.

# Each includes only those before it.
GPU_SOURCES := $(addprefix netpath/memory/cuda/,kernels.h scan_kernel.h task.h ring.h kernels.cu)
PTX := $(EMBED)/kernels.ptx
EMBEDDED_PTX := $(PTX).h
# NVRTC gets them as one text.
EMBEDDED_SOURCE := $(EMBED)/kernels.txt.h

ifndef PREBUILT
$(PTX): $(GPU_SOURCES) netpath/configure.mk
	@mkdir -p $(@D)
	$(call show,PTX,$@)$(CLANG) $(PTX_CFLAGS) $(filter -Werror,$(EXTRA_CFLAGS)) -S -o $@ \
		$(lastword $(GPU_SOURCES))

$(EMBEDDED_PTX): $(PTX)
$(EMBEDDED_SOURCE): $(GPU_SOURCES)
$(EMBEDDED_PTX) $(EMBEDDED_SOURCE):
	@mkdir -p $(@D)
	@{ echo 'static const char $(subst .,_,$(basename $(@F)))[] =' && \
	 sed '/^#include/d; s/[\\"]/\\&/g; s/.*/"&\\n"/' $^ && echo ';'; } >$@
endif
