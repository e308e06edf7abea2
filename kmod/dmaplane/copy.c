// SPDX-License-Identifier: GPL-2.0
/*
 * Lists of copies from user space. This is the hot path: it allocates nothing,
 * and threads share no lock while their entries repeat the same handles.
 */
#include <linux/uaccess.h>

#include "buffer.h"
#include "copy.h"
#include "engine.h"
#include "handle.h"

/* Entries fetched at a time; they live on the stack. */
#define DMAPLANE_COPY_BATCH	16

/* The buffer that one side of the last entry named, with a reference. */
struct dmaplane_copy_side {
	struct dmaplane_buffer *buf;
	u32 handle;
};

struct dmaplane_copier {
	struct dmaplane_handles *handles;
	struct dmaplane_copy_side src;
	struct dmaplane_copy_side dst;
	u32 done;
};

static void dmaplane_copy_drop(struct dmaplane_copy_side *side)
{
	if (side->buf)
		dmaplane_buffer_put(side->buf);
}

static bool dmaplane_copy_select(struct dmaplane_copier *copier,
				 struct dmaplane_copy_side *side, u32 handle)
{
	if (likely(side->buf && side->handle == handle))
		return true;

	dmaplane_copy_drop(side);
	side->buf = dmaplane_handle_get(copier->handles, handle);
	side->handle = handle;
	return side->buf;
}

static int dmaplane_copy_one(struct dmaplane_copier *copier,
			     const struct dmaplane_copy_entry *entry)
{
	if (!dmaplane_copy_select(copier, &copier->src, entry->src_handle) ||
	    !dmaplane_copy_select(copier, &copier->dst, entry->dst_handle))
		return -ENOENT;

	return dmaplane_engine_copy(copier->dst.buf, entry->dst_offset,
				    copier->src.buf, entry->src_offset,
				    entry->length);
}

static int dmaplane_copy_batch(struct dmaplane_copier *copier,
			       const struct dmaplane_copy_entry *batch,
			       u32 count)
{
	int cookie = dmaplane_engine_begin();
	int err = 0;

	for (u32 i = 0; i < count; i++) {
		err = dmaplane_copy_one(copier, &batch[i]);
		if (err)
			break;
		copier->done++;
	}
	dmaplane_engine_end(cookie);
	return err;
}

/* Sets @done to the number of entries completed, whatever it returns. */
int dmaplane_copy_list(struct dmaplane_handles *handles,
		       const struct dmaplane_copy_entry __user *entries,
		       u32 count, u32 *done)
{
	struct dmaplane_copy_entry batch[DMAPLANE_COPY_BATCH];
	struct dmaplane_copier copier = { .handles = handles };
	int err = 0;

	while (copier.done < count && !err) {
		u32 n = min(count - copier.done, DMAPLANE_COPY_BATCH);

		/* Outside the engine's run: user space can stall this fault. */
		if (copy_from_user(batch, entries + copier.done,
				   n * sizeof(*batch)))
			err = -EFAULT;
		else
			err = dmaplane_copy_batch(&copier, batch, n);
	}

	dmaplane_copy_drop(&copier.dst);
	dmaplane_copy_drop(&copier.src);
	*done = copier.done;
	return err;
}
