// SPDX-License-Identifier: MIT
/*
 * A peer fails when it makes no progress, never because it is slow. Each lane is watched
 * on its own, and so are messages, so that traffic elsewhere cannot hide what is stuck.
 */
#include "session/internal.h"

bool np_session_is_busy(const struct np_session *session)
{
	return !session->over &&
	       (!session->nr_lanes || session->target.nr_requests || session->nr_probes ||
		session->messages.partial || !list_empty(&session->initiator.transfers));
}

bool np_session_needs_ticks(const struct np_session *session)
{
	bool has_errand = false;

	for (u32 i = 0; i < session->nr_lanes; i++) {
		const struct np_session_lane *tx = &session->lanes[NP_TX][i];
		const struct np_session_lane *rx = &session->lanes[NP_RX][i];

		has_errand |= np_credit_is_hoarded(tx) || !list_empty(&tx->chunks) ||
			      rx->landed != rx->landed_reported;
	}
	return np_session_is_busy(session) || (has_errand && !session->over);
}

static u32 stall(u32 *stalled_ms, u64 *mark, u64 progress, bool waiting, u32 elapsed_ms)
{
	*stalled_ms = waiting && progress == *mark ? *stalled_ms + elapsed_ms : 0;
	*mark = progress;
	return *stalled_ms;
}

static u32 tick_lane(struct np_session_lane *lane, u32 elapsed_ms)
{
	const struct np_stream_report *report = &lane->stream->report;
	u64 moved = report->moved, retired = report->retired;
	u64 progress = moved + retired;
	bool waiting = retired < lane->committed;

	if (lane->direction == NP_TX) {
		progress += lane->landed;
		lane->idle_ms = waiting ? 0 : min_u64((u64)lane->idle_ms + elapsed_ms, UINT32_MAX);
		np_rate_tick(lane);
	} else {
		/* The sender cannot see progress that is hidden in socket buffers. */
		np_rate_measure(lane);
		lane->report_due |= lane->landed_reported != lane->landed;
		if (lane->mss) {
			lane->stream->terms.nr_ticks++;
			lane->session->ops->kick(lane->session, lane->stream);
		}
	}
	lane->session->activity += progress != lane->mark;
	stall(&lane->stalled_ms, &lane->mark, progress, lane->landed < lane->committed || waiting,
	      elapsed_ms);
	np_failover_tick(lane, elapsed_ms);
	/* What is only unconfirmed may be of a read that has been answered. */
	return waiting ? lane->stalled_ms : 0;
}

static u32 tick_closing(struct np_session_lane *lane, u32 elapsed_ms)
{
	return stall(&lane->stalled_ms, &lane->mark, lane->mark, !list_empty(&lane->chunks),
		     elapsed_ms);
}

/* A lane that opens, only to be lost again before a chunk has landed, is no progress. */
static u32 tick_opening(struct np_session *session, u32 elapsed_ms)
{
	const struct np_session_lane *lanes = session->lanes[NP_TX];
	bool waiting = session->lacks_lane || session->nr_resending;
	u64 steps = session->nr_confirmed;

	for (u32 i = 0; i < session->nr_lanes; i++) {
		if (!lanes[i].generation)
			steps += lanes[i].ready + !!lanes[i].stream +
				 np_session_lane_is_open(&lanes[i]);
		if (lanes[i].nr_setbacks < 2 && !list_empty(&lanes[i].chunks))
			steps += lanes[i].landed;
	}
	session->lacks_lane = false;
	return stall(&session->opening_stalled_ms, &session->opening_mark, steps, waiting,
		     elapsed_ms);
}

static u32 tick_messages(struct np_messages *messages, u32 elapsed_ms)
{
	/* While a long one is on its way, the next waits for the network and not the reader. */
	return stall(&messages->stalled_ms, &messages->mark, messages->cost_taken_there,
		     np_messages_are_blocked(messages) && list_empty(&messages->unacknowledged),
		     elapsed_ms);
}

static u32 shortest_timeout(const struct np_session *session)
{
	u32 timeout_ms = session->timeout_ms;
	const struct np_transfer *transfer;

	list_for_each_entry(transfer, &session->initiator.transfers, node)
		timeout_ms = min_u64(timeout_ms, transfer->timeout_ms ?: timeout_ms);
	return timeout_ms;
}

void np_session_tick(struct np_session *session, u32 elapsed_ms)
{
	const struct netpath_error *cause = session->stall_cause;
	bool lane_is_down = session->nr_resending;
	u32 stalled_ms, timeout_ms;
	struct netpath_error err;

	if (session->over)
		return;
	session->hurried_ms -= min_u64(session->hurried_ms, elapsed_ms);
	stalled_ms = max_u64(tick_opening(session, elapsed_ms),
			     tick_messages(&session->messages, elapsed_ms));
	for (int direction = NP_TX; direction <= NP_RX; direction++) {
		for (u32 i = 0; i < session->nr_lanes; i++) {
			struct np_session_lane *lane = &session->lanes[direction][i];

			lane_is_down |= lane->closing || (lane->generation && !lane->stream);
			if (lane->closing)
				stalled_ms = max_u64(stalled_ms, tick_closing(lane, elapsed_ms));
			if (lane->closing || !lane->stream)
				continue;
			stalled_ms = max_u64(stalled_ms, tick_lane(lane, elapsed_ms));
			if (lane->stalled_ms && !cause)
				cause = lane->stream->report.stall_cause;
		}
	}
	stall(&session->stalled_ms, &session->mark, session->activity, np_session_is_busy(session),
	      elapsed_ms);
	stalled_ms = max_u64(stalled_ms, session->stalled_ms);
	/* A message may crawl in for longer than its sender waits. */
	session->messages.ack_due |= session->messages.partial && !session->stalled_ms;
	session->ops->wake(session);

	timeout_ms = stalled_ms ? shortest_timeout(session) : UINT32_MAX;
	if (stalled_ms < timeout_ms)
		return;
	np_error_set(
		&err, -ETIMEDOUT,
		"%s for %g s; check that the other end is running and reachable, or raise the timeout",
		session->nr_lanes ? "there was no progress" : "there was no answer",
		timeout_ms / 1000.0);
	if (lane_is_down)
		np_error_set(&err, -ETIMEDOUT, "there was no progress for %g s: %s",
			     timeout_ms / 1000.0,
			     np_session_lane_loss(session->last_lost)->message);
	np_session_fail(session, cause ?: &err, true);
}
