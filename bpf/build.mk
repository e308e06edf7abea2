# SPDX-License-Identifier: GPL-2.0
# Each bpf/NAME.bpf.c becomes an ELF object, and those a table in the library.

BPF_SOURCES := $(wildcard bpf/*.bpf.c)
BPF_NAMES := $(patsubst bpf/%.bpf.c,%,$(BPF_SOURCES))
EMBEDDED_BPF := $(EMBED)/bpf_images.h

ifndef PREBUILT
$(EMBED)/%.bpf.o: bpf/%.bpf.c $(wildcard bpf/*.h) bpf/build.mk
	@mkdir -p $(@D)
	$(call show,BPF,$<)$(CLANG) $(BPF_CFLAGS) $(filter -Werror,$(EXTRA_CFLAGS)) -c -o $@ $<

$(EMBEDDED_BPF): $(BPF_NAMES:%=$(EMBED)/%.bpf.o)
	@for name in $(BPF_NAMES); do \
		echo "static const unsigned char $${name}_elf[] __attribute__((aligned(8))) = {" && \
		od -An -v -tu1 $(@D)/$$name.bpf.o | sed 's/[0-9]\+/&,/g' && echo '};' || exit; done >$@
	@{ printf '#define NP_BPF_IMAGES(F)' && printf ' F(%s)' $(BPF_NAMES) && echo; } >>$@
endif
