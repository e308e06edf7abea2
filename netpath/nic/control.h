/* SPDX-License-Identifier: MIT */
/*
 * A NIC control does the privileged work of one NIC: its queues, their bindings,
 * and the rules and BPF state of its lanes. It is either this process (control_local.c)
 * or the host's agent (control_agent.c). Code above never asks which.
 *
 * The order is claim, bind, add_lane, steer; and unsteer, remove_lane, close.
 * All of these block, and the caller serialises them.
 */
#ifndef NP_NIC_CONTROL_H
#define NP_NIC_CONTROL_H

#include "nic/bpf/state.h"
#include "nic/driver.h"
#include "nic/ntuple.h"

#define NP_MAX_POOLS 16 /* on one NIC */

struct np_nic_control {
	const struct np_nic_control_ops *ops;
};

struct np_claim {
	u32 queue; /* as the NIC numbers it */
	struct np_rx_limits limits;
};

struct np_bound {
	u32 id; /* that its fragments carry */
	u32 pages_out; /* that the driver took at once */
};

/* A NIC control's record of a lane. Others may use only @bpf's grant. */
struct np_nic_flow {
	struct np_bpf_flow bpf;
	struct np_rule rule;
	u32 id;
};

struct np_nic_control_ops {
	/* Unbinds and gives back the queues. Frees @control even on failure. */
	int (*close)(struct np_nic_control *control, struct netpath_error *err);
	/* Whether its queues and rules have been taken away for good. */
	bool (*is_lost)(struct np_nic_control *control);

	/* The NIC is first changed by the bind that follows. */
	int (*claim)(struct np_nic_control *control, struct np_claim *claim,
		     struct netpath_error *err);
	/* @page_size may be 0 for the default. */
	int (*bind)(struct np_nic_control *control, u32 queue, int dmabuf, u32 page_size,
		    struct np_bound *bound, struct netpath_error *err);
	void (*unbind)(struct np_nic_control *control, u32 queue);
	/* How often @queue found its pool empty; fails if the driver does not say. */
	int (*alloc_failures)(struct np_nic_control *control, u32 queue, u64 *count);

	/* Add the connection @fd, which nobody may use meanwhile. It is not kept. */
	int (*add_lane)(struct np_nic_control *control, struct np_nic_flow *lane, int fd, u32 queue,
			struct netpath_error *err);
	void (*remove_lane)(struct np_nic_control *control, struct np_nic_flow *lane);
	int (*steer)(struct np_nic_control *control, struct np_nic_flow *lane,
		     struct netpath_error *err);
	int (*unsteer)(struct np_nic_control *control, struct np_nic_flow *lane,
		       struct netpath_error *err);
	/* Fails with the cause if a steered lane no longer reaches its pool. */
	int (*check_lane)(struct np_nic_control *control, struct np_nic_flow *lane,
			  struct netpath_error *err);
};

/* What a context allows to be done to its NICs. */
struct np_consent {
	bool named; /* it named them or the path; if not, someone else must have handed them over */
	bool may_restart; /* or else do anything that interrupts their other traffic */
};

int np_nic_control_open(struct np_nic_control **control, struct np_bpf_state *bpf_state,
			const struct np_link *link, struct np_consent consent,
			struct netpath_error *err);

#endif
