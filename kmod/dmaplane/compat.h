/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What kernels back to Linux 6.12 lack. The other files are written for the
 * newest kernel, and compat.mk puts this one before each of them. It also sets
 * the COMPAT_* symbols, for what the preprocessor cannot see by itself.
 */
#ifndef DMAPLANE_COMPAT_H
#define DMAPLANE_COMPAT_H

#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/hrtimer.h>
#include <linux/module.h>
#include <linux/netlink.h>
#include <linux/slab.h>
#include <linux/unroll.h>
#include <linux/version.h>

#ifdef COMPAT_UNQUOTED_NAMESPACES
#undef EXPORT_SYMBOL_NS_GPL
#undef MODULE_IMPORT_NS
#define EXPORT_SYMBOL_NS_GPL(sym, ns)	__EXPORT_SYMBOL(sym, "GPL", ns)
#define MODULE_IMPORT_NS(ns)		MODULE_INFO(import_ns, ns)
#endif

#ifndef kzalloc_obj
#define kmalloc_obj(obj, ...) \
	kmalloc(sizeof(obj), __VA_OPT__((__VA_ARGS__) ?:) GFP_KERNEL)
#define kzalloc_obj(obj, ...) \
	kzalloc(sizeof(obj), __VA_OPT__((__VA_ARGS__) ?:) GFP_KERNEL)
#endif

#ifndef unrolled_count
#define compat_pragma(text)		_Pragma(#text)
#define unrolled_count(n)		compat_pragma(GCC unroll n)
#define unrolled_full			unrolled_count(64)
#endif

#ifndef NL_ASSERT_CTX_FITS
#define NL_ASSERT_CTX_FITS		NL_ASSERT_DUMP_CTX_FITS
#endif

/* Only CONFIG_DMA_API_DEBUG looks at it. */
#ifndef DMA_ATTR_DEBUGGING_IGNORE_CACHELINES
#define DMA_ATTR_DEBUGGING_IGNORE_CACHELINES	0
#endif

#ifdef COMPAT_NO_HRTIMER_SETUP
static inline void compat_hrtimer_setup(struct hrtimer *timer,
					enum hrtimer_restart (*function)(struct hrtimer *),
					clockid_t clock, enum hrtimer_mode mode)
{
	hrtimer_init(timer, clock, mode);
	timer->function = function;
}

#define hrtimer_setup			compat_hrtimer_setup
#endif

#ifdef COMPAT_NO_US_TO_KTIME
#define us_to_ktime(us)			ns_to_ktime((u64)(us) * NSEC_PER_USEC)
#endif

/*
 * Under the old names an exporter never takes pinned memory back, so a pinned
 * importer hears nothing. If one does, it is called under the same lock.
 */
#ifdef COMPAT_NO_INVALIDATE_MAPPINGS
#define invalidate_mappings		move_notify
#define dma_buf_invalidate_mappings	dma_buf_move_notify
#endif

#ifdef COMPAT_NO_ATTACH_REVOCABLE
#define dma_buf_attach_revocable(attach)	(!!(attach)->importer_ops)
#endif

/*
 * The core used to map a buffer for DMA as soon as a dynamic importer attached
 * to a static exporter. Through bounce buffers, the unmapping would overwrite
 * what the CPU had written. Such an exporter never moves its memory, so a
 * static attachment does as well, and needs no pin.
 */
#ifdef COMPAT_DMA_BUF_ATTACH_MAPS
static inline struct dma_buf_attachment *
compat_dma_buf_dynamic_attach(struct dma_buf *dmabuf, struct device *dev,
			      const struct dma_buf_attach_ops *ops, void *priv)
{
	return dma_buf_dynamic_attach(dmabuf, dev, dmabuf->ops->pin ? ops : NULL, priv);
}

static inline int compat_dma_buf_pin(struct dma_buf_attachment *attach)
{
	return attach->importer_ops ? dma_buf_pin(attach) : 0;
}

static inline void compat_dma_buf_unpin(struct dma_buf_attachment *attach)
{
	if (attach->importer_ops)
		dma_buf_unpin(attach);
}

#define dma_buf_dynamic_attach		compat_dma_buf_dynamic_attach
#define dma_buf_pin			compat_dma_buf_pin
#define dma_buf_unpin			compat_dma_buf_unpin
#endif

/*
 * udmabuf used to map the first page of a large folio in place of each of the
 * others. No header shows the fix, so look at the mapping and refuse a wrong one.
 */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
static inline bool compat_udmabuf_mismapped(struct dma_buf *dmabuf, void *vaddr)
{
	for (size_t at = 0; at < dmabuf->size; at += PAGE_SIZE) {
		struct page *page = vmalloc_to_page(vaddr + at);
		size_t next = at + PAGE_SIZE;

		if (PageHead(page) &&
		    (next == dmabuf->size || vmalloc_to_page(vaddr + next) != nth_page(page, 1)))
			return true;
		cond_resched();
	}
	return false;
}

static inline int compat_dma_buf_vmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	int err = dma_buf_vmap(dmabuf, map);

	if (err || strcmp(dmabuf->exp_name, "udmabuf") ||
	    !compat_udmabuf_mismapped(dmabuf, map->vaddr))
		return err;
	dma_buf_vunmap(dmabuf, map);
	iosys_map_clear(map);
	return -EOPNOTSUPP;
}

#define dma_buf_vmap			compat_dma_buf_vmap
#endif

#endif
