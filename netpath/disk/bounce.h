/* SPDX-License-Identifier: MIT */
/* Host memory between regions and a disk: a device copies to it, and so can a peer. */
#ifndef NP_DISK_BOUNCE_H
#define NP_DISK_BOUNCE_H

#include "core/context.h"

struct np_disk_bounce {
	struct netpath_region *region; /* not the application's, so on no list */
	u8 *bytes; /* aligned to a page */
	struct np_job job;
	int error; /* of an np_disk_bounce_add() since the last copy */
};

/* Freeing one that is zeroed does nothing. */
int np_disk_bounce_alloc(struct np_disk_bounce *bounce, struct netpath_ctx *ctx, u64 size,
			 struct netpath_error *err);
void np_disk_bounce_free(struct np_disk_bounce *bounce);

/* Collect copies between bounce->bytes + @at and a range of @region; then carry them out. */
void np_disk_bounce_add(struct np_disk_bounce *bounce, u64 at, const struct netpath_region *region,
			u64 offset, u64 length, bool to_region);
int np_disk_bounce_copy(struct np_disk_bounce *bounce, struct netpath_error *err);

#endif
