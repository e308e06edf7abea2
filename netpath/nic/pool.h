/* SPDX-License-Identifier: MIT */
/*
 * Receive pools: for each NIC a few queues, each bound to a dma-buf of its own,
 * from when the NIC is first needed until the context ends.
 *
 * The functions block, and are called with no lock held.
 */
#ifndef NP_POOL_H
#define NP_POOL_H

#include "memory/region.h"
#include "nic/budget.h"
#include "nic/control.h"
#include "nic/nic.h"

struct np_pool {
	struct np_rx_nic *nic;
	u32 queue;
	struct netpath_region *region;
	struct np_rx_limits limits;
	u32 binding_id;
	struct np_budget budget;
	atomic_bool proven; /* a probe has read back from it */
	u64 workers; /* a bit for each whose pool it is; under the transport's lock */
	u64 no_waiting_until; /* its NIC's thread's: lanes found it full, and it stayed so */
};

/* A NIC that was set up for receiving, or the reason why that failed. */
struct np_rx_nic {
	struct list_head node;
	int ifindex;
	pthread_mutex_t lock; /* guards the rest while it is set up, and serialises work on it */
	struct netpath_error failure;
	u64 retry_at;
	struct np_link link;
	struct np_nic_control *control;
	u32 queue_megabits; /* each one's share of the link */
	u32 nr_pools;
	struct np_pool pools[NP_MAX_POOLS];
};

struct np_pools {
	struct np_device *device;
	const struct np_log *log;
	struct netpath_ctx *ctx; /* for the pools' regions */
	u32 queues; /* 0 for the default */
	u32 lanes; /* on each NIC */
	u64 size; /* 0 for the default */
	u32 page_size;
	struct np_consent consent;
	u32 nr_supplied;
	struct np_bpf_state bpf_state;

	pthread_mutex_t lock; /* guards what follows, and nests inside a NIC's */
	struct list_head nics;
	struct netpath_region **supplied; /* NULL where a pool has taken one */
};

int np_pools_init(struct np_pools *pools, struct np_device *device, const struct np_log *log,
		  const struct netpath_ctx_opts *opts, struct netpath_error *err);

/* Unbinds everything and restores the NICs. */
void np_pools_free(struct np_pools *pools);

/* Set @link up unless that is done. A NIC that works lasts as long as @pools. */
int np_pools_get(struct np_pools *pools, const struct np_link *link, struct np_rx_nic **nic,
		 struct netpath_error *err);
int np_pools_prepare(struct np_pools *pools, const struct np_link *link, struct netpath_error *err);

/* Set a NIC that has no lanes up afresh, if its NIC control has lost the queues. */
int np_rx_nic_revive(struct np_pools *pools, struct np_rx_nic *nic, struct netpath_error *err);

/* A lane is known to BPF from before it is steered until after it is unsteered. */
int np_pool_add_flow(struct np_pool *pool, struct np_nic_flow *lane, int fd,
		     struct netpath_error *err);
void np_pool_remove_flow(struct np_pool *pool, struct np_nic_flow *lane);

int np_pool_steer(struct np_pool *pool, struct np_nic_flow *lane, struct netpath_error *err);
void np_pool_unsteer(struct np_pools *pools, struct np_pool *pool, struct np_nic_flow *lane);

/* Fails with the cause if a steered lane no longer reaches the pool. */
int np_pool_check(struct np_pool *pool, struct np_nic_flow *lane, struct netpath_error *err);

/* How often the NIC found the pool empty; fails if its driver does not say. */
int np_pool_alloc_failures(struct np_pool *pool, u64 *count);

#endif
