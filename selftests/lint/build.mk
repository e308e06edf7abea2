# SPDX-License-Identifier: MIT
# The linters. kmod/build.mk has those for the kernel.

LINT_PACKAGES := perl clang-format clang-tidy shellcheck python3-dev python3-venv libibverbs-dev librdmacm-dev
PYTHON_TOOLS := ruff==0.14.0 mypy==1.18.2 numpy==2.4.6
VENV := $(CACHE)/lint-$(subst ==,-,$(subst $() ,-,$(PYTHON_TOOLS)))

sources = $(shell find $(wildcard $(1)) -name '$(2)' ! -path 'selftests/kmod/*')
USER_C := $(call sources,netpath examples selftests,*.c) $(NIXL_SOURCES)
USER_H := $(call sources,bpf netpath examples selftests,*.h)
SCRIPTS = $(shell grep -rlE '^\#!/bin/(ba)?sh|^\# shellcheck shell=' .ci netpath/packaging selftests examples ynl)

.PHONY: lint lint-deps lint-format lint-layers lint-descriptors lint-tidy lint-shell lint-python lint-docs format

lint: lint-deps
	@$(MAKE) -k -j$(JOBS) -Otarget lint-format lint-layers lint-descriptors lint-shell lint-python \
		lint-docs lint-kernel lint-tidy lint-abi
	@echo "lint: no findings"

lint-deps: test-deps abi-deps
	@$(INSTALL_PACKAGES) $(LINT_PACKAGES)
	@test -e "$(VENV)/complete" || { echo "netpath: installing $(PYTHON_TOOLS) in $(VENV)"; \
		/usr/bin/python3 -m venv --clear "$(VENV)" && \
		timeout 600 "$(VENV)/bin/pip" install -q $(PYTHON_TOOLS) && touch "$(VENV)/complete"; }

lint-format:
	$(call show,LINT,clang-format)clang-format --dry-run -Werror $(USER_C) $(USER_H) $(BPF_SOURCES) $(filter %.cu,$(GPU_SOURCES))

lint-layers:
	$(call show,LINT,layers)selftests/lint/layers netpath

lint-descriptors:
	$(call show,LINT,descriptors)selftests/lint/descriptors $(LIB_SOURCES)

lint-tidy: $(patsubst %,build/tidy/%.stamp,$(USER_C))

build/tidy/%.stamp: % $(USER_H) .clang-tidy $(GENERATED) $(TOOLKIT_STAMP)
	$(call show,TIDY,$<)clang-tidy --quiet $< -- $(NP_CPPFLAGS) $(TEST_CPPFLAGS) -DIN_VM \
		-std=$(if $(filter %.cpp,$<),gnu++20,gnu11) 2>/dev/null
	@mkdir -p $(@D) && touch $@

lint-shell:
	$(call show,LINT,shellcheck)shellcheck -x $(SCRIPTS)

lint-python:
	$(call show,LINT,ruff)"$(VENV)/bin/ruff" check -q && "$(VENV)/bin/ruff" format -q --diff
	$(call show,LINT,mypy)"$(VENV)/bin/mypy" --no-error-summary

lint-docs: docs

format: lint-deps
	@clang-format -i $(USER_C) $(USER_H) $(BPF_SOURCES) $(filter %.cu,$(GPU_SOURCES))
	@"$(VENV)/bin/ruff" format -q
