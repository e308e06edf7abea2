// SPDX-License-Identifier: GPL-2.0
/*
 * Lists of copies from user space. This is the hot path: it allocates nothing,
 * and threads share no lock while their entries repeat the same handles.
 */
#include <linux/uaccess.h>

#include "buffer/buffer.h"
#include "buffer/copy.h"
#include "buffer/engine.h"
#include "buffer/handle.h"

/* Entries fetched at a time; they live on the stack. */
#define DMAPLANE_COPY_BATCH	16

struct dmaplane_copier {
	struct dmaplane_handles *handles;
	struct dmaplane_handle_cache src;
	struct dmaplane_handle_cache dst;
	u32 done;
};

static int dmaplane_copy_one(struct dmaplane_copier *copier,
			     const struct dmaplane_copy_entry *entry)
{
	struct dmaplane_handles *handles = copier->handles;

	if (!dmaplane_handle_cache_get(&copier->src, handles, entry->src_handle) ||
	    !dmaplane_handle_cache_get(&copier->dst, handles, entry->dst_handle))
		return -ENOENT;

	return dmaplane_engine_copy(copier->dst.buf, entry->dst_offset,
				    copier->src.buf, entry->src_offset,
				    entry->length);
}

static int dmaplane_copy_batch(struct dmaplane_copier *copier,
			       const struct dmaplane_copy_entry *batch,
			       u32 count)
{
	int err = 0;

	dmaplane_engine_begin();
	for (u32 i = 0; i < count; i++) {
		err = dmaplane_copy_one(copier, &batch[i]);
		if (err)
			break;
		copier->done++;
	}
	dmaplane_engine_end();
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

		if (copy_from_user(batch, entries + copier.done,
				   n * sizeof(*batch)))
			err = -EFAULT;
		else
			err = dmaplane_copy_batch(&copier, batch, n);
	}

	dmaplane_handle_cache_drop(&copier.dst);
	dmaplane_handle_cache_drop(&copier.src);
	*done = copier.done;
	return err;
}
