# SPDX-License-Identifier: MIT
# The NIXL plug-in, in NIXL's own wheels.

NIXL_RELEASES := $(shell sed -n 's/^.define NIXL_RELEASES "\(.*\)"/\1/p' netpath/nixl/abi.h)
NEWEST_NIXL := $(lastword $(NIXL_RELEASES))
NIXL ?= $(NEWEST_NIXL)
# Its virtual table has four more slots, so the plug-in must refuse it.
UNSUPPORTED_NIXL := 0.10.1
NIXL_SUITES = $(or $(SUITES),$(wildcard selftests/nixl/test_*.py))
nixl_site = $(CACHE)/nixl-$(1)

.PHONY: nixl-site test-nixl test-nixl-vm test-nixl-releases

# CUDA 13 is that of the tests' PyTorch.
nixl_wheels = nixl==$(1) nixl-cu13==$(1)
install_nixl = $(call install_site,$(call nixl_site,$(1)),$(call nixl_wheels,$(1)))
NIXL_TEST_PATH = $(CURDIR)/$(PYTHON_SITE):$(CURDIR)/selftests/python:$(CURDIR)/selftests/nixl

nixl-site: python-site
	@$(INSTALL_PACKAGES) iproute2 util-linux
	@$(MAKE) -s -j$(JOBS) $(O)/netpath $(DOUBLE)
	@$(call install_nixl,$(UNSUPPORTED_NIXL))

# With a secret an agent listens on every address, as UCX always does. So the tests get a network
# namespace with no way out.
run-nixl-%: nixl-site
	@$(call install_nixl,$*)
	@echo "# NIXL $*"
	@PYTHONPATH="$(NIXL_TEST_PATH):$(call nixl_site,$*)" PYTEST_PLUGINS=nixl_fixtures \
		PATH="$(TEST_VENV)/bin:$(CURDIR)/$(O):$$PATH:/usr/sbin:/sbin" \
		UNSUPPORTED_NIXL="$(call nixl_site,$(UNSUPPORTED_NIXL))" \
		UNSTRIPPED_PLUGIN="$(if $(WHEEL),$(CURDIR)/build/portable/nixl/libplugin_NETPATH.so)" \
		CUDA_DOUBLE_LIBRARY="$(abspath $(DOUBLE_DIR)/libcuda.so.1)" \
		PYTHON_SUITES='$(NIXL_SUITES)' NETPATH_CASES='$(NETPATH_CASES)' \
		unshare -rn sh -c 'ip link set lo up && exec "$$@"' - \
		selftests/run-suites selftests/python/run

test-nixl: run-nixl-$(NIXL)

test-nixl-releases:
	@$(MAKE) -k $(NIXL_RELEASES:%=run-nixl-%)

# Older releases import PyTorch, which the guest lacks.
GUEST_NIXL = build/guest/nixl-$(NEWEST_NIXL)
GUEST_PYTEST = $$(grep -iE '^(pytest|iniconfig|packaging|pluggy|pygments)==' $(TEST_REQUIREMENTS))
test-nixl-vm: python-site build/python/guest.stamp
	@$(call install_site,$(GUEST_NIXL),$(FOR_GUEST) $(GUEST_PYTEST) $(call nixl_wheels,$(NEWEST_NIXL)))
	@$(call run_vm,,selftests/python/run,PYTHON=python3 PYTEST_PLUGINS=nixl_fixtures \
		PYTHONPATH="$(NIXL_TEST_PATH):$(CURDIR)/build/python/guest:$(CURDIR)/$(GUEST_NIXL)" \
		CUDA_DOUBLE_LIBRARY="$(CURDIR)/$(DOUBLE_DIR:$(O)/%=build/guest/%)/libcuda.so.1" \
		PYTHON_SUITES=selftests/nixl/vm/test_paths.py)
