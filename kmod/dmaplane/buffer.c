// SPDX-License-Identifier: GPL-2.0
/*
 * The life of a buffer: creation, revocation and release.
 */
#include <linux/file.h>
#include <linux/mm.h>
#include <linux/slab.h>

#include "account.h"
#include "buffer.h"
#include "dmabuf.h"
#include "memory.h"
#include "registry.h"

#define DMAPLANE_BUF_FLAGS	(DMAPLANE_BUF_NO_CPU_MAP | DMAPLANE_BUF_ON_NODE)

DEFINE_SRCU(dmaplane_access_srcu);

static const struct dmaplane_memory_ops *dmaplane_memory_ops(u32 memory)
{
	switch (memory) {
	case DMAPLANE_MEM_HOST:
		return &dmaplane_host_ops;
	case DMAPLANE_MEM_BAR:
		return &dmaplane_bar_ops;
	default:
		return NULL;
	}
}

static bool dmaplane_buffer_args_valid(const struct dmaplane_buf_create *args)
{
	if (args->flags & ~DMAPLANE_BUF_FLAGS ||
	    !mem_is_zero(args->reserved, sizeof(args->reserved)))
		return false;
	if (!args->size || args->size > DMAPLANE_BUFFER_MAX_SIZE)
		return false;
	if (!dmaplane_memory_ops(args->memory))
		return false;
	if (args->provider && args->memory != DMAPLANE_MEM_BAR)
		return false;
	if (args->flags & DMAPLANE_BUF_ON_NODE)
		return args->memory == DMAPLANE_MEM_HOST;
	return !args->node;
}

/* Returns a zeroed buffer, with one reference, or an ERR_PTR(). */
struct dmaplane_buffer *
dmaplane_buffer_create(struct dmaplane_account *account,
		       const struct dmaplane_buf_create *args)
{
	struct dmaplane_buffer *buf;
	struct dma_buf *dmabuf;
	int err;

	if (!dmaplane_buffer_args_valid(args))
		return ERR_PTR(-EINVAL);

	buf = kzalloc_obj(*buf, GFP_KERNEL_ACCOUNT);
	if (!buf)
		return ERR_PTR(-ENOMEM);
	buf->size = PAGE_ALIGN(args->size);
	buf->flags = args->flags;
	buf->ops = dmaplane_memory_ops(args->memory);
	buf->account = account;
	INIT_LIST_HEAD(&buf->dma_mappings);

	err = dmaplane_account_charge(account, buf->size);
	if (err)
		goto err_free_buf;

	err = buf->ops->alloc(buf, args);
	if (err)
		goto err_uncharge;

	dmabuf = dmaplane_dmabuf_create(buf);
	if (IS_ERR(dmabuf)) {
		err = PTR_ERR(dmabuf);
		goto err_free_memory;
	}
	/* Pairs with dmaplane_buffer_unmap_user(), which can already see us. */
	smp_store_release(&buf->dmabuf, dmabuf);

	err = dmaplane_registry_add(buf);
	if (err) {
		dmaplane_buffer_put(buf);
		return ERR_PTR(err);
	}
	return buf;

err_free_memory:
	buf->ops->free(buf);
err_uncharge:
	dmaplane_account_uncharge(account, buf->size);
err_free_buf:
	kfree(buf);
	return ERR_PTR(err);
}

/* For the dma-buf's release. Everyone else uses dmaplane_buffer_put(). */
void dmaplane_buffer_free(struct dmaplane_buffer *buf)
{
	dmaplane_registry_remove(buf);
	buf->ops->free(buf);
	dmaplane_account_uncharge(buf->account, buf->size);
	kfree(buf);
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
 * The caller needs no reference if it keeps ->free() from returning. A buffer
 * with no dma-buf yet, or whose file has no user left, is mapped nowhere.
 */
void dmaplane_buffer_unmap_user(struct dmaplane_buffer *buf)
{
	/* Pairs with dmaplane_buffer_create(). */
	struct dma_buf *dmabuf = smp_load_acquire(&buf->dmabuf);
	struct file *file = dmabuf ? get_file_active(&dmabuf->file) : NULL;

	if (!file)
		return;
	unmap_mapping_range(file->f_mapping, 0, 0, 1);
	fput(file);
}
