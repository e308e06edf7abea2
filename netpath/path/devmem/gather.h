/* SPDX-License-Identifier: MIT */
/*
 * Gathering what should not be sent in place: ranges too short for a driver that limits
 * the fragments of a packet, and memory whose binding is unproven or whose key is about to
 * expire. The memory device copies it into a slot of one dma-buf of its own, and that is sent.
 * A slot is taken from before the copy until the kernel has let go of its last send.
 *
 * A lane that gets no slot sends short ranges a few at a time, and bounces the rest.
 */
#ifndef NP_GATHER_H
#define NP_GATHER_H

#include "memory/barrier.h"
#include "memory/region.h"
#include "nic/tx_binding.h"

#define NP_GATHER_SLOTS	    32
#define NP_GATHER_SLOT_SIZE (256 * KiB)

/* Random bytes behind the slots, to prove the area's bindings with. */
#define NP_GATHER_PATTERN_AT   (NP_GATHER_SLOTS * NP_GATHER_SLOT_SIZE)
#define NP_GATHER_PATTERN_SIZE 256

struct np_lane;
struct np_piece;

/* A worker's. The first lane that needs it makes it, while attaching. */
struct np_gather_area {
	pthread_mutex_t making;
	struct netpath_region *region;
	u32 free; /* a bit for each slot */
};

/* A lane's: the one slot that it is filling or sending. */
struct np_gather {
	struct np_lane *lane;
	struct np_tx_binding *tx; /* of the area, on the lane's NIC; or NULL */
	u32 held; /* a bit for each slot, also for those that have been sent */
	u32 slot; /* its bit */
	u64 offset; /* in the area, of what is left to send */
	u64 length;
	struct np_job job;
	struct np_copy_ref ref;
};

void np_gather_area_free(struct np_gather_area *area);

/* Make the area and bind it to @link, unless that is done. Blocks, with no lock held. */
int np_gather_init(struct np_gather *gather, struct np_lane *lane, const struct np_link *link,
		   struct netpath_error *err);
void np_gather_free(struct np_gather *gather);

static inline bool np_gather_is_usable(const struct np_gather *gather)
{
	return gather->tx && gather->tx->proven;
}

/*
 * Copy pieces from the lane's cursor on, as long as they are @wanted; it is io_busy
 * meanwhile. Returns false if there is no slot for it, nor will be one by a completion
 * of its own.
 */
bool np_gather_start(struct np_gather *gather, bool (*wanted)(const struct np_piece *, void *),
		     void *data);

/* Returns the slot's bit if that was its last byte, or else 0. */
u32 np_gather_sent(struct np_gather *gather, u64 bytes);

/* The kernel is through with these. */
void np_gather_put(struct np_gather *gather, u32 slots);

#endif
