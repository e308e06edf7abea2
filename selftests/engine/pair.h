/* SPDX-License-Identifier: MIT */
/* What most cases start from: one rig, with an area at each end. */
#ifndef PAIR_H
#define PAIR_H

#include "rig.h"

#define COMPLETION   NETPATH_EVENT_COMPLETION
#define NOTIFICATION NETPATH_EVENT_NOTIFICATION
#define FRAGMENTS    NETPATH_EVENT_FRAGMENTS
#define PEER_LOST    NETPATH_EVENT_PEER_LOST

static struct rig rig;
static struct end *const client = &rig.client, *const server = &rig.server;
static struct area here; /* the client's, holding pattern 1 */
static struct area there; /* the server's, zeroed */

/* A case that changes options calls rig_init() first. */
static inline void pair_start(u64 length)
{
	if (!rig.host)
		rig_init(&rig);
	rig_connect(&rig);
	here = area_new(client, length, 1);
	there = area_new(server, length, 0);
}

static inline void pair_stop(void)
{
	area_free(&here);
	area_free(&there);
	rig_close(&rig);
}

/* The session still carries a whole write. */
static inline void pair_check_alive(void)
{
	area_fill(&here, 99);
	write_area(client, &here, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&there, 0, there.length, 99, 0));
}

static inline void wait_until_received(struct end *end, u64 bytes)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;

	while (stats_of(end).rx_bytes < bytes) {
		CHECK(np_now() < deadline);
		sleep_ms(1);
	}
}

#endif
