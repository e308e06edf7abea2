/* SPDX-License-Identifier: MIT */
/* The pages that differ from a publisher's last publication. */
#ifndef NP_BROADCAST_DELTA_H
#define NP_BROADCAST_DELTA_H

#include "broadcast/protocol.h"

/* Starts out zeroed. Between calls the scanners have their copies, but no region. */
struct np_delta {
	struct netpath_scanner **scanners;
	size_t count;
	u64 base; /* the publication that the copies hold, or 0 */
};

/*
 * Make @id the base. Append the old one to @offer, and unless that is 0, a bit for each page
 * of each region.
 */
int np_delta_scan(struct np_delta *delta, u64 id, struct netpath_region *const *regions,
		  size_t count, struct np_bytes *offer, struct netpath_error *err);
void np_delta_free(struct np_delta *delta);

#endif
