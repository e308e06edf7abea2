# SPDX-License-Identifier: MIT
# The soak test. It is apart from 'make test', since its point is its length.

SOAK_SECONDS ?= 1800

.PHONY: soak-programs soak test-soak

SOAK_PROGRAMS := $(O)/selftests/soak/node $(O)/selftests/soak/service

$(SOAK_PROGRAMS): $(O)/%: $(O)/obj/%.o $(call objects,selftests/soak/plan.c selftests/soak/process.c) \
			  $(O)/libnetpath.a
	@mkdir -p $(@D)
	$(call show,LD,$@)$(LINK)

$(O)/selftests/soak/node: $(call objects,selftests/soak/link.c)

soak-programs: $(O)/netpath $(O)/selftests/tools/nic $(SOAK_PROGRAMS)
# For selftests/net/services.sh.
native-programs: $(O)/selftests/soak/service

# run_soak SECONDS. A slow machine takes longer, since no fault or rest is left out.
run_soak = limit=$$((2 * $(1) + 1800)) && \
	NETPATH_VM_REPEATABLE=1 NETPATH_VM_TARGETS='modules guest-soak-programs' \
	NETPATH_VM_TIMEOUT=$$((limit + 300)) selftests/vm/run env BUILD=build/guest \
	SOAK_SECONDS=$(1) NETPATH_SEED=$(NETPATH_SEED) NETPATH_SUITE_SECONDS=$$limit \
	selftests/run-suites selftests/soak/soak.sh

soak:
	@$(call run_soak,$(SOAK_SECONDS))

test-soak:
	@$(call run_soak,60)
