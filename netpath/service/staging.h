/* SPDX-License-Identifier: MIT */
/* Host memory between regions and a disk: a device copies to it, and so can a peer. */
#ifndef NP_STAGING_H
#define NP_STAGING_H

#include "core/context.h"

struct np_staging {
	struct netpath_region *region; /* not the application's, so on no list */
	u8 *bytes; /* aligned to a page */
	struct np_job job;
	int error; /* of an np_staging_add() since the last copy */
};

/* Freeing one that is zeroed does nothing. */
int np_staging_alloc(struct np_staging *staging, struct netpath_ctx *ctx, u64 size,
		     struct netpath_error *err);
void np_staging_free(struct np_staging *staging);

/* Collect copies between staging->bytes + @at and a range of @region; then carry them out. */
void np_staging_add(struct np_staging *staging, u64 at, const struct netpath_region *region,
		    u64 offset, u64 length, bool to_region);
int np_staging_copy(struct np_staging *staging, struct netpath_error *err);

#endif
