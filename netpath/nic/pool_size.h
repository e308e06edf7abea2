/* SPDX-License-Identifier: MIT */
/* How many pools a NIC gets, and whether a pool and its pages suit a queue's ring. */
#ifndef NP_POOL_SIZE_H
#define NP_POOL_SIZE_H

#include "nic/driver.h"

struct np_pool_fit {
	const struct np_link *link;
	const struct np_rx_limits *limits;
	u64 size;
	u64 page_size;
	u64 min_pages; /* that must be left for payload */
};

/*
 * A queue for each 50 Gbit/s, but no more than the NIC has @lanes, nor than an eighth of
 * its @rx_queues: there may be a process for each of eight GPUs.
 */
u32 np_pool_default_count(u32 megabits, u32 lanes, u32 rx_queues);

/* 64 MiB, or more if the ring would take over half of that. */
u64 np_pool_modest_size(const struct np_rx_limits *limits);

/* 96 MiB for each 50 Gbit/s of its queue's share of the link, up to four times that. */
u64 np_pool_default_size(const struct np_rx_limits *limits, u32 megabits);

/*
 * The pages that are left for payload, or a negative errno. @pages_out is what the
 * driver was seen to take, or 0 before the pool is bound.
 */
int np_pool_room(const struct np_pool_fit *fit, u64 pages_out, struct netpath_error *err);

#endif
