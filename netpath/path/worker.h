/* SPDX-License-Identifier: MIT */
/* A thread that runs lanes, and its load. Under the context's lock. */
#ifndef NP_WORKER_H
#define NP_WORKER_H

#include "base/loop.h"
#include "base/numa.h"
#include "nic/bpf/selector.h"

#define NP_MAX_WORKERS NP_SELECT_WORKERS

struct np_worker {
	struct np_loop loop;
	int node; /* NP_NO_NODE until it is confined to one */
	u32 nr_lanes;
	u32 nr_pending; /* connections from its sockets that may yet become lanes */
	struct np_select_worker *published; /* the listener's, while that has a selector */
};

/* Tell the socket selector of a change. @accepted: one of its choices has arrived. */
void np_worker_publish(struct np_worker *worker, bool accepted);

void np_worker_add_lane(struct np_worker *worker);
void np_worker_remove_lane(struct np_worker *worker);

/* Keep it on @node from now on, unless it has one already. */
void np_worker_confine(struct np_worker *worker, int node);

static inline bool np_worker_is_far(const struct np_worker *worker, int node)
{
	return node != NP_NO_NODE && worker->node != NP_NO_NODE && worker->node != node;
}

#endif
