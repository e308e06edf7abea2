/* SPDX-License-Identifier: MIT */
/* Keys to a list of regions, for the services whose picks name a region by its index. */
#ifndef NP_RPC_KEYRING_H
#define NP_RPC_KEYRING_H

#include <netpath_device.h>

#include "rpc/request.h"

/* A caller's regions must be of @ctx, and its picks must lie in them. */
int np_check_picks(const struct netpath_ctx *ctx, struct netpath_region *const *regions,
		   size_t nr_regions, const struct netpath_pick *picks, size_t nr_picks,
		   struct netpath_error *err);

/* Revoking one that is zeroed does nothing. */
struct np_keyring {
	struct netpath_key **keys;
	size_t count;
	struct np_bytes exported; /* as np_remote_keyring_get() reads it */
};

/* @opts is NULL, or has an entry for each region. */
int np_keyring_create(struct np_keyring *ring, struct netpath_region *const *regions, size_t count,
		      u32 rights, const struct netpath_key_opts *opts, struct netpath_error *err);
void np_keyring_revoke(struct np_keyring *ring);

struct np_remote_keyring {
	struct netpath_remote_key **keys;
	size_t count;
};

/* Any failure sets @bad. Free the ring either way. */
void np_remote_keyring_get(struct np_reader *from, struct np_remote_keyring *ring);
void np_remote_keyring_free(struct np_remote_keyring *ring);

static inline bool np_remote_keyring_covers(const struct np_remote_keyring *ring, u64 index,
					    u64 offset, u64 length)
{
	return index < ring->count &&
	       np_range_ok(offset, length, netpath_remote_key_length(ring->keys[index]));
}

#endif
