# SPDX-License-Identifier: GPL-2.0
# The modules, built against the guest's kernel with the guest's compiler.

MODULES := dmaplane simnic selftests
module_dir = $(if $(filter selftests,$(1)),selftests/kmod,kmod/$(1))
# simnic is there to carry devmem TCP, which the stable kernel cannot send.
STABLE_MODULES := $(filter-out simnic,$(MODULES))
# Which build of them 'modules' makes: this one, build/kmod-debug or build/kmod-stable.
KMOD ?= build/kmod
DEBUG_KERNEL := $(call vm_setting,debug_kernel)
PREVIOUS_KERNEL := $(call vm_setting,previous_kernel)/build
STABLE_KERNEL := $(call vm_setting,stable_kernel)
# Expanded in the guest tree, which has exactly one stock kernel.
STOCK_KERNEL := /lib/modules/*/build

# kbuild MODULE, OUTPUT, KERNEL
kbuild = make -s -j$(JOBS) -C $(or $(3),$(STOCK_KERNEL)) \
	 M="$$PWD/$(call module_dir,$(1))" MO="$$PWD/$(2)/$(1)"
module_sources = $(wildcard $(addprefix $(call module_dir,$(1)),/* /*/*) kmod/uapi/* \
	kmod/dmaplane/compat.*)

# build_module KERNEL
define build_module
@mkdir -p $(@D)/$*
$(call show,KMOD,$(@D)/$*)$(IN_GUEST) sh -c '$(call kbuild,$*,$(@D),$(1)) KCFLAGS=-Werror modules'
@touch $@
endef

.PHONY: modules $(MODULES:%=module-%) old-modules old-headers stable-kernel
.PHONY: netlink lint-kernel lint-netlink
modules: $(addprefix module-,$(if $(filter %-stable,$(KMOD)),$(STABLE_MODULES),$(MODULES)))

$(MODULES:%=module-%): module-%: $(KMOD)/%.stamp

build/kmod/%.stamp: $$(call module_sources,$$*) $(GUEST_STAMP)
	$(call build_module)

build/kmod-debug/%.stamp: $$(call module_sources,$$*) $(GUEST_STAMP) selftests/vm/debug.config
	$(call build_module,$(DEBUG_KERNEL))

# Linux 6.12 has no MO=, and builds beside the source. So it gets a copy.
build/kmod-stable/%.stamp: $$(call module_sources,$$*) $(GUEST_STAMP) | stable-kernel
	@mkdir -p $(@D)/$* $(@D)/src && cp -ru --parents kmod selftests/kmod $(@D)/src
	$(call show,KMOD,$(@D)/$*)$(IN_GUEST) sh -c 'make -s -j$(JOBS) -C $(STABLE_KERNEL)/build \
		M="$$PWD/$(@D)/src/$(call module_dir,$*)" KCFLAGS=-Werror modules'
	@cp $(@D)/src/$(call module_dir,$*)/*.ko $(@D)/$*
	@touch $@

stable-kernel: $(GUEST_STAMP)
	@selftests/vm/fetch-stable-kernel

netlink: $(GUEST_STAMP)
	$(call show,GEN,ynl/dmaplane.yaml)$(IN_GUEST) ynl/generate

lint-netlink: $(GUEST_STAMP)
	$(call show,LINT,ynl/dmaplane.yaml)$(IN_GUEST) ynl/generate --check

# Shows that the series before the guest's and the stable kernel still take them.
old-modules: $(MODULES:%=build/kmod-old/%.stamp) $(STABLE_MODULES:%=build/kmod-stable/%.stamp)

old-headers: $(GUEST_STAMP)
	@selftests/vm/fetch-previous-kernel

build/kmod-old/%.stamp: $$(call module_sources,$$*) $(GUEST_STAMP) | old-headers
	$(call build_module,$(PREVIOUS_KERNEL))

lint-kernel: lint-netlink $(MODULES:%=lint-module-%) old-modules

# GIT_DIR keeps checkpatch from taking this for a kernel tree.
CHECKPATCH := GIT_DIR=/none $$KSRC/scripts/checkpatch.pl --root=$$KSRC --strict -q --show-types -f
# The kernel lays TRACE_EVENT() out in a way of its own.
TRACE_LAYOUT := --ignore PARENTHESIS_ALIGNMENT,OPEN_ENDED_LINE
# compat.h tests the version. With --strict, its _Pragma would leave a cache file here.
COMPAT_TESTS := --no-strict --ignore LINUX_VERSION_CODE,CONSTANT_COMPARISON

# Debian's headers lack the script that vets sparse. Unlike C=, KBUILD_CHECKSRC can
# never be skipped.
lint-module-%: $(GUEST_STAMP)
	@mkdir -p build/lint/$*
	$(call show,LINT,$(call module_dir,$*))$(IN_GUEST) sh -ec '\
		$(CHECKPATCH) $$(grep -rL YNL-GEN --include="*.[ch]" --exclude=trace.h --exclude=compat.h \
			$(call module_dir,$*) kmod/uapi); \
		find $(call module_dir,$*) -name trace.h | xargs -r env $(CHECKPATCH) $(TRACE_LAYOUT); \
		find $(call module_dir,$*) -name compat.h | xargs -r env $(CHECKPATCH) $(COMPAT_TESTS); \
		cp -u $$KSRC/scripts/checker-valid.sh /usr/src/linux-headers-*-common/scripts/; \
		$(call kbuild,$*,build/lint) W=1 KCFLAGS=-Werror \
			KBUILD_CHECKSRC=2 CHECK="$$PWD/selftests/lint/sparse" modules'
