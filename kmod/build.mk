# SPDX-License-Identifier: GPL-2.0
# The modules, built against the guest's kernel with the guest's compiler.

MODULES := dmaplane simnic
# Expanded in the guest tree, which has exactly one kernel.
kbuild = make -s -j$(JOBS) -C /lib/modules/*/build \
	 M="$$PWD/kmod/$(1)" MO="$$PWD/$(2)/$(1)"

.PHONY: modules $(MODULES:%=module-%) lint-kernel
modules: $(MODULES:%=module-%)

.SECONDEXPANSION:
$(MODULES:%=module-%): module-%: build/kmod/%.stamp

build/kmod/%.stamp: $$(wildcard kmod/%/* kmod/uapi/*) $(GUEST_STAMP)
	@mkdir -p build/kmod/$*
	$(IN_GUEST) sh -c '$(call kbuild,$*,build/kmod) KCFLAGS=-Werror modules'
	@touch $@

lint-kernel: $(MODULES:%=lint-module-%)

lint-module-%: $(GUEST_STAMP)
	@mkdir -p build/lint/$*
	$(IN_GUEST) sh -c '$$KSRC/scripts/checkpatch.pl --root=$$KSRC --strict -q \
		--show-types -f kmod/$*/*.[ch] kmod/uapi/*.h'
	$(IN_GUEST) sh -c '$(call kbuild,$*,build/lint) W=1 KCFLAGS=-Werror \
		C=2 CHECK="$$PWD/selftests/lint/sparse" modules'
