/* SPDX-License-Identifier: MIT */
/* The listener: a TCP port, steered to receive queues that are bound to pools. */
#ifndef NP_CAT_LISTENER_H
#define NP_CAT_LISTENER_H

#include "cli/cat/cat.h"
#include "nic/nic.h"

#define LISTENER_MARKS (4 * KiB)

struct listener_pool {
	u32 queue;
	struct np_buffer buffer;
	bool proven; /* the NIC has changed its marks */
};

struct listener {
	struct cat *cat;
	int fd; /* has the port, but does not listen yet */
	struct np_nic nic; /* with -n, only its ethtool is open */
	struct np_rx_limits limits;
	struct np_rule rule;
	u64 page_size;
	u64 room; /* bytes of the tightest pool that the NIC does not keep for itself */
	u32 nr_pools;
	struct listener_pool *pools;
	struct np_binding *bindings; /* one for each */
	u8 marks[LISTENER_MARKS]; /* what a new pool holds, over and over */
};

int listener_open(struct listener *listener, struct cat *cat, struct netpath_error *err);

/* Make a rule that has no source match only the connection @fd, if the NIC has room for that. */
void listener_narrow(struct listener *listener, int fd);

/* Leaves the NIC as it was found. Returns @result, or else its own failure. */
int listener_close(struct listener *listener, int result, struct netpath_error *err);

/* The pool behind a fragment's dma-buf id, or NULL. */
struct listener_pool *listener_find(const struct listener *listener, u32 binding_id);

/* Whether @bytes, read at @offset in a pool, are still its marks. */
bool listener_is_unwritten(const struct listener *listener, u64 offset, const void *bytes,
			   size_t length);

/* Why bytes from @peer may have missed the pools, and what to do about it. */
const char *listener_explain_miss(const struct listener *listener, const union np_address *peer);

#endif
