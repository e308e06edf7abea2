// SPDX-License-Identifier: MIT
/*
 * Losing a lane without losing what was on it.
 *
 * Noticing. A connection that breaks tells its owner. One that goes silent looks like a slow
 * peer, so a sender whose lane stalls says how far it has sent (STALLED), and gets a CREDIT
 * back. Then one end knows that the other has done its part. If the stall lasts, the lane is
 * overdue, and its path looks whether it is the connection that holds it up.
 *
 * Closing. Each end says LANE_ABORT, after which it says nothing more of that lane, and stops
 * its path. Once that is gone and the other's LANE_ABORT has come, the connecting end says
 * LANE_CLOSED, and then the listening end does. So no byte of the old connection can land any
 * more, and the listener is ready for the next generation by the time that it is dialled.
 *
 * Resending. The receiver's LANE_CLOSED says how much has landed, so both ends are left with
 * the same chunks in the same order. Each RESEND commits the first of them, whole, to a lane.
 * A lane that lost chunks gets no more until a probe has passed, if another can take them.
 */
#include "session/internal.h"

#define NOTICE_MS 300
/* Time for TCP to repeat a segment twice, and for a dry pool to be recognised. */
#define SILENCE_MS 900
/* Of that, after the notice: bytes that were sent before it have had their chance by then. */
#define OVERDUE_MS    200
#define MAX_DOUBLINGS 5

static bool has_passed(const struct np_session_lane *lane, u32 steps)
{
	return (lane->closing & steps) == steps;
}

const struct netpath_error *np_session_lane_loss(const struct np_session_lane *lane)
{
	static const struct netpath_error unknown = { -ECONNRESET, "a data connection was lost" };

	return lane->loss ?: &unknown;
}

static void note_loss(struct np_session_lane *lane, const struct netpath_error *why)
{
	lane->loss = lane->loss ?: malloc(sizeof(*why));
	if (lane->loss)
		*lane->loss = *why;
	lane->session->last_lost = lane;
}

void np_session_lane_lose(struct np_session_lane *lane, const struct netpath_error *why)
{
	struct np_session *session = lane->session;

	if (lane->closing || session->over)
		return;
	lane->closing = NP_LOST;
	note_loss(lane, why);
	session->ops->close_lane(lane);
	session->ops->wake(session);
}

static void finish_closing(struct np_session_lane *lane)
{
	struct np_session *session = lane->session;
	bool was_ready = lane->ready &&
			 (!lane->nr_setbacks || lane->landed || !list_empty(&lane->chunks));
	struct netpath_error err;
	struct np_chunk *chunk;
	u64 lost_bytes = 0;

	np_chunks_confirm(lane);
	while ((chunk = list_first(&lane->chunks, struct np_chunk, in_lane))) {
		lost_bytes += chunk->length;
		np_chunk_orphan(lane, chunk);
	}
	lane->nr_setbacks += lost_bytes != 0;
	lane->generation++;
	np_session_lane_reset(lane);
	session->ops->lane_closed(lane, was_ready, lost_bytes);
	session->ops->wake(session);

	/* A sender has no more than that under way, and announces nothing new before them. */
	if (session->orphans_weight[NP_RX] <= (u64)NP_WINDOW * session->nr_lanes)
		return;
	np_error_set(&err, -EPROTO,
		     "the peer keeps closing lanes, and does not resend their chunks");
	np_session_fail(session, &err, true);
}

/* The lane that a LANE_ABORT or LANE_CLOSED names, or NULL. */
static struct np_session_lane *named_lane(struct np_session *session, struct np_message *message)
{
	bool peer_sends = np_get(&message->body, 1);

	return np_message_lane(session, message, peer_sends ? NP_RX : NP_TX);
}

static u8 *begin_naming(const struct np_session_lane *lane, enum np_message_type type, u8 **at)
{
	u8 *start = np_message_begin(at, type, 0, lane->index);

	np_put(at, lane->direction == NP_TX, 1);
	return start;
}

const char *np_on_lane_abort(struct np_session *session, struct np_message *message)
{
	struct np_session_lane *lane = named_lane(session, message);
	struct netpath_error why;

	np_get_error(&message->body, &why);
	if (!lane || message->body.bad || lane->closing & NP_ABORT_HEARD)
		return "it is malformed, or its lane was closing already";
	np_error_set(&why, why.code == -ETIMEDOUT ? why.code : -ECONNRESET, "at the other end, %s",
		     why.message);
	/* The reset that the peer then sent may have overtaken its reason. */
	if (lane->closing && why.code == -ETIMEDOUT &&
	    np_session_lane_loss(lane)->code == -ECONNRESET)
		note_loss(lane, &why);
	np_session_lane_lose(lane, &why);
	lane->closing |= NP_ABORT_HEARD;
	session->ops->wake(session);
	return NULL;
}

const char *np_on_lane_closed(struct np_session *session, struct np_message *message)
{
	struct np_session_lane *lane = named_lane(session, message);
	u64 landed = np_get(&message->body, 8);

	if (!lane || message->body.bad || lane->closing & NP_CLOSED_HEARD ||
	    !has_passed(lane,
			NP_ABORT_HEARD | (session->connector ? NP_CLOSED_SENT : NP_ABORT_SENT)))
		return "it is malformed, or out of turn";
	if (lane->direction == NP_TX) {
		if (landed < lane->landed || landed > lane->committed)
			return "it takes something back, or reports what was never sent";
		lane->landed = landed;
	}
	lane->closing |= NP_CLOSED_HEARD;
	if (session->connector)
		finish_closing(lane);
	session->ops->wake(session);
	return NULL;
}

