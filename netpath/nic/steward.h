/* SPDX-License-Identifier: MIT */
/*
 * A steward does the privileged work of one port: its queues, their bindings,
 * and the rules and oversight of its lanes. It is either this process (direct.c)
 * or the host's agent (delegate.c). Code above never asks which.
 *
 * The order is claim, bind, add_lane, steer; and unsteer, remove_lane, close.
 * All of these block, and the caller serialises them.
 */
#ifndef NP_STEWARD_H
#define NP_STEWARD_H

#include "nic/driver.h"
#include "nic/ntuple.h"
#include "nic/oversight.h"

#define NP_MAX_POOLS 16 /* on one NIC */

struct np_steward {
	const struct np_steward_ops *ops;
};

struct np_claim {
	u32 queue; /* as the NIC numbers it */
	struct np_rx_limits limits;
};

struct np_bound {
	u32 id; /* that its fragments carry */
	u32 pages_out; /* that the driver took at once */
};

/* A steward's record of a lane. Others may use only @overseen's grant. */
struct np_ward {
	struct np_overseen overseen;
	struct np_rule rule;
	u32 id;
};

struct np_steward_ops {
	/* Unbinds and gives back the queues. Frees @steward even on failure. */
	int (*close)(struct np_steward *steward, struct netpath_error *err);
	/* Whether its queues and rules have been taken away for good. */
	bool (*is_lost)(struct np_steward *steward);

	/* The NIC is first changed by the bind that follows. */
	int (*claim)(struct np_steward *steward, struct np_claim *claim, struct netpath_error *err);
	/* @page_size may be 0 for the default. */
	int (*bind)(struct np_steward *steward, u32 queue, int dmabuf, u32 page_size,
		    struct np_bound *bound, struct netpath_error *err);
	void (*unbind)(struct np_steward *steward, u32 queue);
	/* How often @queue found its pool empty; fails if the driver does not say. */
	int (*alloc_failures)(struct np_steward *steward, u32 queue, u64 *count);

	/* Oversee the connection @fd, which nobody may use meanwhile. It is not kept. */
	int (*add_lane)(struct np_steward *steward, struct np_ward *lane, int fd, u32 queue,
			struct netpath_error *err);
	void (*remove_lane)(struct np_steward *steward, struct np_ward *lane);
	int (*steer)(struct np_steward *steward, struct np_ward *lane, struct netpath_error *err);
	int (*unsteer)(struct np_steward *steward, struct np_ward *lane, struct netpath_error *err);
	/* Fails with the cause if a steered lane no longer reaches its pool. */
	int (*check_lane)(struct np_steward *steward, struct np_ward *lane,
			  struct netpath_error *err);
};

/* What a context allows to be done to its NICs. */
struct np_consent {
	bool named; /* it named them or the path; if not, someone else must have handed them over */
	bool may_restart; /* or else do anything that interrupts their other traffic */
};

int np_steward_open(struct np_steward **steward, struct np_overseer *overseer,
		    const struct np_link *link, struct np_consent consent,
		    struct netpath_error *err);

#endif
