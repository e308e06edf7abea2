// SPDX-License-Identifier: MIT
/* Joining a peer's lanes to its session. */
#include <unistd.h>

#include "core/peer.h"
#include "path/lane_stats.h"

/* A peer that gives up resets its lanes, which can overtake its explanation. */
#define GRACE_MS 1000

/* One lane that cannot use devmem decides what the direction reports. */
static void note_path(struct np_lane_slot *slot)
{
	struct np_route *route = &slot->peer->routes[slot->direction];
	const struct np_lane *lane = slot->lane;

	if (!lane || !lane->effective || route->path == lane->effective ||
	    route->path == NETPATH_PATH_TCP)
		return;
	route->path = lane->effective;
	memcpy(route->reason, lane->why.message, sizeof(route->reason));
}

enum netpath_path np_peer_path(struct netpath_peer *peer, enum np_direction direction)
{
	for (u32 i = 0; i < peer->session.nr_lanes; i++)
		note_path(&peer->slots[direction][i]);
	return peer->routes[direction].path;
}

static void lane_ready(struct np_lane *lane)
{
	struct np_lane_slot *slot = lane->owner;
	struct netpath_peer *peer = slot->peer;

	if (lane->stream.share.budget)
		peer->rx_page_size = lane->stream.share.budget->page_size;
	np_log(&lane->transport->log, NETPATH_LOG_INFO, "lane %u %s %s uses %s: %s", slot->index,
	       lane->sends ? "to" : "from", peer->name.host, netpath_path_name(lane->effective),
	       lane->why.message);
	np_session_attach(&peer->session, slot->direction, slot->index, &lane->stream);
	np_lane_stats_show(lane, peer->theirs.name);
}

void np_peer_lane_broke(struct netpath_peer *peer, const struct netpath_error *err)
{
	if (peer->session.over || np_timer_pending(&peer->grace))
		return;
	peer->broken = *err;
	np_timer_start(&peer->grace, peer->step.loop, GRACE_MS);
}

static void lane_failed(struct np_lane *lane, const struct netpath_error *err, bool broke)
{
	struct np_lane_slot *slot = lane->owner;

	if (broke)
		np_peer_lane_broke(slot->peer, err);
	else
		np_session_fail(&slot->peer->session, err, true);
}

static int lane_lend(struct np_lane *lane, struct np_loan *loan)
{
	struct np_event *event = calloc(1, sizeof(*event));
	struct np_lane_slot *slot = lane->owner;

	if (!event)
		return -ENOMEM;
	event->loan = loan;
	event->public.path = lane->effective;
	event->public.fragments = loan->fragments;
	event->public.nr_fragments = loan->nr_fragments;
	np_event_post(event, NETPATH_EVENT_FRAGMENTS, slot->peer);
	return 0;
}

static void lane_stopped(struct np_lane *lane)
{
	struct np_lane_slot *slot = lane->owner;
	struct netpath_peer *peer = slot->peer;

	note_path(slot);
	np_session_detach(&peer->session, slot->direction, slot->index);
	slot->lane = NULL;
	peer->nr_lanes--;
	np_work_queue(&peer->step);
}

static const struct np_lane_ops lane_ops = {
	.ready = lane_ready,
	.failed = lane_failed,
	.lend = lane_lend,
	.stopped = lane_stopped,
};

static int check_path(const struct netpath_peer *peer, struct netpath_error *err)
{
	u64 ours = peer->ctx->hello.features, theirs = peer->theirs.features;

	return peer->session.connector ? np_path_check_features(ours, theirs, err) :
					 np_path_check_features(theirs, ours, err);
}

void np_peer_add_lane(struct np_lane_slot *slot, int fd, struct np_worker *worker)
{
	struct netpath_peer *peer = slot->peer;
	struct netpath_error err;

	if (check_path(peer, &err))
		np_session_fail(&peer->session, &err, true);
	if (peer->session.over) {
		close(fd);
		return;
	}
	slot->lane = np_lane_start(&peer->ctx->transport, worker, fd, slot->direction == NP_TX,
				   peer->theirs.features, &lane_ops, slot);
	if (slot->lane) {
		peer->nr_lanes++;
		return;
	}
	np_fail_nomem(&err);
	np_session_fail(&peer->session, &err, true);
}

void np_peer_stop_lanes(struct netpath_peer *peer)
{
	for (int direction = NP_TX; direction <= NP_RX; direction++)
		for (u32 i = 0; i < peer->session.nr_lanes; i++)
			if (peer->slots[direction][i].lane)
				np_lane_stop(peer->slots[direction][i].lane,
					     peer->session.error.code);
}

void np_peer_tick_lanes(struct netpath_peer *peer)
{
	for (u32 i = 0; i < peer->session.nr_lanes; i++) {
		const struct np_session_lane *lane = &peer->session.lanes[NP_RX][i];

		if (lane->stream)
			np_lane_tick(peer->slots[NP_RX][i].lane, lane->stalled_ms);
	}
}
