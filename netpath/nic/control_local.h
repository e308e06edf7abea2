/* SPDX-License-Identifier: MIT */
/* The NIC control that works on the NIC itself. The agent builds on it, hence this header. */
#ifndef NP_CONTROL_LOCAL_H
#define NP_CONTROL_LOCAL_H

#include "nic/control.h"
#include "nic/nic.h"

struct np_local_control {
	struct np_nic_control control;
	struct np_nic nic;
	struct np_bpf_nic bpf_nic;
	u32 nr_queues;
	u32 queues[NP_MAX_POOLS];
	struct np_binding bindings[NP_MAX_POOLS];
};

extern const struct np_nic_control_ops np_local_ops;

static inline struct np_local_control *np_local_control_of(struct np_nic_control *control)
{
	return container_of(control, struct np_local_control, control);
}

int np_local_control_open(struct np_nic_control **control, struct np_bpf_state *bpf_state,
			  const struct np_link *link, bool may_restart, struct netpath_error *err);

/* The same, and its undoing, in the caller's zeroed memory. */
int np_local_init(struct np_local_control *local, struct np_bpf_state *bpf_state,
		  const struct np_link *link, bool may_restart, struct netpath_error *err);
int np_local_destroy(struct np_local_control *local, struct netpath_error *err);

/* Start using claim->queue, which someone has claimed, and fill in the rest of @claim. */
int np_local_add_queue(struct np_local_control *local, struct np_claim *claim,
		       struct netpath_error *err);

/* As add_lane, but the rule and the guard get @connection's addresses, whatever @fd has by now. */
void np_local_add_lane(struct np_local_control *local, struct np_nic_flow *lane, int fd,
		       const struct np_connection *connection, u32 queue);

/* NULL unless @queue is one of @local's. */
struct np_binding *np_local_binding(struct np_local_control *local, u32 queue);

#endif
