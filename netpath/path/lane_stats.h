/* SPDX-License-Identifier: MIT */
/* A lane's entry on its context's shared_stats. Counters are added to where things happen. */
#ifndef NP_LANE_STATS_H
#define NP_LANE_STATS_H

#include "path/lane.h"

/* While it is attaching: blocks, on the lane's service, with no lock held. */
void np_lane_stats_describe(struct np_lane *lane, const struct np_link *link);

/* It is ready, so put it on show until it is freed. */
void np_lane_stats_show(struct np_lane *lane);

/* Its path or credit may have changed. */
void np_lane_stats_refresh(struct np_lane *lane);

#endif
