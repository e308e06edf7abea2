# SPDX-License-Identifier: MIT
# A cross build for arm64, and its native suites under qemu-user.

ARM64 := build/arm64
ARM64_TOOLS := gcc-aarch64-linux-gnu g++-aarch64-linux-gnu
ARM64_PACKAGES := $(filter-out python%,$(filter %-dev,$(BUILD_PACKAGES))) libstdc++6
# Named after its recipe, so that changing the recipe fetches it anew.
ARM64_TREE = $(CACHE)/arm64-$(shell echo $(ARM64_PACKAGES) | cat - selftests/arm64/fetch-tree | \
	sha256sum | cut -c 1-12)
ARM64_LIBDIR = $(ARM64_TREE)/usr/lib/aarch64-linux-gnu
# The compiler brings a C library of its own, which may be too old for the tree's other libraries.
ARM64_FLAGS = --sysroot="$(ARM64_TREE)" -B"$(ARM64_LIBDIR)" -Wl,-rpath-link,"$(ARM64_LIBDIR)"
# Formats on the wire and on disk, parsing, and threads that move and store bytes.
QUICK_ARM64_SUITES := $(patsubst %,selftests/%_test.c,unit/address unit/blob unit/handshake unit/typed \
	disk/checkpoint disk/store engine/message) selftests/cli/library.sh selftests/cli/stored.sh

.PHONY: arm64-programs test-arm64 test-arm64-quick

$(ARM64)/bind_by_name.so: selftests/arm64/bind_by_name.c
	@mkdir -p $(@D)
	$(call show,CC,$<)$(CC) -D_GNU_SOURCE $(filter-out -fvisibility=%,$(NP_CFLAGS)) -shared -o $@ $<

arm64-programs: test-deps
	@$(INSTALL_PACKAGES) $(ARM64_TOOLS)
	@selftests/arm64/fetch-tree "$(ARM64_TREE)" $(ARM64_PACKAGES)
	@PKG_CONFIG_SYSROOT_DIR="$(ARM64_TREE)" PKG_CONFIG_LIBDIR="$(ARM64_LIBDIR)/pkgconfig" PKG_CONFIG_PATH= \
		$(MAKE) -s -j$(JOBS) O=$(ARM64) EXTRA_CFLAGS=-Werror AR=aarch64-linux-gnu-ar \
		CC='aarch64-linux-gnu-gcc $(ARM64_FLAGS)' CXX='aarch64-linux-gnu-g++ $(ARM64_FLAGS)' \
		native-programs $(ARM64)/nixl/libplugin_NETPATH.so $(ARM64)/bind_by_name.so

test-arm64: arm64-programs
	@MAKEFLAGS= KSRC='$(KSRC)' selftests/arm64/run $(ARM64) "$(ARM64_TREE)" \
		$(call suite_sources,$(NATIVE_DIRS))

test-arm64-quick:
	@$(MAKE) test-arm64 SUITES='$(QUICK_ARM64_SUITES)'
