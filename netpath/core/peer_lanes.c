// SPDX-License-Identifier: MIT
/* Joining a peer's lanes to its session. */
#include <unistd.h>

#include "base/fork.h"
#include "core/peer.h"

/* A peer that gives up resets its lanes, which can overtake its explanation. */
#define GRACE_MS 1000

/* One lane that cannot use devmem decides what the direction reports. */
static void note_path(struct np_lane_slot *slot)
{
	struct np_path_report *report = &slot->peer->paths[slot->direction];
	const struct np_lane *lane = slot->lane;

	if (!lane || !slot->ready || report->path == NETPATH_PATH_TCP)
		return;
	if (lane->fell_back) {
		report->path = NETPATH_PATH_TCP;
		memcpy(report->reason, lane->fallback.message, sizeof(report->reason));
	} else if (report->path != lane->path->path) {
		report->path = lane->path->path;
		memcpy(report->reason, lane->why.message, sizeof(report->reason));
	}
}

enum netpath_path np_peer_path(struct netpath_peer *peer, enum np_direction direction)
{
	for (u32 i = 0; i < peer->session.nr_lanes; i++)
		note_path(&peer->slots[direction][i]);
	return peer->paths[direction].path;
}

static void lane_ready(struct np_lane_slot *slot)
{
	struct netpath_peer *peer = slot->peer;
	struct np_lane *lane = slot->lane;

	slot->ready = true;
	if (lane->stream.share.budget)
		peer->rx_page_size = lane->stream.share.budget->page_size;
	np_log(&lane->transport->log, NETPATH_LOG_INFO, "lane %u %s %s uses %s: %s", slot->index,
	       lane->sends ? "to" : "from", peer->name.host, netpath_path_name(lane->path->path),
	       lane->why.message);
	np_session_attach(&peer->session, slot->direction, slot->index, &lane->stream);
}

void np_peer_lane_broke(struct netpath_peer *peer, const struct netpath_error *err)
{
	if (peer->session.over || np_timer_pending(&peer->grace))
		return;
	peer->broken = *err;
	np_timer_start(&peer->grace, peer->step.loop, GRACE_MS);
}

/* On the lane's worker. */
static int lane_lend(struct np_lane *lane, struct np_loan *loan)
{
	struct np_event *event = calloc(1, sizeof(*event));
	struct np_lane_slot *slot = lane->owner.data;

	if (!event)
		return -ENOMEM;
	event->loan = loan;
	event->public.path = np_lane_path(lane);
	event->public.fragments = loan->fragments;
	event->public.nr_fragments = loan->nr_fragments;
	llist_add(&event->node, &slot->lent);
	return 0;
}

static void lane_done(struct np_lane_slot *slot)
{
	struct netpath_peer *peer = slot->peer;

	note_path(slot);
	np_session_detach(&peer->session, slot->direction, slot->index);
	np_lane_release(slot->lane);
	slot->lane = NULL;
	peer->nr_lanes--;
	np_work_queue(&peer->step);
}

/*
 * The chunks are taken first and finished last. So whatever the lane did before it gave one
 * back, such as lending its bytes or failing, is seen, and is acted on before the chunk is.
 */
static void lane_news(struct np_signal *signal, u32 news)
{
	struct np_lane *lane = container_of(signal, struct np_lane, to_owner);
	struct np_lane_slot *slot = lane->owner.data;
	struct netpath_peer *peer = slot->peer;
	struct list_head finished, lent;
	struct np_event *event;

	if (news & NP_LANE_READY)
		lane_ready(slot);
	list_init(&finished);
	list_init(&lent);
	llist_splice_tail(&lane->stream.report.finished, &finished);
	llist_splice_tail(&slot->lent, &lent);
	while ((event = list_pop(&lent, struct np_event, node)))
		np_event_post(event, NETPATH_EVENT_FRAGMENTS, peer);
	if (lane->failed)
		np_session_fail(&peer->session, &lane->failure, true);
	if (lane->broke)
		np_peer_lane_broke(peer, &lane->breakage);
	np_session_update(&peer->session, slot->direction, slot->index, &finished);
	if (news & NP_LANE_DONE)
		lane_done(slot);
}

static int check_path(const struct netpath_peer *peer, struct netpath_error *err)
{
	u64 ours = peer->ctx->hello.features, theirs = peer->theirs.features;

	return peer->session.connector ? np_path_check_features(ours, theirs, err) :
					 np_path_check_features(theirs, ours, err);
}

void np_peer_add_lane(struct np_lane_slot *slot, int fd, struct np_worker *worker)
{
	struct netpath_peer *peer = slot->peer;
	struct np_lane_owner owner = { slot, peer->worker, peer->theirs.name, lane_news,
				       lane_lend };
	struct netpath_error err;

	if (check_path(peer, &err))
		np_session_fail(&peer->session, &err, true);
	if (peer->session.over) {
		np_close(fd);
		return;
	}
	slot->lane =
		np_lane_start(&peer->ctx->transport, worker, fd, slot->direction == NP_TX, &owner);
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
