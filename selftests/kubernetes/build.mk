# SPDX-License-Identifier: MIT
# The Containerfile and examples/kubernetes, as far as they run without a cluster.

KUBE_REQUIREMENTS := selftests/kubernetes/requirements.txt
KUBE_VENV = $(call venv,$(KUBE_REQUIREMENTS))
KUBECTL = $(CACHE)/kubectl
KUBERNETES := 1.34.3
CONTROL_PLANE = $(CACHE)/kubernetes-$(KUBERNETES)
IMAGES := build/kubernetes/images
NO_IO_URING := $(O)/selftests/tools/no_io_uring
# What cluster.py needs.
FOR_PODS = KUBECTL="$(KUBECTL)" NO_IO_URING="$(abspath $(NO_IO_URING))"

# run_kube SUITES[, ENVIRONMENT]: in a network namespace with none but loopback.
run_kube = $(FOR_PODS) $(2) PYTHONPATH="$(CURDIR)/$(PYTHON_SITE):$(CURDIR)/selftests/python" \
	PATH="$(KUBE_VENV)/bin:$(abspath $(O)):$$PATH:/usr/sbin:/sbin" PYTEST_PLUGINS=conftest \
	PYTHON_SUITES='$(1:%=selftests/kubernetes/test_%.py)' NETPATH_CASES='$(NETPATH_CASES)' \
	unshare -rn sh -c 'ip link set lo up && exec selftests/run-suites selftests/python/run'

.PHONY: pod-tools kube-site test-kubernetes test-kubernetes-api test-images

pod-tools: have-namespaces
	@$(INSTALL_PACKAGES) $(BUILD_PACKAGES) bubblewrap iproute2 util-linux
	@selftests/kubernetes/fetch-kubectl "$(KUBECTL)"
	@$(MAKE) -s -j$(JOBS) $(O)/netpath $(NO_IO_URING)

kube-site: wheel-site pod-tools
	@netpath/python/make-venv $(KUBE_REQUIREMENTS) "$(KUBE_VENV)"

test-kubernetes: kube-site
	@$(call run_kube,manifests pods)

# The same pods, in the images that the Containerfile gives.
test-images: kube-site
	@selftests/kubernetes/build-images $(IMAGES)
	@$(call run_kube,pods,IMAGES="$(abspath $(IMAGES))")

# Debian has no package of the servers.
test-kubernetes-api: kube-site
	@test -e "$(CONTROL_PLANE)/complete" || { command -v micromamba >/dev/null || { \
		echo "netpath: $@ takes Kubernetes from conda-forge; install micromamba first" >&2; exit 1; }; \
		timeout 900 micromamba create -q -y -p "$(CONTROL_PLANE)" --override-channels -c conda-forge \
			kubernetes-server=$(KUBERNETES) kubernetes-client=$(KUBERNETES) etcd && \
		touch "$(CONTROL_PLANE)/complete"; }
	@$(INSTALL_PACKAGES) openssl
	@$(call run_kube,control_plane,CONTROL_PLANE="$(CONTROL_PLANE)/bin")
