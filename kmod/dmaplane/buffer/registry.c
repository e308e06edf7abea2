// SPDX-License-Identifier: GPL-2.0
/*
 * Every buffer by its id, which names it to observers. An id grants nothing.
 */
#include <linux/pid.h>
#include <linux/xarray.h>

#include "buffer/buffer.h"
#include "buffer/memory.h"
#include "buffer/registry.h"
#include "trace.h"

/* Holds no references. Its lock keeps a buffer from being freed. */
static DEFINE_XARRAY_ALLOC1(dmaplane_buffers);
static u32 dmaplane_buffers_next;

/* For a complete buffer. Ids go round before they repeat. */
int dmaplane_registry_add(struct dmaplane_buffer *buf)
{
	u32 id;
	int err;

	err = xa_alloc_cyclic(&dmaplane_buffers, &id, NULL, xa_limit_32b,
			      &dmaplane_buffers_next, GFP_KERNEL);
	if (err < 0)
		return err;

	buf->id = id;
	buf->pid = get_task_pid(current, PIDTYPE_TGID);
	trace_dmaplane_buffer_create(id, buf->ops->memory, buf->size, buf->node);

	/* The slot is reserved, so the store cannot fail. */
	xa_store(&dmaplane_buffers, id, buf, GFP_KERNEL);
	return 0;
}

/* Does nothing for a buffer that was never added. */
void dmaplane_registry_remove(struct dmaplane_buffer *buf)
{
	if (!buf->id)
		return;

	xa_erase(&dmaplane_buffers, buf->id);
	trace_dmaplane_buffer_free(buf->id, buf->ops->memory, buf->size, buf->node);
	put_pid(buf->pid);
}

/*
 * Call @visit, which must not sleep, for the first buffer from *@id on, and
 * leave its id there. Returns what @visit does, or -ENOENT. Observers take no
 * reference, so that looking at a buffer never delays its release.
 */
int dmaplane_registry_visit(unsigned long *id,
			    int (*visit)(struct dmaplane_buffer *buf, void *arg),
			    void *arg)
{
	struct dmaplane_buffer *buf;
	int err;

	xa_lock(&dmaplane_buffers);
	buf = xa_find(&dmaplane_buffers, id, U32_MAX, XA_PRESENT);
	err = buf ? visit(buf, arg) : -ENOENT;
	xa_unlock(&dmaplane_buffers);
	return err;
}
