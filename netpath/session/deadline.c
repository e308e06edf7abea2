// SPDX-License-Identifier: MIT
/*
 * A peer fails when it makes no progress, never because it is slow. Each lane is
 * watched on its own, so that traffic elsewhere cannot hide one that is stuck.
 */
#include "session/internal.h"

bool np_session_is_busy(const struct np_session *session)
{
	return !session->over && (!session->nr_lanes || session->target.nr_requests ||
				  session->nr_probes || !list_empty(&session->initiator.transfers));
}

static u32 stall(u32 *stalled_ms, u64 *mark, u64 progress, bool waiting, u32 elapsed_ms)
{
	*stalled_ms = waiting && progress == *mark ? *stalled_ms + elapsed_ms : 0;
	*mark = progress;
	return *stalled_ms;
}

static u32 tick_channel(struct np_channel *channel, u32 elapsed_ms)
{
	const struct np_stream *stream = channel->stream;
	u64 progress = stream->cursor.bytes + stream->retired;

	if (channel->direction == NP_TX) {
		progress += channel->received_reported;
	} else {
		/* The sender cannot see progress that is hidden in socket buffers. */
		channel->report_due = channel->received_reported != stream->cursor.bytes;
		/* Pages that other lanes held may be free by now. */
		channel->credit_stale = true;
	}
	return stall(&channel->stalled_ms, &channel->mark, progress, !list_empty(&stream->chunks),
		     elapsed_ms);
}

static u32 tick_opening(struct np_session *session, u32 elapsed_ms)
{
	const struct np_channel *channels = session->channels[NP_TX];
	u32 steps = 0;

	for (u32 i = 0; i < session->nr_lanes; i++)
		steps +=
			channels[i].ready + !!channels[i].stream + np_channel_is_open(&channels[i]);
	return stall(&session->opening_stalled_ms, &session->opening_mark, steps,
		     session->lanes[NP_TX] != NP_LANES_UNNEEDED && steps < 3 * session->nr_lanes,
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
	const struct netpath_error *cause = NULL;
	u32 stalled_ms, timeout_ms;
	struct netpath_error err;

	if (session->over)
		return;
	stalled_ms = stall(&session->stalled_ms, &session->mark, session->activity,
			   np_session_is_busy(session), elapsed_ms);
	stalled_ms = max_u64(stalled_ms, tick_opening(session, elapsed_ms));
	for (int direction = NP_TX; direction <= NP_RX; direction++) {
		for (u32 i = 0; i < session->nr_lanes; i++) {
			struct np_channel *channel = &session->channels[direction][i];

			if (!channel->stream)
				continue;
			stalled_ms = max_u64(stalled_ms, tick_channel(channel, elapsed_ms));
			if (channel->stalled_ms && channel->stream->stall_cause)
				cause = channel->stream->stall_cause;
		}
	}
	session->ops->wake(session);

	timeout_ms = stalled_ms ? shortest_timeout(session) : UINT32_MAX;
	if (stalled_ms < timeout_ms)
		return;
	np_error_set(
		&err, -ETIMEDOUT,
		"%s for %g s; check that the other end is running and reachable, or raise the timeout",
		session->nr_lanes ? "there was no progress" : "there was no answer",
		timeout_ms / 1000.0);
	np_session_fail(session, cause ?: &err, true);
}
