/* SPDX-License-Identifier: MIT */
/* Host memory between regions and a disk, with a list of copies that the device is to do. */
#ifndef NP_DISK_BOUNCE_H
#define NP_DISK_BOUNCE_H

#include <netpath_device.h>

#include "base/error.h"

struct np_disk_bounce {
	struct netpath_region *region;
	u8 *bytes; /* aligned to a page */
	struct netpath_copy *copies;
	size_t count;
	size_t capacity;
	bool incomplete; /* there was no memory to list a copy */
};

/* Freeing one that is zeroed does nothing. Its keys and transfers must have ended. */
int np_disk_bounce_alloc(struct np_disk_bounce *bounce, struct netpath_ctx *ctx, u64 size,
			 struct netpath_error *err);
void np_disk_bounce_free(struct np_disk_bounce *bounce);

/* List copies between bounce->bytes + @at and a range of @region; then carry them out. */
void np_disk_bounce_add(struct np_disk_bounce *bounce, u64 at, struct netpath_region *region,
			u64 offset, u64 length);
int np_disk_bounce_copy(struct np_disk_bounce *bounce, bool to_regions, struct netpath_error *err);

#endif
