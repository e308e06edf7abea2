/* SPDX-License-Identifier: MIT */
/* The way in: a TCP port, steered to receive queues that are bound to pools. */
#ifndef NP_CAT_INLET_H
#define NP_CAT_INLET_H

#include "cli/cat/cat.h"
#include "nic/nic.h"

#define INLET_MARKS (4 * KiB)

struct inlet_pool {
	u32 queue;
	struct np_buffer buffer;
	bool proven; /* the NIC has changed its marks */
};

struct inlet {
	struct cat *cat;
	int fd; /* has the port, but does not listen yet */
	struct np_nic nic; /* with -n, only its ethtool is open */
	struct np_rx_limits limits;
	struct np_rule rule;
	u64 page_size;
	u64 room; /* bytes of the tightest pool that the NIC does not keep for itself */
	u32 nr_pools;
	struct inlet_pool *pools;
	struct np_binding *bindings; /* one for each */
	u8 marks[INLET_MARKS]; /* what a new pool holds, over and over */
};

int inlet_open(struct inlet *inlet, struct cat *cat, struct netpath_error *err);

/* Make a rule that has no source match only the connection @fd, if the NIC has room for that. */
void inlet_narrow(struct inlet *inlet, int fd);

/* Leaves the NIC as it was found. Returns @result, or else its own failure. */
int inlet_close(struct inlet *inlet, int result, struct netpath_error *err);

/* The pool behind a fragment's dma-buf id, or NULL. */
struct inlet_pool *inlet_find(const struct inlet *inlet, u32 binding_id);

/* Whether @bytes, read at @offset in a pool, are still its marks. */
bool inlet_is_unwritten(const struct inlet *inlet, u64 offset, const void *bytes, size_t length);

/* Why bytes from @peer may have missed the pools, and what to do about it. */
const char *inlet_explain_miss(const struct inlet *inlet, const union np_address *peer);

#endif
