/* SPDX-License-Identifier: MIT */
/*
 * A worker: a thread that owns its lanes, and all that their payload passes through.
 * It also runs the sessions of some peers. Its loop's lock guards all of that.
 */
#ifndef NP_WORKER_H
#define NP_WORKER_H

#include "base/loop.h"
#include "base/numa.h"
#include "nic/bpf/selector.h"
#include "path/bounce.h"
#include "path/devmem/gather.h"

#define NP_MAX_WORKERS NP_SELECT_WORKERS

struct np_worker {
	struct np_loop loop;
	struct np_barrier barrier;
	struct np_bounce_pool bounce_pool;
	struct np_gather_area gather_area;
	struct netpath_ctx_stats stats;

	/* Its load, under the transport's lock. */
	int node; /* NP_NO_NODE until it is confined to one */
	u32 nr_peers;
	atomic_uint nr_lanes; /* which it may also read itself */
	u32 nr_pending; /* connections from its sockets that may yet become lanes */
	struct np_select_worker *published; /* the listener's, while that has a selector */
};

static inline void np_worker_lock(struct np_worker *worker)
{
	pthread_mutex_lock(&worker->loop.lock);
}

static inline void np_worker_unlock(struct np_worker *worker)
{
	pthread_mutex_unlock(&worker->loop.lock);
}

static inline void np_worker_count(struct np_worker *worker, bool sent, u64 bytes, bool devmem,
				   bool bounced)
{
	struct netpath_ctx_stats *stats = &worker->stats;

	*(sent ? &stats->tx_bytes : &stats->rx_bytes) += bytes;
	stats->devmem_bytes += devmem ? bytes : 0;
	stats->bounced_bytes += bounced ? bytes : 0;
}

/* The rest is called under the transport's lock. */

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
