# SPDX-License-Identifier: MIT
# What the build needs, and what it leaves out where a tool is missing or a library is too old.
# $(O)/config.h tells the code, and so "netpath doctor".

PKG_CONFIG ?= pkg-config
CLANG ?= clang
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)

# By their names for pkg-config. Before 2.0.13, libnuma has none.
LIBRARIES := libmnl liburing libsodium zlib libbpf lmdb libxxhash
# Only the command links these.
CLI_LIBRARIES := libmicrohttpd
# With the optional tools, for a build that lacks nothing.
BUILD_PACKAGES := $(shell netpath/prerequisites apt) clang g++

# Where the BPF programs and GPU kernels lie as headers. They suit any architecture and
# kernel, so builds share them. With PREBUILT=1, another make has written them.
EMBED ?= build/embed
# v3 has compare-and-swap. asm/types.h lies apart on Debian.
BPF_CFLAGS = -target bpf -mcpu=v3 -O2 -g -Wall -fdebug-prefix-map="$(CURDIR)"=. \
	     $(if $(BPF_SYSROOT),--sysroot="$(BPF_SYSROOT)" -nostdlibinc -idirafter "$(BPF_SYSROOT)/usr/include", \
		  $(shell $(PKG_CONFIG) --cflags libbpf 2>/dev/null)) \
	     -idirafter "$(BPF_SYSROOT)/usr/include/$(shell uname -m)-linux-gnu"
# The oldest GPUs that they run on. A driver compiles PTX for any that is newer.
PTX_CFLAGS := -x cuda --cuda-device-only --cuda-path=/nonexistent -nocudainc -nocudalib \
	      --cuda-gpu-arch=sm_60 -Xclang -target-feature -Xclang +ptx60 -O2 -Wall

succeeds = $(shell { $(1); } >/dev/null 2>&1 && echo 1)
at_least = $(call succeeds,$(PKG_CONFIG) --atleast-version=$(2) $(1))

# Headers before Linux 5.11 lack this kind of map, and clang 11 crashes on compare-and-swap.
BPF_PROBE := int probe(long *word) { return __sync_val_compare_and_swap(word, 0, BPF_MAP_TYPE_TASK_STORAGE); }
CLANG_DOES_BPF := $(or $(PREBUILT),$(call succeeds,echo '$(BPF_PROBE)' | \
	$(CLANG) $(BPF_CFLAGS) -fno-crash-diagnostics -include linux/bpf.h -S -o - -x c -))
WITH_BPF := $(and $(call at_least,libbpf,1.0),$(CLANG_DOES_BPF))
WITH_PTX := $(or $(PREBUILT),$(call succeeds,$(CLANG) $(PTX_CFLAGS) -S -o - /dev/null))
WITH_URING_LOOP := $(call at_least,liburing,2.3)
WITH_NIXL := $(call succeeds,$(CXX) -std=gnu++20 -E -x c++ /dev/null)

# require NAME...: of netpath/prerequisites.
require = CC='$(CC)' CPPFLAGS='$(CPPFLAGS) $(2)' PKG_CONFIG='$(PKG_CONFIG)' netpath/prerequisites check $(1)

.PHONY: prerequisites embedded

prerequisites:
	@$(call require,cc libc pkg-config libnuma $(LIBRARIES) $(CLI_LIBRARIES) \
		$(if $(PYTHON_INCLUDE),python),$(if $(PYTHON_INCLUDE),-I"$(PYTHON_INCLUDE)"))

# Rewritten only when it changes, since objects depend on it.
$(O)/config.h: prerequisites
	@mkdir -p $(@D)
	@printf '#define NP_%s %s\n' $(foreach part,BPF PTX URING_LOOP NIXL,WITH_$(part) $(or $(WITH_$(part)),0)) >$@.$$$$ && \
		if cmp -s $@.$$$$ $@; then rm $@.$$$$; else mv $@.$$$$ $@; fi
