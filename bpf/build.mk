# SPDX-License-Identifier: GPL-2.0
# Each bpf/NAME.bpf.c becomes build/bpf/NAME.skel.h, which embeds the program.
# They suit any kernel, so all builds share them, the guest's too.

BPF_SOURCES := $(wildcard bpf/*.bpf.c)
SKELETONS := $(patsubst bpf/%.bpf.c,build/bpf/%.skel.h,$(BPF_SOURCES))
CLANG ?= clang
BPFTOOL ?= PATH="$$PATH:/usr/sbin" bpftool
BPF_TOOLS_EXIST = $(CLANG) --version >/dev/null 2>&1 && $(BPFTOOL) version >/dev/null 2>&1
# v3 has compare-and-swap. asm/types.h lies with the host's own headers.
BPF_CFLAGS = -target bpf -mcpu=v3 -O2 -g -Wall -Werror -fdebug-prefix-map="$(CURDIR)"=. \
	     -idirafter /usr/include/$(shell $(CC) -print-multiarch)

ifndef NETPATH_IN_GUEST
# clang-tidy cannot see that libbpf frees a skeleton, and would report a leak.
build/bpf/%.skel.h: bpf/%.bpf.c $(wildcard bpf/*.h) bpf/build.mk | have-libraries
	@mkdir -p $(@D)
	$(call show,BPF,$<)$(CLANG) $(BPF_CFLAGS) -c -o $(@D)/$*.debug.o $<
	@$(BPFTOOL) gen object $(@D)/$*.bpf.o $(@D)/$*.debug.o
	@{ echo '/* NOLINTBEGIN */' && $(BPFTOOL) gen skeleton $(@D)/$*.bpf.o name $*_bpf && \
		echo '/* NOLINTEND */'; } >$@
endif
