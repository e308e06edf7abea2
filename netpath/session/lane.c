// SPDX-License-Identifier: MIT
/* The session's side of lanes: asking for them, filling them, and their windows. */
#include "session/internal.h"

/*
 * A chunk is committed to a lane as late as can be, since from then on nothing can pass it.
 * The socket and the credit are what cover the round trip. This lets both ends work in whole
 * batches. When a small transfer has waited behind it, a lane holds only one chunk of bulk for
 * the next HURRY_MS.
 */
#define LOOKAHEAD (4 * MiB)
#define HURRY_MS  1000

#define MIN_MSS 64

void np_session_update(struct np_session *session, enum np_direction direction, u32 index,
		       struct list_head *finished)
{
	struct np_session_lane *lane = &session->lanes[direction][index];
	struct np_chunk *chunk;

	while ((chunk = list_pop(finished, struct np_chunk, node))) {
		lane->weight_finished += NP_CHUNK_WEIGHT(chunk->nr_segments);
		if (direction == NP_RX)
			lane->weight_retired = lane->weight_finished;
		session->activity++;
		if (chunk->is_probe)
			np_probe_retired(lane, chunk);
		else
			np_chunk_finish(session, chunk);
	}
	session->ops->wake(session);
}

/* The receiver's terms can arrive before the sender's end of the lane is up. */
void np_session_lane_apply_terms(struct np_session_lane *lane)
{
	struct np_session *session = lane->session;

	if (lane->stream) {
		lane->stream->terms.mss = lane->mss;
		lane->stream->terms.limit = lane->limit - lane->released;
		session->ops->kick(session, lane->stream);
	}
	session->ops->wake(session);
}

void np_session_attach(struct np_session *session, enum np_direction direction, u32 index,
		       struct np_stream *stream)
{
	struct np_session_lane *lane = &session->lanes[direction][index];

	lane->stream = stream;
	if (direction == NP_RX) {
		lane->mss = stream->share.budget ? stream->share.mss : 0;
		lane->limit = lane->mss ? 0 : NP_UNLIMITED;
		np_credit_count_siblings(session);
		np_credit_expect(session);
	}
	session->activity++;
	np_session_lane_apply_terms(lane);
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
	np_session_lane_apply_terms(lane);
	return NULL;
}

static void put_lane_ready(struct np_session_lane *lane, u8 **at)
{
	u8 *start = np_message_begin(at, NP_MSG_LANE_READY, 0, lane->index);

	np_put(at, lane->mss, 2);
	np_put(at, lane->stream->report.proving ? NP_WANTS_PROBE : 0, 1);
	np_message_end(start, *at);
	lane->ready = true;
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
		if (lane->stream && np_credit_put(lane, at))
			return true;
		if (np_probe_put_answer(lane, at) || np_probe_put(&session->lanes[NP_TX][i], at) ||
		    np_credit_put_release(&session->lanes[NP_TX][i], at))
			return true;
	}
	return false;
}

/* The peer's word alone would let it pile up chunks here by reporting what it never read. */
bool np_session_lane_has_room(const struct np_session_lane *lane, u32 nr_ranges)
{
	u64 gone = min_u64(lane->weight_retired, lane->weight_finished);

	return lane->weight_committed - gone + NP_CHUNK_WEIGHT(nr_ranges) <= NP_WINDOW;
}

struct np_session_lane *np_session_lane_pick(struct np_session *session, u32 size_class)
{
	struct np_session_lane *best = NULL;
	u64 shortest = UINT64_MAX;

	if (!can_send(session))
		return NULL;
	/* Starting after the last choice spreads chunks over lanes that are all idle. */
	for (u32 i = 1; i <= session->nr_lanes; i++) {
		struct np_session_lane *lane =
			&session->lanes[NP_TX][(session->last_lane + i) % session->nr_lanes];
		u64 moved = lane->stream->report.moved, unsent = lane->committed - moved;
		bool has_its_bulk = session->hurried_ms && moved < lane->bulk_end &&
				    !lane->stream->pipelined;

		if (unsent < min_u64(shortest, LOOKAHEAD) && !(size_class && has_its_bulk) &&
		    np_session_lane_has_room(lane, NP_MAX_CHUNK_RANGES)) {
			best = lane;
			shortest = unsent;
		}
	}
	if (!size_class && (!best || best->stream->report.moved < best->bulk_end))
		session->hurried_ms = HURRY_MS;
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
	if ((*lane)->stream->report.proving)
		return "its lane's pool has not been proven";
	return np_session_lane_has_room(*lane, nr_ranges) ? NULL : "it exceeds the lane's window";
}

void np_session_lane_commit(struct np_session_lane *lane, struct np_chunk *chunk)
{
	struct np_session *session = lane->session;
	u64 payload = chunk->is_probe ? 0 : chunk->length;

	lane->weight_committed += NP_CHUNK_WEIGHT(chunk->nr_segments);
	lane->committed += chunk->length;
	lane->demand += np_chunk_credit(chunk, lane->mss);
	lane->idle_ms = 0;
	if (lane->direction == NP_TX) {
		session->backlog_told -= min_u64(session->backlog_told, payload);
	} else {
		session->their_backlog -= min_u64(session->their_backlog, payload);
		np_credit_expect(session);
	}
	llist_add(&chunk->node, &lane->stream->terms.committed);
	session->ops->kick(session, lane->stream);
}

void np_session_lane_send(struct np_session_lane *lane, struct np_chunk *chunk, u32 size_class)
{
	np_session_lane_commit(lane, chunk);
	if (size_class)
		lane->bulk_end = lane->committed;
}
