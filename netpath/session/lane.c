// SPDX-License-Identifier: MIT
/* The session's side of lanes: asking for them, filling them, and their windows. */
#include "session/internal.h"

/*
 * How far announcements run ahead of a lane. That is what a small transfer can
 * be stuck behind, but also all that the receiver can grant against.
 */
#define LOOKAHEAD	   (2 * MiB)
#define CREDITED_LOOKAHEAD (4 * MiB)

#define MIN_MSS 64

static void stream_progress(struct np_stream *stream)
{
	struct np_session_lane *lane = stream->owner;

	lane->session->activity++;
	lane->credit_stale = lane->direction == NP_RX;
	lane->session->ops->wake(lane->session);
}

static void stream_chunk_done(struct np_stream *stream, struct np_chunk *chunk)
{
	struct np_session_lane *lane = stream->owner;

	if (chunk->held) {
		chunk->held = false;
		return;
	}
	lane->weight_finished += NP_CHUNK_WEIGHT(chunk->nr_segments);
	if (lane->direction == NP_RX)
		lane->weight_retired = lane->weight_finished;
	stream_progress(stream);
	if (chunk->is_probe)
		np_probe_retired(lane, chunk);
	else
		np_chunk_finish(lane->session, chunk);
}

static const struct np_stream_ops stream_ops = {
	.progress = stream_progress,
	.chunk_done = stream_chunk_done,
};

/* The receiver's terms can arrive before the sender's end of the lane is up. */
static void apply_terms(struct np_session_lane *lane)
{
	struct np_session *session = lane->session;

	if (lane->stream) {
		lane->stream->mss = lane->mss;
		lane->stream->limit = lane->limit;
		session->ops->kick(session, lane->stream);
	}
	session->ops->wake(session);
}

void np_session_attach(struct np_session *session, enum np_direction direction, u32 index,
		       struct np_stream *stream)
{
	struct np_session_lane *lane = &session->lanes[direction][index];

	lane->stream = stream;
	stream->ops = &stream_ops;
	stream->owner = lane;
	if (direction == NP_RX) {
		lane->mss = stream->share.budget ? stream->share.mss : 0;
		lane->limit = lane->mss ? 0 : NP_UNLIMITED;
	}
	session->activity++;
	apply_terms(lane);
}

void np_session_detach(struct np_session *session, enum np_direction direction, u32 index)
{
	np_probe_free(&session->lanes[direction][index]);
	session->lanes[direction][index].stream = NULL;
}

static void need_lanes(struct np_session *session, enum np_direction direction)
{
	if (session->lanes_state[direction] != NP_LANES_UNNEEDED)
		return;
	/* Only the connecting end connects, which is what works through NAT. */
	session->lanes_state[direction] = session->connector ? NP_LANES_ASKED : NP_LANES_NEEDED;
	if (session->connector)
		session->ops->open_lanes(session, direction);
}

/* Whether all lanes for sending are up. Asks for them if not. */
static bool can_send(struct np_session *session)
{
	need_lanes(session, NP_TX);
	for (u32 i = 0; i < session->nr_lanes; i++)
		if (!np_session_lane_is_open(&session->lanes[NP_TX][i]))
			return false;
	return true;
}

const char *np_on_want_lanes(struct np_session *session, struct np_message *message)
{
	if (!session->connector)
		return "only the listening end may ask for lanes";
	need_lanes(session, NP_RX);
	return NULL;
}

const char *np_on_lane_ready(struct np_session *session, struct np_message *message)
{
	u32 mss = np_get(&message->body, 2);
	struct np_session_lane *lane;

	if (message->body.bad || message->slot >= session->nr_lanes || (mss && mss < MIN_MSS))
		return "it is malformed";
	lane = &session->lanes[NP_TX][message->slot];
	if (lane->ready)
		return "the lane was ready already";
	lane->ready = true;
	lane->probe_wanted = np_get(&message->body, 1) & NP_WANTS_PROBE;
	lane->mss = mss;
	lane->limit = mss ? 0 : NP_UNLIMITED;
	apply_terms(lane);
	return NULL;
}

