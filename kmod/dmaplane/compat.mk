# SPDX-License-Identifier: GPL-2.0
# Tell compat.h what this kernel lacks. Distributions backport, so its headers are
# asked rather than its version.

compat-dir := $(dir $(lastword $(MAKEFILE_LIST)))
# compat-has HEADER, WORDS
compat-has = $(shell grep -lw '$(2)' $(srctree)/include/linux/$(1))

compat-flags := \
	$(if $(call compat-has,dma-buf.h,bool cache_sgt_mapping),-DCOMPAT_DMA_BUF_ATTACH_MAPS) \
	$(if $(call compat-has,dma-buf.h,dma_buf_invalidate_mappings),,-DCOMPAT_NO_INVALIDATE_MAPPINGS) \
	$(if $(call compat-has,dma-buf.h,dma_buf_attach_revocable),,-DCOMPAT_NO_ATTACH_REVOCABLE) \
	$(if $(call compat-has,export.h,__stringify.ns),-DCOMPAT_UNQUOTED_NAMESPACES) \
	$(if $(call compat-has,hrtimer.h,hrtimer_setup),,-DCOMPAT_NO_HRTIMER_SETUP) \
	$(if $(call compat-has,ktime.h,us_to_ktime),,-DCOMPAT_NO_US_TO_KTIME)

ccflags-y += $(compat-flags) -include $(compat-dir)compat.h
