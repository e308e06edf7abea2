# SPDX-License-Identifier: MIT
# What users install, tried outside the checkout.

INSTALL_SUITES = $(or $(SUITES),$(wildcard selftests/install/*.sh))

.PHONY: test-install

test-install: test-deps
	@$(INSTALL_PACKAGES) git groff-base
	@$(MAKE) -s -j$(JOBS) installable
	@$(MAKE) -s deb wheel
	@KSRC='$(KSRC)' BUILD=build GUEST='$(GUEST)' PIP='$(WHEEL_VENV)/bin/pip' \
		selftests/run-suites $(INSTALL_SUITES)
