// SPDX-License-Identifier: GPL-2.0
/*
 * Buffers that stand for a dma-buf, so that the engine can reach it.
 *
 * The engine is the CPU, so an import is a pinned kernel mapping, and is never
 * mapped for DMA. It attaches as a dynamic importer only to hear of revocation,
 * which for a pinned importer is final.
 *
 * Revocation holds the exporter's reservation lock while it waits for buffer
 * accesses, so no access may take that lock. dma_buf_begin_cpu_access() can,
 * and can wait for user space's fences too; it comes before the access.
 */
#include <linux/dma-resv.h>
#include <linux/slab.h>

#include "buffer/dmabuf.h"
#include "buffer/import.h"
#include "buffer/iomap.h"
#include "buffer/memory.h"
#include "platform.h"

/**
 * struct dmaplane_import - a hold on another driver's dma-buf
 * @attach: the attachment, with a reference to its dma-buf
 * @map: set exactly while it is pinned and mapped; under its reservation lock
 */
struct dmaplane_import {
	struct dma_buf_attachment *attach;
	struct iosys_map map;
};

static int dmaplane_import_map(struct dmaplane_buffer *buf)
{
	struct dmaplane_import *import = buf->backing;
	struct dma_buf *dmabuf = import->attach->dmabuf;
	struct iosys_map *map = &import->map;
	int err;

	dma_resv_assert_held(dmabuf->resv);

	err = dma_buf_pin(import->attach);
	if (err)
		return err;

	err = dma_buf_vmap(dmabuf, map);
	if (err)
		goto err_unpin;

	if (map->is_iomem && !DMAPLANE_HAVE_UNCACHED) {
		err = -EOPNOTSUPP;
		goto err_vunmap;
	}
	buf->io = map->is_iomem;
	buf->vaddr = map->is_iomem ? (void __force *)map->vaddr_iomem : map->vaddr;
	return 0;

err_vunmap:
	dma_buf_vunmap(dmabuf, map);
	iosys_map_clear(map);
err_unpin:
	dma_buf_unpin(import->attach);
	return err;
}

static void dmaplane_import_unmap(struct dmaplane_import *import)
{
	dma_resv_assert_held(import->attach->dmabuf->resv);

	if (iosys_map_is_null(&import->map))
		return;
	dma_buf_vunmap(import->attach->dmabuf, &import->map);
	iosys_map_clear(&import->map);
	dma_buf_unpin(import->attach);
}

/* The engine publishes no fences, so it has to have stopped when this returns. */
static void dmaplane_import_invalidate(struct dma_buf_attachment *attach)
{
	struct dmaplane_buffer *buf = attach->importer_priv;
	struct dmaplane_import *import = buf->backing;

	/* Until the pin has taken hold, this announces only a move. */
	if (iosys_map_is_null(&import->map))
		return;

	dmaplane_buffer_revoke(buf);
	dmaplane_buffer_wait_for_access();
	dmaplane_import_unmap(import);
}

static const struct dma_buf_attach_ops dmaplane_import_attach_ops = {
	.allow_peer2peer	= true,
	.invalidate_mappings	= dmaplane_import_invalidate,
};

static int dmaplane_import_sync(struct dmaplane_buffer *buf, bool begin,
				bool write)
{
	enum dma_data_direction dir = write ? DMA_BIDIRECTIONAL : DMA_FROM_DEVICE;
	struct dmaplane_import *import = buf->backing;
	struct dma_buf *dmabuf = import->attach->dmabuf;
	int err;

	if (begin && dmaplane_buffer_revoked(buf))
		return -ENODEV;

	err = begin ? dma_buf_begin_cpu_access(dmabuf, dir) :
		      dma_buf_end_cpu_access(dmabuf, dir);
	/* A restart would repeat the copies that came before this one. */
	return err == -ERESTARTSYS ? -EINTR : err;
}

static void dmaplane_import_free(struct dmaplane_buffer *buf)
{
	struct dmaplane_import *import = buf->backing;
	struct dma_buf *dmabuf = import->attach->dmabuf;

	dma_resv_lock(dmabuf->resv, NULL);
	dmaplane_import_unmap(import);
	dma_resv_unlock(dmabuf->resv);

	dma_buf_detach(dmabuf, import->attach);
	dma_buf_put(dmabuf);
	kfree(import);
}

static int dmaplane_import_attach(struct dmaplane_buffer *buf,
				  struct dma_buf *dmabuf)
{
	struct dmaplane_import *import;
	int err;

