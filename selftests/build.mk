# SPDX-License-Identifier: MIT
# The guest, the test programs and the targets that run them.

.PHONY: guest guest-tests-dmaplane

$(GUEST_STAMP):
	@selftests/vm/build-guest
	@rm -rf build/guest build/kmod build/lint
	@mkdir -p $(@D) && touch $@

build/guest/initramfs: selftests/vm/make-initramfs selftests/vm/initramfs-init $(GUEST_STAMP)
	$(IN_GUEST) $< $$(cat "$(GUEST)/version") >$@

guest: modules

guest-tests-dmaplane: $(GUEST_STAMP)
	$(IN_GUEST) make -j$(JOBS) O=build/guest $(DMAPLANE_TESTS:%=build/guest/%)

DMAPLANE_TESTS := $(basename $(wildcard selftests/dmaplane/*_test.c))
$(O)/selftests/dmaplane/%_test: selftests/dmaplane/%_test.c $(filter-out %_test.c,$(wildcard selftests/dmaplane/*.[ch])) kmod/uapi/dmaplane.h
	@mkdir -p $(@D)
	$(CC) -O2 -g -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter -Wno-sign-compare -Werror -pthread -Ikmod/uapi -isystem $(KSRC)/tools/testing/selftests -o $@ $(filter %.c,$^) -lnuma
