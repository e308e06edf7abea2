# SPDX-License-Identifier: GPL-2.0
# The modules, built against the guest's kernel with the guest's compiler.

MODULES := dmaplane simnic
# Expanded in the guest tree, which has exactly one kernel.
kbuild = make -s -j$(JOBS) -C /lib/modules/*/build \
	 M="$$PWD/kmod/$(1)" MO="$$PWD/$(2)/$(1)"

.PHONY: modules $(MODULES:%=module-%) lint-kernel
modules: $(MODULES:%=module-%)

$(MODULES:%=module-%): module-%: build/kmod/%.stamp

build/kmod/%.stamp: $$(wildcard kmod/%/* kmod/uapi/*) $(GUEST_STAMP)
	@mkdir -p build/kmod/$*
	$(call show,KMOD,$*)$(IN_GUEST) sh -c '$(call kbuild,$*,build/kmod) KCFLAGS=-Werror modules'
	@touch $@

lint-kernel: $(MODULES:%=lint-module-%)

# GIT_DIR keeps checkpatch from taking this for a kernel tree. Debian's headers lack
# the script that vets sparse; unlike C=, KBUILD_CHECKSRC can never be skipped.
lint-module-%: $(GUEST_STAMP)
	@mkdir -p build/lint/$*
	$(call show,LINT,kmod/$*)$(IN_GUEST) sh -ec '\
		GIT_DIR=/none $$KSRC/scripts/checkpatch.pl --root=$$KSRC --strict -q \
			--show-types -f $$(find kmod/$* kmod/uapi -name "*.[ch]"); \
		cp -u $$KSRC/scripts/checker-valid.sh /usr/src/linux-headers-*-common/scripts/; \
		$(call kbuild,$*,build/lint) W=1 KCFLAGS=-Werror \
			KBUILD_CHECKSRC=2 CHECK="$$PWD/selftests/lint/sparse" modules'
