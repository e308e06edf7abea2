// SPDX-License-Identifier: GPL-2.0
/*
 * Buffers in a PCI BAR: one contiguous extent, with no struct page.
 */
#include <linux/pfn.h>

#include "buffer/engine.h"
#include "buffer/memory.h"
#include "buffer/provider.h"

static int dmaplane_bar_alloc(struct dmaplane_buffer *buf,
			      const struct dmaplane_buf_create *args)
{
	size_t align = min_t(size_t, rounddown_pow_of_two(buf->size),
			     DMAPLANE_SEGMENT_ALIGN);
	struct dmaplane_extent *extent;
	int err;

	extent = dmaplane_extent_alloc(args->provider, buf, align);
	if (IS_ERR(extent))
		return PTR_ERR(extent);

	buf->backing = extent;
	buf->vaddr = extent->vaddr;
	buf->io = true;
	buf->node = extent->node;
	buf->min_chunk = BIT(__ffs(buf->size | align));

	err = dmaplane_engine_zero(buf);
	if (err)
		dmaplane_extent_free(extent);
	return err;
}

static void dmaplane_bar_free(struct dmaplane_buffer *buf)
{
	dmaplane_extent_free(buf->backing);
}

static unsigned long dmaplane_bar_pfn(struct dmaplane_buffer *buf,
				      pgoff_t index)
{
	struct dmaplane_extent *extent = buf->backing;

	return PHYS_PFN(extent->phys) + index;
}

static void dmaplane_bar_unmap_segments(struct device *dev,
					struct sg_table *sgt,
					unsigned int nents,
					enum dma_data_direction dir)
{
	struct scatterlist *sg;
	unsigned int i;

	for_each_sg(sgt->sgl, sg, nents, i)
		dma_unmap_resource(dev, sg_dma_address(sg), sg_dma_len(sg),
				   dir, DMAPLANE_DMA_ATTRS);
}

static int dmaplane_bar_map_dma(struct dmaplane_buffer *buf, struct device *dev,
				struct sg_table *sgt,
				enum dma_data_direction dir)
{
	struct dmaplane_extent *extent = buf->backing;
	size_t max = dmaplane_max_segment(dev);
	struct scatterlist *sg;
	unsigned int i;
	int err;

	err = dmaplane_provider_pin(extent->provider);
	if (err)
		return err;

	err = sg_alloc_table(sgt, DIV_ROUND_UP(buf->size, max),
			     GFP_KERNEL_ACCOUNT);
	if (err)
		goto err_unpin;

	for_each_sgtable_sg(sgt, sg, i) {
		size_t offset = i * max;
		size_t len = min(buf->size - offset, max);
		dma_addr_t addr;

		addr = dma_map_resource(dev, extent->phys + offset, len, dir,
					DMAPLANE_DMA_ATTRS);
		err = dma_mapping_error(dev, addr);
		if (err)
			goto err_unmap;
		sg_dma_address(sg) = addr;
		sg_dma_len(sg) = len;
	}
	return 0;

err_unmap:
	dmaplane_bar_unmap_segments(dev, sgt, i, dir);
	sg_free_table(sgt);
err_unpin:
	dmaplane_provider_unpin(extent->provider);
	return err;
}

static void dmaplane_bar_unmap_dma(struct dmaplane_buffer *buf,
				   struct device *dev, struct sg_table *sgt,
				   enum dma_data_direction dir)
{
	struct dmaplane_extent *extent = buf->backing;

	dmaplane_bar_unmap_segments(dev, sgt, sgt->nents, dir);
	sg_free_table(sgt);
	dmaplane_provider_unpin(extent->provider);
}

const struct dmaplane_memory_ops dmaplane_bar_ops = {
	.memory		= DMAPLANE_MEM_BAR,
	.flags		= DMAPLANE_BUF_UNCACHED,
	.alloc		= dmaplane_bar_alloc,
	.free		= dmaplane_bar_free,
	.pfn		= dmaplane_bar_pfn,
	.map_dma	= dmaplane_bar_map_dma,
	.unmap_dma	= dmaplane_bar_unmap_dma,
};