static bool may_say_closed(const struct np_session_lane *lane)
{
	return !(lane->closing & NP_CLOSED_SENT) &&
	       has_passed(lane, NP_DETACHED | (lane->session->connector ? NP_ABORT_HEARD :
									  NP_CLOSED_HEARD));
}

bool np_failover_put(struct np_session_lane *lane, u8 **at)
{
	u8 *start;

	if (!lane->closing && lane->notice == NP_NOTICE_DUE) {
		start = np_message_begin(at, NP_MSG_STALLED, 0, lane->index);
		np_put(at, lane->stream->report.moved, 8);
		lane->notice = NP_NOTICE_SENT;
	} else if (lane->closing && !(lane->closing & NP_ABORT_SENT)) {
		start = begin_naming(lane, NP_MSG_LANE_ABORT, at);
		np_put_error(at, np_session_lane_loss(lane));
		lane->closing |= NP_ABORT_SENT;
	} else if (may_say_closed(lane)) {
		start = begin_naming(lane, NP_MSG_LANE_CLOSED, at);
		np_put(at, lane->landed, 8);
		lane->closing |= NP_CLOSED_SENT;
		if (!lane->session->connector)
			finish_closing(lane);
	} else {
		return false;
	}
	np_message_end(start, *at);
	return true;
}

bool np_failover_put_resend(struct np_session *session, u8 **at)
{
	struct np_session_lane *lost = session->lanes[NP_TX], *lane;
	struct np_chunk *chunk;
	u8 *start;

	lane = session->orphans_weight[NP_TX] ? np_session_lane_pick_to_resend(session) : NULL;
	if (!lane)
		return false;
	while (!(chunk = np_chunk_adopt(lost)))
		lost++;
	start = np_message_begin(at, NP_MSG_RESEND, 0, lost->index);
	np_put(at, lane->index, 1);
	np_put(at, np_operation_of(chunk)->slot, 2);
	np_put(at, chunk->number, 4);
	np_message_end(start, *at);
	np_session_lane_commit(lane, chunk);
	return true;
}

const char *np_on_resend(struct np_session *session, struct np_message *message)
{
	u32 index = np_get(&message->body, 1);
	u32 slot = np_get(&message->body, 2);
	u32 number = np_get(&message->body, 4);
	struct np_session_lane *lost, *lane;
	struct np_operation *op;
	struct np_chunk *chunk;
	const char *fault;

	lost = np_message_lane(session, message, NP_RX);
	if (!lost)
		return "it is malformed";
	chunk = list_first(&lost->orphans, struct np_chunk, in_lane);
	if (!chunk || np_operation_of(chunk)->slot != slot || chunk->number != number)
		return "that chunk is not the next that its lane lost";
	fault = np_session_lane_admit(session, index, chunk->nr_segments, &lane);
	if (fault)
		return fault;
	/* The key may be gone by now, so the target answers the read once more. */
	op = np_operation_of(chunk);
	if (!op->remote)
		container_of(op, struct np_transfer, op)->answered = false;
	np_session_lane_commit(lane, np_chunk_adopt(lost));
	return NULL;
}

const char *np_on_stalled(struct np_session *session, struct np_message *message)
{
	u64 sent = np_get(&message->body, 8);
	struct np_session_lane *lane;

	lane = np_message_lane(session, message, NP_RX);
	if (!lane)
		return "it is malformed";
	if (lane->closing)
		return NULL;
	if (!lane->ready || sent > lane->committed)
		return "it reports what was never announced";
	lane->sent_there = sent;
	lane->report_due = true;
	session->ops->wake(session);
	return NULL;
}

bool np_failover_has_sound_lane(const struct np_session *session, enum np_direction direction)
{
	for (u32 i = 0; i < session->nr_lanes; i++) {
		const struct np_session_lane *lane = &session->lanes[direction][i];

		if (lane->stream && !lane->closing && !lane->nr_setbacks)
			return true;
	}
	return false;
}

static bool other_end_is_through(const struct np_session_lane *lane, u64 moved)
{
	if (lane->direction == NP_RX)
		return lane->sent_there > moved;
	return lane->notice == NP_NOTICE_ANSWERED && lane->landed == moved;
}

void np_failover_tick(struct np_session_lane *lane, u32 elapsed_ms)
{
	/* The only link there is can be that slow, and each loss starts a chunk over. */
	u32 doublings = np_failover_has_sound_lane(lane->session, lane->direction) ?
				0 :
				min_u64(lane->nr_setbacks, MAX_DOUBLINGS);
	u64 allowance_ms = np_session_allowance_ms(lane->session);
	u64 moved = lane->stream->report.moved;
	bool overdue;

	if (!lane->stalled_ms)
		lane->notice = NP_NOTICE_NONE;
	else if (lane->direction == NP_TX && !lane->notice && lane->stalled_ms >= NOTICE_MS)
		lane->notice = NP_NOTICE_DUE;
	if (lane->stalled_ms && other_end_is_through(lane, moved))
		lane->overdue_ms += elapsed_ms;
	else
		lane->overdue_ms = 0;
	overdue = lane->overdue_ms >= OVERDUE_MS + allowance_ms &&
		  lane->stalled_ms >= (SILENCE_MS + allowance_ms) << doublings;
	lane->stream->terms.overdue_at = overdue ? moved : NP_UNLIMITED;
}
