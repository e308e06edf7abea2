# SPDX-License-Identifier: MIT
# The Python package: its wheel, its tests and the inference demo.

PYTHON_PACKAGES := $(BUILD_PACKAGES) python3-venv
# venv LIST: where netpath/python/make-venv installs that list of requirements.
venv = $(CACHE)/venv-$(shell sha256sum <$(1) | cut -c 1-12)
WHEEL_REQUIREMENTS := netpath/python/requirements.txt
TEST_REQUIREMENTS := selftests/python/requirements.txt
WHEEL_VENV = $(call venv,$(WHEEL_REQUIREMENTS))
TEST_VENV = $(call venv,$(TEST_REQUIREMENTS))
# Checkouts share the venvs, so each installs its own wheel apart from them.
PYTHON_SITE := build/python/site
WITH_WHEEL = PYTHONPATH="$(CURDIR)/$(PYTHON_SITE)" PATH="$(CURDIR)/$(PYTHON_SITE)/bin:$(TEST_VENV)/bin:$$PATH"
PIP_INSTALL = "$(WHEEL_VENV)/bin/pip" install -q --no-deps --root-user-action=ignore
# install_site FOLDER, ARGUMENTS: packages that only some tests put on their path.
install_site = test -e "$(1)/complete" || { echo "netpath: installing packages in $(1)" && \
	timeout 900 $(PIP_INSTALL) --upgrade --only-binary :all: --target "$(1)" $(2) && \
	touch "$(1)/complete"; }
ON_DOUBLE := selftests/python/gpu/test_streams.py $(wildcard selftests/python/double/test_*.py)
PICKED_SUITES = $(or $(SUITES),$(wildcard selftests/python/test_*.py selftests/python/*.sh) $(ON_DOUBLE))
PYTHON_SUITES = $(filter-out %.sh $(ON_DOUBLE),$(PICKED_SUITES))
DOUBLE_SUITES = $(filter $(ON_DOUBLE),$(PICKED_SUITES))

.PHONY: wheel-files wheel-tools wheel wheel-site python-site
.PHONY: test-python demo-llm demo-multi-turn demo-failover demo-weights

# Like the services, the extension uses the public API and base/. build_hook.py names the headers
# of the Python that runs pip.
SYSTEM_PYTHON_INCLUDE = $(shell /usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
EXTENSION_SOURCES := $(wildcard netpath/python/native/*.c)
EXTENSION_CPPFLAGS = -Inetpath/include -iquote netpath $(CPPFLAGS) \
	-isystem '$(or $(PYTHON_INCLUDE),$(SYSTEM_PYTHON_INCLUDE))'

$(call objects,$(EXTENSION_SOURCES)): private NP_CPPFLAGS = $(EXTENSION_CPPFLAGS)
$(EXTENSION_SOURCES:%=build/tidy/%.stamp): private NP_CPPFLAGS = $(EXTENSION_CPPFLAGS)

$(O)/python/_native.abi3.so: $(call objects,$(EXTENSION_SOURCES)) $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK) -shared -Wl,--exclude-libs,ALL

wheel-files: $(O)/python/_native.abi3.so $(O)/netpath nixl-plugin

wheel-tools:
	@$(INSTALL_PACKAGES) $(PYTHON_PACKAGES)
	@netpath/python/make-venv $(WHEEL_REQUIREMENTS) "$(WHEEL_VENV)"

wheel: wheel-tools
	$(call show,PIP,build/wheel)PATH="$(WHEEL_VENV)/bin:$$PATH" netpath/packaging/build-wheel

# As "pip install ." builds it, or with WHEEL=1 from the wheel.
wheel-site: $(if $(WHEEL),wheel,wheel-tools)
	@rm -rf $(PYTHON_SITE)
	$(call show,PIP,$(PYTHON_SITE))$(PIP_INSTALL) --no-index --no-build-isolation \
		--target $(PYTHON_SITE) $(if $(WHEEL),build/wheel/*.whl,.)

python-site: wheel-site
	@netpath/python/make-venv $(TEST_REQUIREMENTS) "$(TEST_VENV)"

FOR_GUEST = --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 \
	--python-version $$(readlink "$(GUEST)/root/usr/bin/python3" | sed s/python//)

# The guest has Python, but no NumPy.
build/python/guest.stamp: $(TEST_REQUIREMENTS) $(GUEST_STAMP) | python-site
	@rm -rf $(@D)/guest
	@timeout 600 $(PIP_INSTALL) --target $(@D)/guest --only-binary :all: $(FOR_GUEST) \
		$$(grep ^numpy== $<)
	@touch $@

test-python: python-site build/python/guest.stamp
	@$(INSTALL_PACKAGES) iproute2 procps
	@$(MAKE) -s -j$(JOBS) $(LOOPS) $(DOUBLE) $(O)/netpath
	@$(WITH_WHEEL) LOOPS=$(LOOPS) PYTHON_SUITES='$(PYTHON_SUITES)' NETPATH_CASES='$(NETPATH_CASES)' \
		WHEEL_PYTHON="$(WHEEL_VENV)/bin/python" \
		DOUBLE_SUITES='$(DOUBLE_SUITES)' CUDA_DOUBLE_LIBRARY="$(abspath $(DOUBLE_DIR)/libcuda.so.1)" \
		KSRC='$(KSRC)' BUILD=$(O) selftests/run-suites $(filter %.sh,$(PICKED_SUITES)) \
			$(if $(PYTHON_SUITES),selftests/python/run) \
			$(if $(DOUBLE_SUITES),selftests/python/run-double)

demo-llm: python-site
	@$(WITH_WHEEL) python examples/disaggregated/demo.py $(ARGS)

demo-weights: python-site
	@$(WITH_WHEEL) python examples/weights/update.py $(ARGS)

demo-multi-turn demo-failover: demo-%: python-site
	@$(WITH_WHEEL) python examples/disaggregated/$(subst -,_,$*).py $(ARGS)
