# SPDX-License-Identifier: MIT
# The vLLM connector in real servers, on the CPU. Too heavy for "make test".

VLLM_REQUIREMENTS := selftests/vllm/requirements.txt
VLLM_VENV = $(call venv,$(VLLM_REQUIREMENTS))
VLLM_SUITES = $(or $(SUITES),$(wildcard selftests/vllm/test_*.py))
# With what its NIXL channel needs beyond vLLM's packages.
LMCACHE := 0.5.7.post1
LMCACHE_WHEELS := lmcache==$(LMCACHE) nvtx==0.2.17 sortedcontainers==2.4.0
LMCACHE_SITE = $(CACHE)/lmcache-$(LMCACHE)
# For its indexer of KV events.
DYNAMO := 1.6.1
DYNAMO_SITE = $(CACHE)/dynamo-$(DYNAMO)
# VLLM=0.36.0 takes that release instead; see install-newest.
NEWEST_VLLM := 0.36.0
VLLM_SITE = $(if $(VLLM),$(CACHE)/vllm-$(VLLM))
# PyTorch listens on every address, so the servers get a network namespace with none but loopback.
WITH_VLLM = PYTHONPATH="$(addsuffix :,$(VLLM_SITE))$(CURDIR)/$(PYTHON_SITE):$(CURDIR)/selftests/python:$(CURDIR)/selftests/vllm:$(CURDIR)/selftests/kubernetes:$(call nixl_site,$(NIXL))" \
	PATH="$(CURDIR)/selftests/vllm:$(VLLM_VENV)/bin:$(CURDIR)/$(O):$$PATH:/usr/sbin:/sbin" \
	LMCACHE_SITE="$(LMCACHE_SITE)" XDG_STATE_HOME="$(CURDIR)/build/vllm" HF_HUB_OFFLINE=1 unshare -rn sh -c 'ip link set lo up && exec "$$@"' -

.PHONY: vllm-site test-vllm test-vllm-newest bench-vllm vllm-shell

vllm-site: wheel-site
	@$(INSTALL_PACKAGES) curl iproute2 util-linux
	@$(MAKE) -s -j$(JOBS) $(O)/netpath
	@netpath/python/make-venv $(VLLM_REQUIREMENTS) "$(VLLM_VENV)"
	@$(if $(VLLM),$(INSTALL_PACKAGES) g++ && selftests/vllm/install-newest $(VLLM) "$(VLLM_VENV)" "$(VLLM_SITE)")
	@$(call install_nixl,$(NIXL))
	@$(call install_site,$(LMCACHE_SITE),$(LMCACHE_WHEELS))
	@timeout 900 "$(VLLM_VENV)/bin/python" selftests/vllm/models.py

test-vllm: vllm-site pod-tools
	@$(call install_site,$(DYNAMO_SITE),ai-dynamo-runtime==$(DYNAMO))
	@DYNAMO_SITE="$(DYNAMO_SITE)" NETPATH_SUITE_SECONDS=3600 $(FOR_PODS) \
		PYTEST_PLUGINS=conftest PYTHON_SUITES='$(VLLM_SUITES)' \
		NETPATH_CASES='$(NETPATH_CASES)' $(WITH_VLLM) selftests/run-suites selftests/python/run

test-vllm-newest:
	@$(MAKE) -s test-vllm VLLM=$(NEWEST_VLLM)

bench-vllm: vllm-site
	@$(WITH_VLLM) python selftests/vllm/multi_turn.py $(ARGS)

vllm-shell: vllm-site
	@$(WITH_VLLM) bash --norc
