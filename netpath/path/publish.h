/* SPDX-License-Identifier: MIT */
/* A lane's entry on its context's board. Counters are added to where things happen. */
#ifndef NP_PUBLISH_H
#define NP_PUBLISH_H

#include "path/lane.h"

/* While it is attaching: blocks, on the service thread, without the lock. */
void np_lane_describe(struct np_lane *lane, const struct np_link *link);

/* It is ready, so put it on show until it is freed. */
void np_lane_publish(struct np_lane *lane, const char *peer_name);

/* Its path or credit may have changed. */
void np_lane_refresh(struct np_lane *lane);

#endif