	if (!dmabuf->ops->vmap)
		return -EOPNOTSUPP;

	import = kzalloc_obj(*import, GFP_KERNEL_ACCOUNT);
	if (!import)
		return -ENOMEM;
	buf->backing = import;

	import->attach = dma_buf_dynamic_attach(dmabuf, dmaplane_platform_device(),
						&dmaplane_import_attach_ops, buf);
	if (IS_ERR(import->attach)) {
		err = PTR_ERR(import->attach);
		kfree(import);
		return err;
	}
	get_dma_buf(dmabuf);

	err = dma_resv_lock_interruptible(dmabuf->resv, NULL);
	if (!err) {
		err = dmaplane_import_map(buf);
		dma_resv_unlock(dmabuf->resv);
	}

	/*
	 * A trial access brings out a refusal now. It also lets udmabuf set
	 * itself up, which it does without a lock, before threads share it.
	 */
	err = err ?: dmaplane_import_sync(buf, true, !buf->read_only) ?:
	      dmaplane_import_sync(buf, false, !buf->read_only);
	if (err)
		dmaplane_import_free(buf);
	return err;
}

static const struct dmaplane_memory_ops dmaplane_import_ops = {
	.memory		= DMAPLANE_MEM_IMPORTED,
	.free		= dmaplane_import_free,
	.sync		= dmaplane_import_sync,
};

/* Our own buffers need no attachment, and so even a BAR can be imported. */
static void dmaplane_alias_init(struct dmaplane_buffer *buf,
				struct dmaplane_buffer *origin)
{
	dmaplane_buffer_get(origin);
	buf->origin = origin;
	buf->vaddr = origin->vaddr;
	buf->io = origin->io;
	buf->node = origin->node;
}

static void dmaplane_alias_free(struct dmaplane_buffer *buf)
{
	dmaplane_buffer_put(buf->origin);
}

static const struct dmaplane_memory_ops dmaplane_alias_ops = {
	.memory		= DMAPLANE_MEM_IMPORTED,
	.free		= dmaplane_alias_free,
};

static struct dmaplane_buffer *
dmaplane_import_dmabuf(struct dmaplane_account *account, struct dma_buf *dmabuf,
		       bool read_only)
{
	struct dmaplane_buffer *origin = dmaplane_dmabuf_owner(dmabuf);
	fmode_t needed = read_only ? FMODE_READ : FMODE_READ | FMODE_WRITE;
	struct dmaplane_buffer *buf;
	int err = 0;

	if ((dmabuf->file->f_mode & needed) != needed)
		return ERR_PTR(-EACCES);
	if (!dmabuf->size || dmabuf->size > DMAPLANE_BUFFER_MAX_SIZE)
		return ERR_PTR(-EINVAL);
	if (origin && dmaplane_buffer_revoked(origin))
		return ERR_PTR(-ENODEV);

	/* The handle keeps all of the memory alive, so all of it is charged. */
	buf = dmaplane_buffer_prepare(account, origin ? &dmaplane_alias_ops :
							&dmaplane_import_ops,
				      dmabuf->size, DMAPLANE_BUF_NO_CPU_MAP);
	if (IS_ERR(buf))
		return buf;
	buf->read_only = read_only;

	if (origin)
		dmaplane_alias_init(buf, origin);
	else
		err = dmaplane_import_attach(buf, dmabuf);
	if (err) {
		dmaplane_buffer_discard(buf);
		return ERR_PTR(err);
	}
	return dmaplane_buffer_publish(buf);
}

/* Returns a buffer with one reference, or an ERR_PTR(). */
struct dmaplane_buffer *dmaplane_import(struct dmaplane_account *account,
					const struct dmaplane_buf_import *args)
{
	struct dmaplane_buffer *buf;
	struct dma_buf *dmabuf;

	if (args->flags & ~DMAPLANE_IMPORT_READ_ONLY ||
	    !mem_is_zero(args->reserved, sizeof(args->reserved)))
		return ERR_PTR(-EINVAL);

	dmabuf = dma_buf_get(args->fd);
	if (IS_ERR(dmabuf))
		return ERR_CAST(dmabuf);

	buf = dmaplane_import_dmabuf(account, dmabuf,
				     args->flags & DMAPLANE_IMPORT_READ_ONLY);
	dma_buf_put(dmabuf);
	return buf;
}
