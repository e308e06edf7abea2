# SPDX-License-Identifier: MIT
# The guest, the test programs and the targets that run them.
#
# A suite is a program built from NAME_test.c, or a script NAME.sh. Any other C
# file is linked into its folder's suites, and those in lib/ into all of them.

NATIVE_DIRS := unit cli engine cuda disk net
VM_DIRS := simnic drivers dmaplane rdma devmem bpf engine cuda
# What "make test" has time for in the VM: each module and path, and the kernel's own tests.
CORE_VM_SUITES = $(call in_dirs,simnic dmaplane rdma cuda,*_test.c) $(wildcard selftests/simnic/*.sh) \
	$(patsubst %,selftests/%_test.c,devmem/memory devmem/tokens devmem/rdma bpf/guard \
		engine/served engine/standby engine/broadcast) selftests/devmem/examples.sh selftests/drivers/kernel_devmem.sh
# On each vendor's driver: a short set for CI, and all that needs no switch of simnic.
DRIVER_SUITES = $(filter-out %/kernel_devmem.sh,$(wildcard selftests/drivers/*.sh)) \
	selftests/drivers/vendor/nic.sh
LONG_DRIVER_SUITES = selftests/drivers/kernel_devmem.sh $(DRIVER_SUITES) selftests/bpf/agent.sh \
	$(patsubst %,selftests/%_test.c,engine/transfer engine/safety bpf/agent)
# On simnic: what CI runs on those drivers or natively instead.
LONG_VM_SUITES := selftests/drivers/transfers.sh $(patsubst %,selftests/devmem/%.sh,failover files) \
	$(patsubst %,selftests/engine/%_test.c,transfer peer lend failover)
# These repeat more with NETPATH_LONG. They have a VM of their own, for its time limit.
REPEATING_VM_SUITES := $(patsubst %,selftests/devmem/%.sh,failures nic) \
	$(patsubst %,selftests/engine/%_test.c,guard safety)
# CI runs these natively, but not again under each sanitizer.
SLOW_SANITIZED_SUITES := $(patsubst %,selftests/engine/%_test.c,transfer peer lend failover) \
	selftests/cli/files.sh $(wildcard selftests/net/*.sh)
QUICK_SANITIZED_SUITES = $(filter-out $(SLOW_SANITIZED_SUITES),$(call suite_sources,$(NATIVE_DIRS)))
VENDOR_NICS := gve mlx5
SHORT_DRIVER_TESTS := $(VENDOR_NICS:%=test-short-%) test-stable-gve
# On the stable kernel: what CI has time for, and the rest.
STABLE_SUITES = $(call in_dirs,dmaplane,*_test.c) selftests/drivers/vendor/stable_modules.sh \
	$(patsubst %,selftests/rdma/%_test.c,transfer window)
LONG_STABLE_SUITES = $(filter-out $(STABLE_SUITES),$(call in_dirs,rdma,*_test.c)) \
	selftests/rdma/path.sh selftests/dmaplane/numa.sh selftests/dmaplane/netlink.sh
# On the debug kernel: its own suites, and those of the others that are quick there.
DEBUG_SUITES = $(wildcard selftests/debug/*_test.c selftests/debug/*.sh) \
	$(patsubst %,selftests/%_test.c,dmaplane/channel dmaplane/coherent dmaplane/import rdma/transfer)
TEST_PACKAGES := $(BUILD_PACKAGES) jq iproute2 nftables procps util-linux perl python3 \
	curl xz-utils python3-prometheus-client
FUZZ_PACKAGES := libclang-rt-dev
FUZZ_SECONDS ?= 15
VM_SECONDS := 3600
VM_OPTIONS = $(if $(NIC),--nic $(NIC)) $(if $(filter 1,$(IOMMU)),--iommu) \
	$(if $(filter-out 0 1,$(IOMMU)),$(error IOMMU takes 1 or 0, not $(IOMMU)))

in_dirs = $(wildcard $(patsubst %,selftests/%/$(2),$(1)))
programs = $(patsubst %.c,$(2)/%,$(call in_dirs,$(1),*_test.c))
# SUITES picks some by their source files, as in SUITES=selftests/engine/peer_test.c.
suite_sources = $(or $(SUITES),$(call in_dirs,$(1),*_test.c) $(call in_dirs,$(1),*.sh))
suites = $(patsubst %.c,$(2)/%,$(call suite_sources,$(1)))
support = $(call objects,$(filter-out %_test.c,$(call in_dirs,lib $(1),*.c)))
TOOLS := $(patsubst %.c,$(O)/%,$(wildcard selftests/tools/*.c))
FUZZERS := $(basename $(wildcard selftests/fuzz/*_fuzz.c))
TEST_CPPFLAGS = -Iselftests -isystem $(KSRC)/tools/testing/selftests -isystem $(TOOLKIT)/include

.PHONY: guest native-programs vm-programs test-deps have-namespaces demo
.PHONY: test test-native test-sanitize test-fuzz test-vm test-debug
.PHONY: test-more test-vm-core test-vm-rest test-drivers test-long test-long-simnic
.PHONY: test-stable-modules test-stable-rest
.PHONY: test-sanitize-quick test-sanitize-slow test-long-repeats test-gpu-busy run-asan run-tsan

$(GUEST_STAMP):
	@selftests/vm/build-guest
	@rm -rf build/guest build/kmod* build/lint
	@mkdir -p $(@D) && touch $@

# The debug kernel needs no modules to boot.
build/kmod/initramfs: INITRAMFS_KERNEL = "$$(cat "$(GUEST)/version")"
build/kmod-stable/initramfs: STABLE = $(call vm_setting,stable_kernel)
build/kmod-stable/initramfs: INITRAMFS_KERNEL = "$$(cat "$(GUEST)/root$(STABLE)/version")" $(STABLE)
build/%/initramfs: selftests/vm/make-initramfs selftests/vm/initramfs-init $(GUEST_STAMP)
	@mkdir -p $(@D)
	@$(IN_GUEST) $< $(INITRAMFS_KERNEL) >$@

# What runs in the guest is built against the guest's libraries.
GUEST_BUILD := O=build/guest EMBED=build/guest/embed EXTRA_CFLAGS=-Werror
# The guest has no clang, and the host's headers may be too old for the BPF programs.
guest_make = $(MAKE) -j$(JOBS) $(GUEST_BUILD) BPF_SYSROOT="$(GUEST)/root" embedded && \
	$(IN_GUEST) make -j$(JOBS) $(GUEST_BUILD) PREBUILT=1 SUITES='$(SUITES)'
guest: modules $(GUEST_STAMP)
	@$(guest_make) all
guest-%: $(GUEST_STAMP)
	@$(guest_make) $*

# The kernel's harness compares mixed signs, and its macros shadow their own names.
$(O)/obj/selftests/%.o: NP_CFLAGS += $(TEST_CPPFLAGS) -Wno-sign-compare -Wno-shadow \
	-Wno-missing-prototypes $(if $(NETPATH_IN_GUEST),-DIN_VM)

$(O)/selftests/%_test: $(O)/obj/selftests/%_test.o $$(call support,$$(*D)) $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK)

$(O)/selftests/cli/bench_test: $(call objects,$(patsubst %,netpath/cli/bench/%.c,histogram layout plan))
$(O)/selftests/cli/rpc_test: $(call objects,$(patsubst %,netpath/cli/%.c,rpc json terminal))
$(O)/selftests/cli/flows_test: $(call objects,$(patsubst %,netpath/cli/stat/%.c,join snapshot))
$(O)/selftests/unit/placement_test: $(call objects,$(patsubst %,netpath/cli/doctor/%.c,placement pci report))

$(O)/selftests/tools/%: $(O)/obj/selftests/tools/%.o $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK)

$(O)/selftests/fuzz/%_fuzz: $(O)/obj/selftests/fuzz/%_fuzz.o $(O)/libnetpath.a \
			    $(call objects,$(filter-out %_test.c,$(call in_dirs,unit,*.c)))
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK) -fsanitize=fuzzer

$(call programs,devmem bpf disk,$(O)): $(call support,engine)
$(call programs,rdma,$(O)): $(call support,dmaplane)
$(call programs,debug,$(O)): $(call support,dmaplane rdma)
$(O)/selftests/rdma/verbs_test: $(call objects,selftests/rdma/verbs/peer.c)
$(O)/selftests/rdma/verbs_test: private LDLIBS += -lrdmacm -libverbs
$(O)/selftests/debug/random_test: $(call objects,$(wildcard selftests/debug/random/*.c))

native-programs: all $(TOOLS) $(filter $(O)/%,$(call suites,$(NATIVE_DIRS),$(O)))
vm-programs: all $(TOOLS) $(filter $(O)/%,$(call suites,$(VM_DIRS),$(O)))
# selftests/devmem/store.sh runs these on an NVMe-oF namespace.
vm-programs: $(O)/selftests/disk/store_test $(O)/selftests/disk/store_damage_test

test-deps:
	@$(INSTALL_PACKAGES) $(TEST_PACKAGES)
	@selftests/vm/build-guest

demo:
	@selftests/vm/run $(VM_OPTIONS) selftests/vm/demo

# build_native OUTPUT, FLAGS. No native suite loads the NIXL plug-in.
build_native = $(MAKE) -s -j$(JOBS) O=$(1) NIXL_PLUGIN= EXTRA_CFLAGS='-Werror $(2)' native-programs
# run_native OUTPUT, SOURCES[, WRAPPER]
run_native = MAKEFLAGS= KSRC='$(KSRC)' BUILD=$(1) $(3) selftests/run-suites \
	$(patsubst %.c,$(1)/%,$(or $(2),$(call suite_sources,$(NATIVE_DIRS))))
ASAN := -fsanitize=address,undefined -fno-sanitize-recover=all

# Before minutes of building. With SUITES, those that need no namespace can run all the same.
have-namespaces:
	@$(if $(SUITES),,selftests/vm/check-namespaces)

test-native: have-namespaces test-deps
	@$(call build_native,build)
	@$(call run_native,build)

# The suites mostly wait for deadlines, so both sanitizers run at once.
test-sanitize: test-deps
	@$(call build_native,build/asan,$(ASAN))
	@$(call build_native,build/tsan,-fsanitize=thread)
	@$(MAKE) -k -j2 -Otarget run-asan run-tsan

# Older sanitizer runtimes cannot cope with the address randomisation of newer kernels.
run-asan:
	@$(call run_native,build/asan,,setarch -R)

run-tsan:
	@$(call run_native,build/tsan,$(TSAN_SUITES),TSAN_OPTIONS=halt_on_error=1 setarch -R)

# The scripts run under TSan only in the slow set.
test-sanitize-quick:
	@$(MAKE) test-sanitize SUITES='$(QUICK_SANITIZED_SUITES)' \
		TSAN_SUITES='$(filter %.c,$(QUICK_SANITIZED_SUITES))'

test-sanitize-slow:
	@$(MAKE) test-sanitize SUITES='$(SLOW_SANITIZED_SUITES)' \
		TSAN_SUITES='$(SLOW_SANITIZED_SUITES) $(filter %.sh,$(QUICK_SANITIZED_SUITES))'

test-fuzz: test-deps
	@$(INSTALL_PACKAGES) $(FUZZ_PACKAGES)
	@$(MAKE) -s -j$(JOBS) O=build/fuzz CC=clang EXTRA_CFLAGS='-Werror $(ASAN) -fsanitize=fuzzer-no-link' \
		$(FUZZERS:%=build/fuzz/%)
	@KSRC='$(KSRC)' BUILD=build/fuzz FUZZ_SECONDS=$(FUZZ_SECONDS) setarch -R \
		selftests/run-suites selftests/fuzz/fuzz.sh

# run_vm OPTIONS, SUITES[, ENVIRONMENT]
# Tracing takes seconds to load under emulation, so only the suites about it ask for it.
run_vm = mkdir -p build && progress=$$(mktemp build/progress.XXXXXX) && trap 'rm "$$progress"' EXIT && \
	NETPATH_VM_REPEATABLE=1 NETPATH_VM_TARGETS='modules guest-vm-programs' NETPATH_VM_TIMEOUT=$(VM_SECONDS) \
	SUITES='$(2)' selftests/vm/run $(VM_OPTIONS) $(1) env BUILD=build/guest \
	NETPATH_CASES='$(NETPATH_CASES)' NETPATH_SEED=$(NETPATH_SEED) NETPATH_SECONDS=$(NETPATH_SECONDS) \
	NETPATH_PROGRESS=$$progress NETPATH_LONG=$(NETPATH_LONG) $(3) \
	NETPATH_BPF=guard NETPATH_TALLY=$(NETPATH_TALLY) selftests/run-suites \
	$(patsubst %.c,build/guest/%,$(2))

test-vm:
	@$(call run_vm,,$(call suite_sources,$(VM_DIRS)))

test-vm-core:
	@$(call run_vm,,$(CORE_VM_SUITES))

test-vm-rest:
	@$(call run_vm,,$(filter-out $(CORE_VM_SUITES) $(LONG_VM_SUITES),$(call suite_sources,$(VM_DIRS))))

test-drivers:
	@selftests/run-all $(SHORT_DRIVER_TESTS)

test-short-%:
	@$(call run_vm,--nic $*,$(DRIVER_SUITES))

test-long-%:
	@$(call run_vm,--nic $*,$(LONG_DRIVER_SUITES) $(wildcard selftests/drivers/vendor/$*_model.sh),NETPATH_LONG=1)

test-long-simnic:
	@$(call run_vm,,$(LONG_VM_SUITES),NETPATH_LONG=1)

test-long-repeats:
	@$(call run_vm,,$(REPEATING_VM_SUITES),NETPATH_LONG=1)

# Every case from a GPU, in both modes, with each launch as late as beside a model.
test-gpu-busy: test-deps
	@$(call build_native,build)
	@$(call run_native,build,$(call in_dirs,engine cuda,*_test.c),NETPATH_LONG=1 CUDA_DOUBLE=busy NETPATH_CASES='from a GPU')

test-iommu-%:
	@$(call run_vm,--nic $* --iommu,selftests/drivers/transfers.sh,NETPATH_LONG=1)

test-stable-modules:
	@$(call run_vm,--stable,$(or $(SUITES),$(STABLE_SUITES)))

test-stable-rest:
	@$(call run_vm,--stable,$(LONG_STABLE_SUITES))

test-stable-%:
	@$(call run_vm,--stable --nic $*,selftests/drivers/vendor/stable.sh)

test-debug:
	@$(call run_vm,--debug,$(or $(SUITES),$(DEBUG_SUITES)))

# The native suites mostly wait for deadlines, so they run beside the others.
test: have-namespaces test-deps
	@$(call build_native,build)
	@selftests/run-all 'test-native&' test-python test-vm-core

test-more:
	@selftests/run-all test-sanitize-quick test-fuzz test-nixl-wheel test-nixl-vm test-vm-rest \
		$(SHORT_DRIVER_TESTS) test-stable-modules test-install test-kubernetes test-arm64-quick \
		test-soak test-debug

test-long:
	@selftests/run-all $(foreach kind,long iommu stable,$(VENDOR_NICS:%=test-$(kind)-%)) \
		test-stable-virtio test-stable-rest test-long-simnic test-long-repeats test-kernel-drivers \
		test-sanitize-slow test-gpu-busy test-nixl-releases test-old test-wheel test-arm64 test-images test-kubernetes-api