const char *np_on_credit(struct np_session *session, struct np_message *message)
{
	u64 limit = np_get(&message->body, 8);
	u64 weight_retired = np_get(&message->body, 8);
	u64 received = np_get(&message->body, 8);
	struct np_session_lane *lane;

	if (message->body.bad || message->slot >= session->nr_lanes)
		return "it is malformed";
	lane = &session->lanes[NP_TX][message->slot];
	if (!lane->ready || limit < lane->limit || weight_retired < lane->weight_retired ||
	    weight_retired > lane->weight_announced || received < lane->received_reported ||
	    received > (lane->stream ? lane->stream->announced : 0))
		return "it takes back credit, or reports what was never announced";
	lane->limit = limit;
	lane->weight_retired = weight_retired;
	lane->received_reported = received;
	apply_terms(lane);
	return NULL;
}

static void put_lane_ready(struct np_session_lane *lane, u8 **at)
{
	u8 *start = np_message_begin(at, NP_MSG_LANE_READY, 0, lane->index);

	np_put(at, lane->mss, 2);
	if (lane->stream->proving)
		np_put(at, NP_WANTS_PROBE, 1);
	np_message_end(start, *at);
	lane->ready = true;
	lane->credit_stale = true;
}

bool np_lanes_put(struct np_session *session, u8 **at)
{
	if (session->lanes_state[NP_TX] == NP_LANES_NEEDED) {
		np_message_put_empty(at, NP_MSG_WANT_LANES, 0);
		session->lanes_state[NP_TX] = NP_LANES_ASKED;
		return true;
	}
	for (u32 i = 0; i < session->nr_lanes; i++) {
		struct np_session_lane *lane = &session->lanes[NP_RX][i];

		if (lane->stream && !lane->ready) {
			put_lane_ready(lane, at);
			return true;
		}
		if (lane->stream && lane->credit_stale && np_credit_put(lane, at))
			return true;
		if (np_probe_put_answer(lane, at) || np_probe_put(&session->lanes[NP_TX][i], at))
			return true;
	}
	return false;
}

/* The peer's word alone would let it pile up chunks here by reporting what it never read. */
bool np_session_lane_has_room(const struct np_session_lane *lane, u32 nr_ranges)
{
	u64 gone = min_u64(lane->weight_retired, lane->weight_finished);

	return lane->weight_announced - gone + NP_CHUNK_WEIGHT(nr_ranges) <= NP_WINDOW;
}

struct np_session_lane *np_session_lane_pick(struct np_session *session)
{
	struct np_session_lane *best = NULL;

	if (!can_send(session))
		return NULL;
	/* Starting after the last choice spreads chunks over lanes that are all idle. */
	for (u32 i = 1; i <= session->nr_lanes; i++) {
		struct np_session_lane *lane =
			&session->lanes[NP_TX][(session->last_lane + i) % session->nr_lanes];
		u64 backlog = np_stream_backlog(lane->stream);

		if (backlog < (lane->mss ? CREDITED_LOOKAHEAD : LOOKAHEAD) &&
		    np_session_lane_has_room(lane, NP_MAX_CHUNK_RANGES) &&
		    (!best || backlog < np_stream_backlog(best->stream)))
			best = lane;
	}
	if (best)
		session->last_lane = best->index;
	return best;
}

const char *np_session_lane_admit(struct np_session *session, u32 index, u32 nr_ranges,
				  struct np_session_lane **lane)
{
	if (index >= session->nr_lanes || !session->lanes[NP_RX][index].ready)
		return "its lane is not ready";
	*lane = &session->lanes[NP_RX][index];
	if ((*lane)->stream->proving)
		return "its lane's pool has not been proven";
	return np_session_lane_has_room(*lane, nr_ranges) ? NULL : "it exceeds the lane's window";
}

void np_session_lane_append(struct np_session_lane *lane, struct np_chunk *chunk)
{
	struct np_session *session = lane->session;

	lane->weight_announced += NP_CHUNK_WEIGHT(chunk->nr_segments);
	np_stream_append(lane->stream, chunk);
	session->ops->kick(session, lane->stream);
	if (lane->direction == NP_RX)
		stream_progress(lane->stream);
}
