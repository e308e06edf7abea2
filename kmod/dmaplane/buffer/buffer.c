// SPDX-License-Identifier: GPL-2.0
/*
 * The life of a buffer: creation, revocation and release.
 */
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "account.h"
#include "buffer/buffer.h"
#include "buffer/dmabuf.h"
#include "buffer/memory.h"
#include "buffer/placement.h"
#include "buffer/registry.h"

DEFINE_SRCU(dmaplane_access_srcu);

static const struct dmaplane_memory_ops *dmaplane_memory_ops(u32 memory)
{
	switch (memory) {
	case DMAPLANE_MEM_HOST:
		return &dmaplane_host_ops;
	case DMAPLANE_MEM_BAR:
		return &dmaplane_bar_ops;
	case DMAPLANE_MEM_COHERENT:
		return &dmaplane_coherent_ops;
	default:
		return NULL;
	}
}

static bool dmaplane_buffer_args_valid(const struct dmaplane_buf_create *args)
{
	const struct dmaplane_memory_ops *ops = dmaplane_memory_ops(args->memory);
	u32 node_flags = args->flags & DMAPLANE_BUF_NODE_FLAGS;

	if (!ops || args->flags & ~(ops->flags | DMAPLANE_BUF_NO_CPU_MAP) ||
	    !mem_is_zero(args->reserved, sizeof(args->reserved)))
		return false;
	if (!args->size || args->size > DMAPLANE_BUFFER_MAX_SIZE)
		return false;
	if (args->provider && args->memory != DMAPLANE_MEM_BAR)
		return false;
	return node_flags ? is_power_of_2(node_flags) : !args->node;
}

/* The size includes what the allocator adds, so that all of it is charged. */
static size_t dmaplane_buffer_size(const struct dmaplane_buf_create *args)
{
	size_t size = PAGE_ALIGN(args->size);

	if (args->memory == DMAPLANE_MEM_COHERENT)
		return roundup_pow_of_two(size);
	return size;
}

/*
 * Returns a buffer that is charged but has no memory yet, or an ERR_PTR().
 * Give it memory and publish it, or else discard it.
 */
struct dmaplane_buffer *
dmaplane_buffer_prepare(struct dmaplane_account *account,
			const struct dmaplane_memory_ops *ops, size_t size,
			u32 flags)
{
	struct dmaplane_buffer *buf;
	int err;

	buf = kzalloc_obj(*buf, GFP_KERNEL_ACCOUNT);
	if (!buf)
		return ERR_PTR(-ENOMEM);
	buf->size = size;
	buf->origin = buf;
	buf->flags = flags;
	buf->node = NUMA_NO_NODE;
	buf->wanted_node = NUMA_NO_NODE;
	buf->ops = ops;
	buf->account = account;
	INIT_LIST_HEAD(&buf->dma_mappings);

	err = dmaplane_account_claim_object(account, DMAPLANE_BUFFERS, size);
	if (err) {
		kfree(buf);
		return ERR_PTR(err);
	}
	return buf;
}

void dmaplane_buffer_discard(struct dmaplane_buffer *buf)
{
	dmaplane_account_release_object(buf->account, DMAPLANE_BUFFERS, buf->size);
	kfree(buf);
}

/* Returns @buf with one reference, or frees it and returns an ERR_PTR(). */
struct dmaplane_buffer *dmaplane_buffer_publish(struct dmaplane_buffer *buf)
{
	struct dma_buf *dmabuf = dmaplane_dmabuf_create(buf);
	int err;

	if (IS_ERR(dmabuf)) {
		buf->ops->free(buf);
		dmaplane_buffer_discard(buf);
		return ERR_CAST(dmabuf);
	}
	buf->dmabuf = dmabuf;
	ihold(file_inode(dmabuf->file));
	/* Pairs with dmaplane_buffer_unmap_user(), which can already see us. */
	smp_store_release(&buf->inode, file_inode(dmabuf->file));

	err = dmaplane_registry_add(buf);
	if (err) {
		dmaplane_buffer_put(buf);
		return ERR_PTR(err);
	}
	return buf;
}

/* Returns a zeroed buffer, with one reference, or an ERR_PTR(). */
struct dmaplane_buffer *
dmaplane_buffer_create(struct dmaplane_account *account,
		       const struct dmaplane_buf_create *args)
{
	struct dmaplane_buffer *buf;
	int err;

	if (!dmaplane_buffer_args_valid(args))
		return ERR_PTR(-EINVAL);

	buf = dmaplane_buffer_prepare(account, dmaplane_memory_ops(args->memory),
				      dmaplane_buffer_size(args), args->flags);
	if (IS_ERR(buf))
		return buf;

	err = dmaplane_placement_request(buf, args->node) ?:
	      buf->ops->alloc(buf, args);
	if (err)
		goto err_discard;

	err = dmaplane_placement_verify(buf);
	if (err)
		goto err_free_memory;
	return dmaplane_buffer_publish(buf);

err_free_memory:
	buf->ops->free(buf);
err_discard:
	dmaplane_buffer_discard(buf);
	return ERR_PTR(err);
}

/* For the dma-buf's release. Everyone else uses dmaplane_buffer_put(). */
void dmaplane_buffer_free(struct dmaplane_buffer *buf)
{
	dmaplane_registry_remove(buf);
	buf->ops->free(buf);
	iput(buf->inode);
	dmaplane_buffer_discard(buf);
}

void dmaplane_buffer_revoke(struct dmaplane_buffer *buf)
{
	WRITE_ONCE(buf->revoked, true);
}

void dmaplane_buffer_wait_for_access(void)
{
	synchronize_srcu(&dmaplane_access_srcu);
}

/*
 * The caller needs no reference if it keeps ->free() from returning. The
 * dma-buf's file may be gone by then: an O_PATH descriptor delays the release.
 */
void dmaplane_buffer_unmap_user(struct dmaplane_buffer *buf)
{
	/* Pairs with dmaplane_buffer_publish(). Before that, nothing maps it. */
	struct inode *inode = smp_load_acquire(&buf->inode);

	if (inode)
		unmap_mapping_range(inode->i_mapping, 0, 0, 1);
}
