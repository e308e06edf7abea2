# SPDX-License-Identifier: MIT

O ?= build
JOBS := $(shell nproc)
vm_setting = $(shell bash -c '. selftests/vm/lib.sh && echo "$$$(1)"')
CACHE := $(call vm_setting,cache)
GUEST := $(call vm_setting,guest)
GUEST_STAMP := build/guest/$(notdir $(GUEST)).stamp
IN_GUEST := selftests/vm/in-guest-tree
INSTALL_PACKAGES := selftests/vm/install-packages
# In the guest tree in-guest-tree sets this; natively it lies inside that tree.
KSRC := $(if $(NETPATH_IN_GUEST),$(KSRC),$(GUEST)/root/usr/src/linux)

# V=1 shows whole commands.
show = $(if $(V),,@printf "  %-4s %s\n" $(1) $(2);)

MAKEFLAGS += --no-builtin-rules --no-print-directory
.DELETE_ON_ERROR:
.SECONDEXPANSION:
.PRECIOUS: $(O)/obj/%.o
.PHONY: all clean deps help

all:

include netpath/configure.mk
include bpf/build.mk
include netpath/memory/cuda/build.mk
include netpath/build.mk
include netpath/nixl/build.mk
include netpath/python/build.mk
include netpath/packaging/build.mk
include kmod/build.mk
include selftests/build.mk
include selftests/abi/build.mk
include selftests/arm64/build.mk
include selftests/bench/build.mk
include selftests/cuda/build.mk
include selftests/install/build.mk
include selftests/kubernetes/build.mk
include selftests/lint/build.mk
include selftests/models/build.mk
include selftests/nixl/build.mk
include selftests/simnic/build.mk
include selftests/soak/build.mk
include selftests/vllm/build.mk
include Documentation/build.mk

deps:
	@$(INSTALL_PACKAGES) $(PYTHON_PACKAGES)

clean:
	rm -rf build

define HELP
all             the library, the command, the examples and, if there is a C++ compiler, the
                NIXL plug-in, in build/ (the default)
deps            install what 'all' and 'pip install .' can use, on Debian or Ubuntu
install         the library, headers, command, man pages and completion; takes PREFIX, DESTDIR
install-dkms    dmaplane's source for DKMS, which looks for it under PREFIX=/usr
install-dkms-simnic
                the same for simnic, the software NIC for tests
deb             Debian packages of these, with a udev rule and systemd units, in build/deb/
demo            send a file from BAR to BAR over devmem TCP, in a VM; takes NIC=gve|mlx5, IOMMU=1
demo-llm        prefill and decode of a small language model, in two processes; takes ARGS=...
demo-multi-turn a conversation whose KV cache comes from the store; takes ARGS=...
demo-failover   a decoder that is killed, and a standby that finishes for it; takes ARGS=...
demo-weights    a small model goes to four workers, in full and as a delta; takes ARGS=...
vllm-shell      a shell with vLLM for the CPU, in which the commands of serving.rst work
wheel           the Python package and the command, for glibc 2.28 and later, in build/wheel/
docs            the manual, in build/docs/html
test            test-native, test-python and the core of test-vm, and their totals
test-more       the rest of what CI tests: sanitizers, fuzzers, test-nixl-wheel, test-nixl-vm, test-vm,
                test-drivers, test-stable-modules, installing, test-kubernetes, debug and soak
test-long       the repeats that are too slow for CI: more of test-drivers, test-vm and
                test-sanitize, and test-kernel-drivers, test-gpu-busy, test-nixl-releases,
                test-old, test-wheel, test-arm64, test-images and test-kubernetes-api
test-native     the suites that need no VM
test-sanitize   the same under ASan with UBSan, and at the same time under TSan
test-arm64      the same from a cross build for arm64, under qemu-user; test-more has a few
test-fuzz       the fuzzers, for FUZZ_SECONDS each
test-python     the Python package, and inference natively and through the VM
test-nixl       the NIXL plug-in with the newest NIXL, or NIXL=1.3.2
test-nixl-vm    the same by devmem and rdma, in the VM
test-nixl-releases
                test-nixl with each NIXL that the plug-in supports
test-vm         the suites that need the VM; SUITES=... picks some; takes NIC and IOMMU too,
                and NETPATH_LONG=1 for their repeats
test-drivers    transfers and setting up, on Debian's gve and mlx5 drivers
test-stable-modules
                dmaplane and the rdma path on Debian 13's Linux 6.12; SUITES=... picks some
test-kernel-drivers
                all of the kernel's driver tests that apply to simnic
test-debug      random calls, injected failures and teardown, on a kernel with KASAN
test-install    make install, the Debian packages, the wheel, a git URL and a build in
                Debian 11, each with a transfer
test-kubernetes examples/kubernetes against the schema, and its stores and router in namespaces
test-images     build the Containerfile with buildah, and run those pods in its images
test-kubernetes-api
                apply the example to Kubernetes' own control plane; needs micromamba
test-old        the native suites, built against Debian 11's libraries
test-wheel      test-python with the wheel
test-nixl-wheel test-nixl with the wheel
test-soak       one minute of transfers under faults, in a VM; nothing may leak
soak            the same for 30 minutes, or SOAK_SECONDS
test-gpu        the CUDA suites and the benchmark, on a real GPU, within 9 minutes; takes ARGS=...,
                and BUNDLE=... for a built bundle
test-gpu-busy   the native cases from a GPU, on a double that delays launches as a model would
test-vllm       the vLLM connector and weight updates in real servers, on the CPU; SUITES=... picks some
test-vllm-newest
                the same with the newest vLLM that the connector supports
gpu-bundle      all that test-gpu needs, in build/gpu-bundle, for a machine with no network
lint            every linter, with warnings as errors
lint-abi        compare the library and the headers with the recorded ABI; part of lint
record-abi      record the ABI anew, after an addition
bench           the following eight; with SHORT=1 each takes fewer samples
bench-tcp       netpath against NIXL, Mooncake, gloo, UCX, iperf3 and a bare socket; takes ARGS=...
bench-delay     transfers, the store and checkpoints over a round trip of 20 ms; takes ARGS=...
bench-netem     the devmem path against iperf3 over a long round trip, in a VM
bench-head-of-line
                a small read behind large ones
bench-locks     locks that workers share, for each MiB; in part in a VM
bench-instructions
                instructions for each received fragment, in a VM; BASE=... compares a commit
bench-growth    time and memory with ten times the bytes, descriptors and peers
bench-devmem    the devmem path's ratios and system calls, in a VM
bench-store     the store's reads against fio's, in DIR (default build)
bench-store-scale
                a get, and memory, with 1 and 10 million blocks, or ARGS=... millions; takes DIR
bench-checkpoint
                a scan against memcmp(), and the cost of hinted checkpoints
bench-weights   the next two
bench-broadcast a broadcast against gloo's, on links of one rate, and a delta; takes ARGS=...
bench-loading   a model against fio and safetensors, and records against a DataLoader; takes DIR
bench-bpf       what the BPF programs cost a transfer, in a VM
bench-numa      the copy engine's bandwidth between NUMA nodes, in a VM
bench-rdma      the RDMA engine's write bandwidth against ib_write_bw's, in a VM
bench-vllm      vLLM's time to first token with no store, ours and LMCache's; takes ARGS=...
format          format the C and Python sources
modules         the kernel modules, for the VM's kernel
old-modules     the same for the kernel series before it, and for Linux 6.12; part of lint
netlink         regenerate the C files that come from ynl/dmaplane.yaml
clean           remove build/
endef

help:
	@:$(info $(HELP))
