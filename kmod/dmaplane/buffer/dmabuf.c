// SPDX-License-Identifier: GPL-2.0
/*
 * The dma-buf exporter. Buffers never move, so there is nothing to pin.
 */
#include <linux/dma-resv.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "buffer/dmabuf.h"
#include "buffer/memory.h"
#include "buffer/mmap.h"

/* One importer's view of a buffer, on the buffer's list of dma_mappings. */
struct dmaplane_dma_mapping {
	struct list_head link;
	struct sg_table sgt;
	struct device *dev;
	enum dma_data_direction dir;
};

/* Devmem attaches without asking for peer2peer, so a BAR cannot demand it. */
static struct sg_table *dmaplane_dmabuf_map(struct dma_buf_attachment *attach,
					    enum dma_data_direction dir)
{
	struct dmaplane_buffer *buf = attach->dmabuf->priv;
	struct dmaplane_dma_mapping *mapping;
	int err;

	dma_resv_assert_held(attach->dmabuf->resv);

	mapping = kzalloc_obj(*mapping, GFP_KERNEL_ACCOUNT);
	if (!mapping)
		return ERR_PTR(-ENOMEM);
	mapping->dev = attach->dev;
	mapping->dir = dir;

	err = buf->ops->map_dma(buf, attach->dev, &mapping->sgt, dir);
	if (err) {
		kfree(mapping);
		return ERR_PTR(err);
	}
	list_add(&mapping->link, &buf->dma_mappings);
	return &mapping->sgt;
}

static void dmaplane_dmabuf_unmap(struct dma_buf_attachment *attach,
				  struct sg_table *sgt,
				  enum dma_data_direction dir)
{
	struct dmaplane_dma_mapping *mapping =
		container_of(sgt, struct dmaplane_dma_mapping, sgt);
	struct dmaplane_buffer *buf = attach->dmabuf->priv;

	dma_resv_assert_held(attach->dmabuf->resv);

	list_del(&mapping->link);
	buf->ops->unmap_dma(buf, mapping->dev, sgt, mapping->dir);
	kfree(mapping);
}

/* The DMA API wants the direction of the mapping, not that of the access. */
static int dmaplane_dmabuf_sync(struct dmaplane_buffer *buf, bool for_cpu)
{
	struct dmaplane_dma_mapping *mapping;
	int err;

	if (buf->io) {
		/* Order the caller's write-combining accesses against DMA. */
		mb();
		return READ_ONCE(buf->revoked) ? -ENODEV : 0;
	}

	err = dma_resv_lock_interruptible(buf->dmabuf->resv, NULL);
	if (err)
		return err;

	list_for_each_entry(mapping, &buf->dma_mappings, link) {
		if (for_cpu)
			dma_sync_sgtable_for_cpu(mapping->dev, &mapping->sgt,
						 mapping->dir);
		else
			dma_sync_sgtable_for_device(mapping->dev, &mapping->sgt,
						    mapping->dir);
	}
	dma_resv_unlock(buf->dmabuf->resv);
	return 0;
}

static int dmaplane_dmabuf_begin_cpu(struct dma_buf *dmabuf,
				     enum dma_data_direction dir)
{
	return dmaplane_dmabuf_sync(dmabuf->priv, true);
}

static int dmaplane_dmabuf_end_cpu(struct dma_buf *dmabuf,
				   enum dma_data_direction dir)
{
	return dmaplane_dmabuf_sync(dmabuf->priv, false);
}

static int dmaplane_dmabuf_mmap(struct dma_buf *dmabuf,
				struct vm_area_struct *vma)
{
	return dmaplane_buffer_mmap(dmabuf->priv, vma);
}

static int dmaplane_dmabuf_vmap(struct dma_buf *dmabuf, struct iosys_map *map)
{
	struct dmaplane_buffer *buf = dmabuf->priv;

	iosys_map_set_vaddr(map, buf->vaddr);
	return 0;
}

static void dmaplane_dmabuf_release(struct dma_buf *dmabuf)
{
	dmaplane_buffer_free(dmabuf->priv);
}

#define DMAPLANE_DMABUF_OPS					\
	.map_dma_buf		= dmaplane_dmabuf_map,		\
	.unmap_dma_buf		= dmaplane_dmabuf_unmap,	\
	.begin_cpu_access	= dmaplane_dmabuf_begin_cpu,	\
	.end_cpu_access		= dmaplane_dmabuf_end_cpu,	\
	.mmap			= dmaplane_dmabuf_mmap,		\
	.release		= dmaplane_dmabuf_release

/* The core warns when ->vmap() fails, so to refuse is to have none. */
static const struct dma_buf_ops dmaplane_dmabuf_ops = {
	DMAPLANE_DMABUF_OPS,
};

static const struct dma_buf_ops dmaplane_dmabuf_vmap_ops = {
	DMAPLANE_DMABUF_OPS,
	.vmap			= dmaplane_dmabuf_vmap,
};

/* On success the dma-buf owns @buf. */
struct dma_buf *dmaplane_dmabuf_create(struct dmaplane_buffer *buf)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);

	/* A kernel mapping of a BAR could not be taken back at unbind. */
	if (buf->io || buf->flags & DMAPLANE_BUF_NO_CPU_MAP)
		info.ops = &dmaplane_dmabuf_ops;
	else
		info.ops = &dmaplane_dmabuf_vmap_ops;
	info.size = buf->size;
	info.flags = O_RDWR;
	info.priv = buf;

	return dma_buf_export(&info);
}

/* The buffer behind one of our dma-bufs, or NULL for another driver's. */
struct dmaplane_buffer *dmaplane_dmabuf_owner(struct dma_buf *dmabuf)
{
	return dmabuf->ops->release == dmaplane_dmabuf_release ? dmabuf->priv : NULL;
}
