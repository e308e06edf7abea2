/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_HANDLE_H
#define DMAPLANE_HANDLE_H

#include <linux/xarray.h>

#define DMAPLANE_HANDLE_MAX	(BIT(22) - 1)

struct dmaplane_buffer;

/**
 * struct dmaplane_handles - the buffers of one descriptor
 * @buffers: by handle, each with a reference. A lookup takes its own under
 *	the array's lock, so it cannot race with a removal.
 * @next: where the search for a free handle starts
 */
struct dmaplane_handles {
	struct xarray buffers;
	u32 next;
};

/* The buffer that the last entry of a list named, with a reference. */
struct dmaplane_handle_cache {
	struct dmaplane_buffer *buf;
	u32 handle;
};

void dmaplane_handles_init(struct dmaplane_handles *handles);
void dmaplane_handles_destroy(struct dmaplane_handles *handles);

int dmaplane_handle_reserve(struct dmaplane_handles *handles, u32 *handle);
void dmaplane_handle_unreserve(struct dmaplane_handles *handles, u32 handle);
void dmaplane_handle_install(struct dmaplane_handles *handles, u32 handle,
			     struct dmaplane_buffer *buf);
int dmaplane_handle_close(struct dmaplane_handles *handles, u32 handle);

struct dmaplane_buffer *dmaplane_handle_get(struct dmaplane_handles *handles,
					    unsigned long handle);

bool dmaplane_handle_cache_get(struct dmaplane_handle_cache *cache,
			       struct dmaplane_handles *handles, u32 handle);
void dmaplane_handle_cache_drop(struct dmaplane_handle_cache *cache);

#endif
