// SPDX-License-Identifier: MIT
/* Joining a peer's lanes to its session. */
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/peer.h"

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

static void set_down(struct np_lane_slot *slot, bool down)
{
	if (slot->down != down)
		np_transport_count_failover(&slot->peer->ctx->transport,
					    (struct np_failover_stats){ .lanes_down = down ? 1 :
											     -1 });
	slot->down = down;
}

static void lane_ready(struct np_lane_slot *slot)
{
	struct netpath_peer *peer = slot->peer;
	struct np_lane *lane = slot->lane;

	if (slot->state->closing || peer->session.over)
		return;
	slot->ready = true;
	set_down(slot, false);
	if (lane->stream.share.budget)
		peer->rx_page_size = lane->stream.share.budget->page_size;
	np_log(&lane->transport->log, NETPATH_LOG_INFO, "lane %u %s %s uses %s: %s", slot->index,
	       lane->sends ? "to" : "from", peer->name.host, netpath_path_name(lane->path->path),
	       lane->why.message);
	np_session_attach(&peer->session, slot->direction, slot->index, &lane->stream);
}

void np_peer_close_lane(struct np_session_lane *lane)
{
	struct np_lane_slot *slot = &np_peer_of(lane->session)->slots[lane->direction][lane->index];

	if (slot->lane)
		np_lane_stop(slot->lane);
	else
		np_session_detach(lane->session, lane->direction, lane->index);
}

/* Only now is it a failover: a peer that goes away takes its lanes with it, too. */
void np_peer_lane_closed(struct np_session_lane *lane, bool was_ready, u64 lost_bytes)
{
	struct netpath_peer *peer = np_peer_of(lane->session);
	struct np_lane_slot *slot = &peer->slots[lane->direction][lane->index];
	struct np_transport *transport = &peer->ctx->transport;
	bool sends = lane->direction == NP_TX;

	np_log(&transport->log,
	       was_ready || lane->generation == 1 ? NETPATH_LOG_WARNING : NETPATH_LOG_INFO,
	       "lane %u %s %s is down, and will be opened again: %s", lane->index,
	       sends ? "to" : "from", peer->name.host, np_session_lane_loss(lane)->message);
	np_transport_count_failover(
		transport, (struct np_failover_stats){ .failovers = was_ready,
						       .resent_bytes = sends ? lost_bytes : 0 });
	set_down(slot, true);
	slot->claimed = false;
	if (lane->session->connector)
		np_dial_again(slot, was_ready);
}

bool np_peer_has_live_lane(const struct netpath_peer *peer)
{
	for (int direction = NP_TX; direction <= NP_RX; direction++)
		for (u32 i = 0; i < peer->session.nr_lanes; i++)
			if (peer->slots[direction][i].lane &&
			    !peer->slots[direction][i].state->closing)
				return true;
	return false;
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
	slot->ready = false;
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
		np_session_lane_lose(slot->state, &lane->breakage);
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

void np_peer_add_lane(struct np_lane_slot *slot, u32 generation, int fd, struct np_worker *worker)
{
	struct netpath_peer *peer = slot->peer;
	struct np_lane_owner owner = { slot, peer->worker, peer->theirs.name, lane_news,
				       lane_lend };
	struct netpath_error err;

	if (check_path(peer, &err))
		np_session_fail(&peer->session, &err, true);
	if (peer->session.over || slot->state->closing || slot->state->generation != generation) {
		np_close(fd);
		return;
	}
	np_socket_keep_alive(fd, peer->ctx->timeout_ms);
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
	for (int direction = NP_TX; direction <= NP_RX; direction++) {
		for (u32 i = 0; i < peer->session.nr_lanes; i++) {
			struct np_lane_slot *slot = &peer->slots[direction][i];

			np_timer_cancel(&slot->redial);
			set_down(slot, false);
			if (slot->lane)
				np_lane_stop(slot->lane);
		}
	}
}

void np_peer_tick_lanes(struct netpath_peer *peer)
{
	for (int direction = NP_TX; direction <= NP_RX; direction++) {
		for (u32 i = 0; i < peer->session.nr_lanes; i++) {
			const struct np_lane_slot *slot = &peer->slots[direction][i];

			if (slot->state->stream && (direction == NP_RX || slot->state->overdue_ms))
				np_lane_tick(slot->lane, slot->state->stalled_ms);
		}
	}
}
