/* SPDX-License-Identifier: MIT */
/* The steward that works on the NIC itself. The agent builds on it, hence this header. */
#ifndef NP_DIRECT_H
#define NP_DIRECT_H

#include "nic/nic.h"
#include "nic/steward.h"

struct np_direct {
	struct np_steward steward;
	struct np_nic nic;
	struct np_oversight oversight;
	u32 nr_queues;
	u32 queues[NP_MAX_POOLS];
	struct np_binding bindings[NP_MAX_POOLS];
};

extern const struct np_steward_ops np_direct_ops;

static inline struct np_direct *np_direct_of(struct np_steward *steward)
{
	return container_of(steward, struct np_direct, steward);
}

int np_direct_open(struct np_steward **steward, struct np_overseer *overseer,
		   const struct np_link *link, bool may_restart, struct netpath_error *err);

/* The same, and its undoing, in the caller's zeroed memory. */
int np_direct_init(struct np_direct *direct, struct np_overseer *overseer,
		   const struct np_link *link, bool may_restart, struct netpath_error *err);
int np_direct_destroy(struct np_direct *direct, struct netpath_error *err);

/* Start using claim->queue, which someone has claimed, and fill in the rest of @claim. */
int np_direct_add_queue(struct np_direct *direct, struct np_claim *claim,
			struct netpath_error *err);

/* As add_lane, but the rule and the guard get @connection's addresses, whatever @fd has by now. */
void np_direct_add_lane(struct np_direct *direct, struct np_ward *lane, int fd,
			const struct np_connection *connection, u32 queue);

/* NULL unless @queue is one of @direct's. */
struct np_binding *np_direct_binding(struct np_direct *direct, u32 queue);

#endif
