# SPDX-License-Identifier: MIT
# The benchmarks. Documentation/performance.rst has the method.

COMPARE := selftests/bench/compare
LOOPS := $(O)/$(COMPARE)/loops.so
BENCH_REQUIREMENTS := $(COMPARE)/requirements.txt
BENCH_VENV = $(call venv,$(BENCH_REQUIREMENTS))
BENCHES := tcp delay head-of-line growth locks netem instructions devmem
RELAY := $(O)/selftests/bench/relay

.PHONY: bench bench-tcp bench-growth bench-devmem bench-bpf bench-numa bench-rdma
.PHONY: bench-store bench-store-scale bench-checkpoint bench-peers bench-delay bench-head-of-line bench-locks
.PHONY: bench-netem bench-instructions

$(O)/selftests/bench/%: $(O)/obj/selftests/bench/%.o $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK)

$(LOOPS): $(call objects,$(wildcard $(COMPARE)/*.c)) $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK) -shared -Wl,--exclude-libs,ALL

# One after another, also under -j.
bench:
	@$(foreach bench,$(BENCHES),$(MAKE) bench-$(bench) &&) true

# gloo comes with the PyTorch of the tests.
bench-peers: python-site
	@$(INSTALL_PACKAGES) iproute2 mount procps util-linux
	@$(MAKE) -s -j$(JOBS) $(LOOPS) $(RELAY)
	@netpath/python/make-venv $(BENCH_REQUIREMENTS) "$(BENCH_VENV)"
	@"$(BENCH_VENV)/bin/python" $(COMPARE)/peers.py "$(CACHE)/peers"

# The peers listen on every address, so they get a network namespace with no way out.
# Their files stay in memory, so that a disk is not what is measured.
native-programs: $(RELAY)
bench-tcp bench-delay: bench-%: bench-peers
	@mkdir -p build/bench/tmp
	@PYTHONPATH=$(PYTHON_SITE) LOOPS=$(LOOPS) RELAY=$(RELAY) TORCH_VENV="$(TEST_VENV)" \
		TMPDIR="$(CURDIR)/build/bench/tmp" OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 \
		unshare -rnm sh -c 'ip link set lo up && mount -t tmpfs tmp "$$TMPDIR" && exec "$$@"' - \
		"$(BENCH_VENV)/bin/python" $(COMPARE)/compare.py $* "$(CACHE)/peers" build/bench \
		$(if $(SHORT),--seconds 3) $(ARGS)

native-programs: $(O)/selftests/bench/head_of_line
bench-head-of-line: deps
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/head_of_line
	@timeout 900 $(O)/selftests/bench/head_of_line $(or $(RUNS),$(if $(SHORT),10))

native-programs: $(O)/selftests/bench/growth
bench-growth: deps
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/growth
	@timeout 900 $(O)/selftests/bench/growth $(or $(RUNS),$(if $(SHORT),1))

.PHONY: vm-benches
vm-benches: all $(O)/selftests/bench/locks $(O)/selftests/bench/sampler
vm-programs: vm-benches
BENCH_IN_VM = NETPATH_VM_TIMEOUT=$(VM_SECONDS) NETPATH_VM_REPEATABLE=1 \
	NETPATH_VM_TARGETS='modules guest-vm-benches' selftests/vm/run

bench-locks: deps
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/locks
	@timeout 900 $(O)/selftests/bench/locks tcp && echo
	@$(BENCH_IN_VM) build/guest/selftests/bench/locks devmem

bench-netem:
	@$(BENCH_IN_VM) env RUNS=$(or $(RUNS),$(if $(SHORT),1)) BYTES=$(BYTES) RTT_MS=$(RTT_MS) \
		POOL=$(POOL) selftests/bench/netem.sh

# Another commit, built with the same compiler.
build/bench/commit/%/build/guest/netpath:
	@mkdir -p build/bench/commit/$* && git archive $* | tar -xC build/bench/commit/$*
	@$(MAKE) -sC build/bench/commit/$* deps guest-all

BASE_COMMIT = $(or $(shell git rev-parse -q --verify '$(BASE)^{commit}'),$(error BASE names no commit))
BASE_COMMAND = $(if $(BASE),build/bench/commit/$(BASE_COMMIT)/build/guest/netpath)
bench-instructions:
	@$(if $(BASE),$(MAKE) -s $(BASE_COMMAND))
	@NETPATH_VM_ICOUNT=1 $(BENCH_IN_VM) env BASE=$(BASE) RX_PAGE=$(RX_PAGE) \
		BYTES=$(or $(BYTES),$(if $(SHORT),256M)) selftests/bench/instructions.sh $(BASE_COMMAND)

native-programs: $(O)/selftests/bench/store $(O)/selftests/bench/checkpoint
bench-store: deps
	@$(INSTALL_PACKAGES) fio
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/store
	@timeout 1800 $(O)/selftests/bench/store "$(or $(DIR),build)"

native-programs: $(O)/selftests/bench/store_scale
bench-store-scale: deps
	@$(MAKE) -s -j$(JOBS) $(O)/netpath $(O)/selftests/bench/store_scale
	@timeout 3600 $(O)/selftests/bench/store_scale "$(or $(DIR),build)" $(O)/netpath $(or $(ARGS),1 10)

# with_folder COMMAND: it gets an empty folder in DIR as its first argument.
with_folder = folder=$$(mktemp -d "$(or $(DIR),build)/bench.XXXXXX") && trap 'rm -r "$$folder"' EXIT && \
	$(WITH_WHEEL):/usr/sbin:/sbin OMP_NUM_THREADS=1 timeout 1800 $(1) "$$folder" $(ARGS)

.PHONY: bench-weights bench-broadcast bench-loading
bench-weights:
	@$(MAKE) bench-broadcast && echo && $(MAKE) bench-loading

bench-broadcast: python-site
	@$(INSTALL_PACKAGES) iproute2 util-linux
	@$(call with_folder,unshare -rn python selftests/bench/weights/broadcast.py)

bench-loading: python-site
	@$(INSTALL_PACKAGES) fio
	@$(call with_folder,python selftests/bench/weights/disk.py)

bench-checkpoint: deps
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/checkpoint
	@timeout 900 $(O)/selftests/bench/checkpoint

bench-devmem:
	@$(BENCH_IN_VM) env RUNS=$(or $(RUNS),$(if $(SHORT),1)) PARTS='$(PARTS)' \
		selftests/bench/devmem.sh

vm-programs: $(O)/selftests/bench/numa
bench-numa:
	@NETPATH_VM_TARGETS='modules guest-vm-programs' SUITES=selftests/dmaplane/numa.sh \
		selftests/vm/run build/guest/selftests/bench/numa

bench-bpf:
	@NETPATH_VM_TIMEOUT=$(VM_SECONDS) NETPATH_VM_ICOUNT=1 \
		selftests/vm/run env BYTES=$(BYTES) RUNS=$(RUNS) \
		selftests/bench/bpf.sh

vm-programs: $(O)/selftests/bench/rdma
bench-rdma:
	@NETPATH_VM_TARGETS='modules guest-vm-programs' SUITES=selftests/bench/rdma.sh \
		selftests/vm/run env SIZE=$(SIZE) DEPTH=$(DEPTH) COUNT=$(COUNT) RUNS=$(RUNS) \
		selftests/bench/rdma.sh
