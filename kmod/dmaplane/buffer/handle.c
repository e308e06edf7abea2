// SPDX-License-Identifier: GPL-2.0
/*
 * The names that a descriptor gives its buffers.
 */
#include "buffer/buffer.h"
#include "buffer/handle.h"

void dmaplane_handles_init(struct dmaplane_handles *handles)
{
	xa_init_flags(&handles->buffers, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	handles->next = 0;
}

void dmaplane_handles_destroy(struct dmaplane_handles *handles)
{
	struct dmaplane_buffer *buf;
	unsigned long handle;

	xa_for_each(&handles->buffers, handle, buf) {
		dmaplane_buffer_put(buf);
		cond_resched();
	}
	xa_destroy(&handles->buffers);
}

/*
 * A reserved handle names nothing yet. Handles go round before they repeat,
 * so that a stale one fails instead of hitting the next buffer.
 */
int dmaplane_handle_reserve(struct dmaplane_handles *handles, u32 *handle)
{
	int err;

	err = xa_alloc_cyclic(&handles->buffers, handle, NULL,
			      XA_LIMIT(1, DMAPLANE_HANDLE_MAX), &handles->next,
			      GFP_KERNEL_ACCOUNT);
	return err == -EBUSY ? -EMFILE : min(err, 0);
}

void dmaplane_handle_unreserve(struct dmaplane_handles *handles, u32 handle)
{
	xa_release(&handles->buffers, handle);
}

/* Takes over the caller's reference. The reservation saves it from failing. */
void dmaplane_handle_install(struct dmaplane_handles *handles, u32 handle,
			     struct dmaplane_buffer *buf)
{
	WARN_ON_ONCE(xa_store(&handles->buffers, handle, buf, GFP_KERNEL));
}

int dmaplane_handle_close(struct dmaplane_handles *handles, u32 handle)
{
	struct dmaplane_buffer *buf;

	xa_lock(&handles->buffers);
	/* Erasing blindly could cancel another thread's reservation. */
	buf = xa_load(&handles->buffers, handle);
	if (buf)
		__xa_erase(&handles->buffers, handle);
	xa_unlock(&handles->buffers);

	if (!buf)
		return -ENOENT;
	dmaplane_buffer_put(buf);
	return 0;
}

/* Returns the buffer with a new reference, or NULL. */
struct dmaplane_buffer *dmaplane_handle_get(struct dmaplane_handles *handles,
					    unsigned long handle)
{
	struct dmaplane_buffer *buf;

	xa_lock(&handles->buffers);
	buf = xa_load(&handles->buffers, handle);
	if (buf)
		dmaplane_buffer_get(buf);
	xa_unlock(&handles->buffers);
	return buf;
}
EXPORT_SYMBOL_NS_GPL(dmaplane_handle_get, "DMAPLANE");

/* Sets cache->buf, without a lock if the handle repeats. False if it is bad. */
bool dmaplane_handle_cache_get(struct dmaplane_handle_cache *cache,
			       struct dmaplane_handles *handles, u32 handle)
{
	if (likely(cache->buf && cache->handle == handle))
		return true;

	dmaplane_handle_cache_drop(cache);
	cache->buf = dmaplane_handle_get(handles, handle);
	cache->handle = handle;
	return cache->buf;
}

void dmaplane_handle_cache_drop(struct dmaplane_handle_cache *cache)
{
	if (cache->buf)
		dmaplane_buffer_put(cache->buf);
	cache->buf = NULL;
}
