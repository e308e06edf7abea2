// SPDX-License-Identifier: MIT
#include <sodium.h>

#include "broadcast/protocol.h"

#define PING_MS 250

const struct np_service np_subscriber_service = { "subscriber", 1 };

u64 np_broadcast_new_id(void)
{
	u64 id;

	randombytes_buf(&id, sizeof(id));
	return id | 1ULL << 63;
}

/* The peer's library answers a ping, however busy its application is. */
bool np_pulse_has_stopped(struct np_pulse *pulse, struct np_rpc *rpc, u32 patience_ms)
{
	struct netpath_peer_stats stats = { .size = sizeof(stats) };
	u64 now = np_now(), gap = now - pulse->pinged;
	bool due = gap >= PING_MS * NSEC_PER_MSEC;

	netpath_peer_get_stats(rpc->peer, &stats);
	/* After a long gap it was this end that stood still. */
	if (stats.arrivals != pulse->arrivals || gap > NSEC_PER_SEC)
		pulse->heard = now;
	pulse->arrivals = stats.arrivals;
	if (due) {
		pulse->pinged = now;
		np_rpc_ping(rpc);
	}
	patience_ms = max_u64(patience_ms, stats.failover_ms) + 4 * (stats.round_trip_us / 1000);
	return now - pulse->heard > patience_ms * NSEC_PER_MSEC;
}
