/* SPDX-License-Identifier: MIT */
/* What the lanes of one context share: threads, the memory device and the NICs. */
#ifndef NP_TRANSPORT_H
#define NP_TRANSPORT_H

#include "base/shared_stats.h"
#include "memory/barrier.h"
#include "nic/pool.h"
#include "path/bounce.h"
#include "path/devmem/gather.h"
#include "path/worker.h"

struct np_interface {
	struct np_link link;
	int node;
	int nr_subnets;
	struct np_subnet subnets[NP_MAX_ADDRESSES];
};

struct np_transport {
	/* Fixed once the transport has started. */
	struct np_log log;
	const struct np_path *path; /* the one that is wanted */
	void *path_data;
	bool send_only;
	struct np_device device;
	struct np_interface interfaces[NETPATH_MAX_INTERFACES];
	u32 nr_interfaces; /* 0: whichever routes to the peer */

	/* Guards all below, and everything else in the context but @pools. */
	pthread_mutex_t lock;
	struct np_worker *workers; /* the first also runs the control connections */
	u32 nr_workers;
	struct np_loop service; /* for calls that block */
	struct np_call free_pools; /* its last */
	struct np_barrier barrier;
	struct np_bounce_pool bounce_pool;
	struct np_gather_area gather_area;
	struct netpath_ctx_stats stats;
	struct np_shared_stats shared_stats;
	u32 nr_lanes;
	pthread_cond_t lanes_gone;

	struct np_pools pools; /* has its own lock, which nests outside @lock */
};

/* @opts has its defaults filled in. Both are called without the lock. */
int np_transport_start(struct np_transport *transport, const struct netpath_ctx_opts *opts,
		       struct netpath_error *err);
void np_transport_stop(struct np_transport *transport);

/* Whether payload may use @link, or why not. */
int np_transport_check_link(const struct np_transport *transport, const struct np_link *link,
			    struct netpath_error *err);

/* The least loaded worker, on @node if possible. It counts one more lane. */
struct np_worker *np_transport_assign(struct np_transport *transport, int node);

static inline void np_transport_count(struct np_transport *transport, bool sent, u64 bytes,
				      bool devmem, bool bounced)
{
	struct netpath_ctx_stats *stats = &transport->stats;

	*(sent ? &stats->tx_bytes : &stats->rx_bytes) += bytes;
	stats->devmem_bytes += devmem ? bytes : 0;
	stats->bounced_bytes += bounced ? bytes : 0;
}

static inline struct np_loop *np_control_loop(struct np_transport *transport)
{
	return &transport->workers[0].loop;
}

#endif
