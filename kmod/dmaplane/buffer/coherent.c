// SPDX-License-Identifier: GPL-2.0
/*
 * Buffers from dma_alloc_coherent(): host memory in one contiguous piece.
 */
#include <linux/mm.h>
#include <linux/slab.h>

#include "buffer/memory.h"
#include "platform.h"

/**
 * struct dmaplane_coherent - one coherent allocation
 * @dma: its address for the module's own device
 * @page: its first page, only for mapping it to other devices. The pages are
 *	not counted one by one, so nobody may take a reference to them.
 */
struct dmaplane_coherent {
	dma_addr_t dma;
	struct page *page;
};

/* Guards the device's node, which is how the DMA API takes a NUMA request. */
static DEFINE_MUTEX(dmaplane_coherent_lock);

static int dmaplane_coherent_take(struct dmaplane_buffer *buf, dma_addr_t *dma)
{
	gfp_t gfp = GFP_USER | __GFP_ACCOUNT | __GFP_RETRY_MAYFAIL | __GFP_NOWARN;
	struct device *dev = dmaplane_platform_device();

	if (buf->flags & DMAPLANE_BUF_NODE_STRICT)
		gfp |= __GFP_THISNODE;

	if (mutex_lock_killable(&dmaplane_coherent_lock))
		return -EINTR;
	set_dev_node(dev, buf->wanted_node);
	buf->vaddr = dma_alloc_coherent(dev, buf->size, dma, gfp);
	set_dev_node(dev, NUMA_NO_NODE);
	mutex_unlock(&dmaplane_coherent_lock);

	return buf->vaddr ? 0 : -ENOMEM;
}

static int dmaplane_coherent_find_page(struct dmaplane_buffer *buf,
				       struct dmaplane_coherent *coherent)
{
	struct sg_table sgt;
	int err;

	err = dma_get_sgtable(dmaplane_platform_device(), &sgt, buf->vaddr,
			      coherent->dma, buf->size);
	if (err)
		return err;

	coherent->page = sg_page(sgt.sgl);
	if (sgt.orig_nents != 1)
		err = -EOPNOTSUPP;
	sg_free_table(&sgt);
	return err;
}

static void dmaplane_coherent_free(struct dmaplane_buffer *buf)
{
	struct dmaplane_coherent *coherent = buf->backing;

	dma_free_coherent(dmaplane_platform_device(), buf->size, buf->vaddr,
			  coherent->dma);
	kfree(coherent);
}

static int dmaplane_coherent_alloc(struct dmaplane_buffer *buf,
				   const struct dmaplane_buf_create *args)
{
	struct dmaplane_coherent *coherent;
	int err;

	/* A scatterlist entry could not describe more. */
	if (buf->size > UINT_MAX)
		return -ENOMEM;

	coherent = kzalloc_obj(*coherent, GFP_KERNEL_ACCOUNT);
	if (!coherent)
		return -ENOMEM;

	err = dmaplane_coherent_take(buf, &coherent->dma);
	if (err) {
		kfree(coherent);
		return err;
	}
	buf->backing = coherent;

	err = dmaplane_coherent_find_page(buf, coherent);
	if (err) {
		dmaplane_coherent_free(buf);
		return err;
	}
	buf->min_chunk = BIT(__ffs(buf->size | page_to_phys(coherent->page)));
	return 0;
}

static unsigned long dmaplane_coherent_pfn(struct dmaplane_buffer *buf,
					   pgoff_t index)
{
	struct dmaplane_coherent *coherent = buf->backing;

	return page_to_pfn(coherent->page) + index;
}

/* Only the DMA API knows which page attributes keep the memory coherent. */
static int dmaplane_coherent_mmap(struct dmaplane_buffer *buf,
				  struct vm_area_struct *vma)
{
	struct dmaplane_coherent *coherent = buf->backing;

	return dma_mmap_coherent(dmaplane_platform_device(), vma, buf->vaddr,
				 coherent->dma, buf->size);
}

static int dmaplane_coherent_map_dma(struct dmaplane_buffer *buf,
				     struct device *dev, struct sg_table *sgt,
				     enum dma_data_direction dir)
{
	size_t len = min(buf->size, dmaplane_max_segment(dev));
	struct scatterlist *sg;
	unsigned int i;
	int err;

	/* Both are powers of two. */
	err = sg_alloc_table(sgt, buf->size / len, GFP_KERNEL_ACCOUNT);
	if (err)
		return err;

	for_each_sgtable_sg(sgt, sg, i) {
		unsigned long pfn = dmaplane_coherent_pfn(buf, PHYS_PFN(i * len));

		sg_set_page(sg, pfn_to_page(pfn), len, 0);
	}

	err = dma_map_sgtable(dev, sgt, dir,
			      DMAPLANE_DMA_ATTRS | DMA_ATTR_SKIP_CPU_SYNC);
	if (err)
		sg_free_table(sgt);
	return err;
}

static void dmaplane_coherent_unmap_dma(struct dmaplane_buffer *buf,
					struct device *dev, struct sg_table *sgt,
					enum dma_data_direction dir)
{
	dma_unmap_sgtable(dev, sgt, dir,
			  DMAPLANE_DMA_ATTRS | DMA_ATTR_SKIP_CPU_SYNC);
	sg_free_table(sgt);
}

const struct dmaplane_memory_ops dmaplane_coherent_ops = {
	.memory		= DMAPLANE_MEM_COHERENT,
	.flags		= DMAPLANE_BUF_NODE_STRICT | DMAPLANE_BUF_NODE_PREFERRED,
	.alloc		= dmaplane_coherent_alloc,
	.free		= dmaplane_coherent_free,
	.pfn		= dmaplane_coherent_pfn,
	.mmap		= dmaplane_coherent_mmap,
	.map_dma	= dmaplane_coherent_map_dma,
	.unmap_dma	= dmaplane_coherent_unmap_dma,
};
