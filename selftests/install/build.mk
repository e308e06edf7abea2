# SPDX-License-Identifier: MIT
# What users install, tried outside the checkout.

INSTALL_SUITES = $(or $(SUITES),$(wildcard selftests/install/*.sh))

.PHONY: test-install test-old test-wheel test-nixl-wheel

test-install: test-deps
	@$(INSTALL_PACKAGES) git groff-base
	@$(MAKE) -s -j$(JOBS) installable $(DOUBLE)
	@$(MAKE) -s deb wheel
	@KSRC='$(KSRC)' BUILD=build GUEST='$(GUEST)' PIP='$(WHEEL_VENV)/bin/pip' \
		selftests/run-suites $(INSTALL_SUITES)

# The native suites, built as on Ubuntu 22.04: with clang, but against old libraries.
OLD_BUILD := O=build/old EMBED=build/embed PREBUILT=1 KSRC=build/old/linux NIXL_PLUGIN= \
	     EXTRA_CFLAGS=-Werror CPPFLAGS=-Dmallinfo2=mallinfo
test-old: test-deps $(TOOLKIT_STAMP)
	@$(MAKE) -s $(EMBEDDED_PTX) $(EMBEDDED_SOURCE)
	@install -D -p -t build/old/linux/tools/testing/selftests $(KSRC)/tools/testing/selftests/kselftest*.h
	@GUEST_ROOT=$$(netpath/packaging/build-old-tree) $(IN_GUEST) env -u NETPATH_IN_GUEST \
		make -s -k -j$(JOBS) $(OLD_BUILD) SUITES='$(SUITES)' native-programs
	@$(call run_native,build/old,,selftests/install/old-libraries)

test-wheel:
	@$(MAKE) WHEEL=1 test-python

# CI takes the plug-in from the wheel, where it waits in another way; test-nixl-vm has a source build.
test-nixl-wheel:
	@$(MAKE) WHEEL=1 test-nixl
