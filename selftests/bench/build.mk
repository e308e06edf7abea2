# SPDX-License-Identifier: MIT
# The benchmarks. Documentation/performance.rst has the method.

COMPARE := selftests/bench/compare
LOOPS := $(O)/$(COMPARE)/loops.so
BENCH_REQUIREMENTS := $(COMPARE)/requirements.txt
BENCH_VENV = $(call venv,$(BENCH_REQUIREMENTS))

.PHONY: bench bench-tcp bench-growth bench-devmem bench-bpf bench-numa bench-rdma
.PHONY: bench-store bench-checkpoint

$(O)/selftests/bench/%: $(O)/obj/selftests/bench/%.o $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK)

$(LOOPS): $(call objects,$(wildcard $(COMPARE)/*.c)) $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK) -shared -Wl,--exclude-libs,ALL

# One after another, also under -j.
bench:
	@$(MAKE) bench-tcp && $(MAKE) bench-growth && $(MAKE) bench-devmem

# The peers listen on every address, so they get a network namespace with none but loopback.
bench-tcp: wheel-site
	@$(INSTALL_PACKAGES) iproute2 util-linux
	@$(MAKE) -s -j$(JOBS) $(LOOPS)
	@netpath/python/make-venv $(BENCH_REQUIREMENTS) "$(BENCH_VENV)"
	@"$(BENCH_VENV)/bin/python" $(COMPARE)/peers.py "$(CACHE)/peers"
	@PYTHONPATH=$(PYTHON_SITE) LOOPS=$(LOOPS) OPENBLAS_NUM_THREADS=1 \
		unshare -rn sh -c 'ip link set lo up && exec "$$@"' - \
		"$(BENCH_VENV)/bin/python" $(COMPARE)/compare.py "$(CACHE)/peers" build/bench $(ARGS)

native-programs: $(O)/selftests/bench/growth
bench-growth: deps
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/growth
	@timeout 900 $(O)/selftests/bench/growth

native-programs: $(O)/selftests/bench/store $(O)/selftests/bench/checkpoint
bench-store: deps
	@$(INSTALL_PACKAGES) fio
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/store
	@timeout 1800 $(O)/selftests/bench/store "$(or $(DIR),build)"

bench-checkpoint: deps
	@$(MAKE) -s -j$(JOBS) $(O)/selftests/bench/checkpoint
	@timeout 900 $(O)/selftests/bench/checkpoint

bench-devmem:
	@NETPATH_VM_TIMEOUT=$(VM_SECONDS) NETPATH_VM_REPEATABLE=1 \
		selftests/vm/run env RUNS=$(RUNS) PARTS='$(PARTS)' \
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
