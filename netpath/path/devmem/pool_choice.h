/* SPDX-License-Identifier: MIT */
/*
 * Which of a NIC's pools, and so which queue, a lane receives into. A worker
 * gets its own with its first lane on that NIC, and keeps them. Under the
 * transport's lock.
 */
#ifndef NP_POOL_CHOICE_H
#define NP_POOL_CHOICE_H

#include "path/lane.h"

/*
 * Give @lane, which has a worker, a share of that worker's emptiest pool, or of
 * another's if that is full. Returns the pool that it joined or else tried last.
 */
struct np_pool *np_pool_choose(struct np_lane *lane, struct np_rx_nic *nic, u32 mss);

#endif
