// SPDX-License-Identifier: MIT
/* The session's side of lanes: asking for them, filling them, and their windows. */
#include "session/internal.h"

/*
 * A chunk is committed to a lane as late as can be, since from then on nothing can pass it.
 * The socket and the credit are what cover the round trip. This lets both ends work in whole
 * batches, unless the lane's path can copy more at once. When a small transfer has waited behind
 * it, a lane holds only one chunk of bulk for the next HURRY_MS.
 */
#define LOOKAHEAD (4 * MiB)
#define HURRY_MS  1000

#define MIN_MSS 64

void np_session_lane_reset(struct np_session_lane *lane)
{
	size_t kept = offsetof(struct np_session_lane, stream);

	memset((char *)lane + kept, 0, sizeof(*lane) - kept);
	list_init(&lane->chunks);
}

void np_session_update(struct np_session *session, enum np_direction direction, u32 index,
		       struct list_head *finished)
{
	struct np_session_lane *lane = &session->lanes[direction][index];
	bool has_finished = !list_empty(finished);
	struct np_chunk *chunk;

	while ((chunk = list_pop(finished, struct np_chunk, node))) {
		session->activity += !chunk->abandoned;
		if (chunk->is_probe)
			np_probe_retired(lane, chunk);
		else
			np_chunk_returned(lane, chunk);
	}
	if (direction == NP_RX && lane->stream) {
		lane->weight_retired = lane->weight_finished;
		np_rate_measure(lane);
		lane->report_due |= has_finished && np_rate_is_low(lane);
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

	if (lane->closing)
		return;
	lane->stream = stream;
	if (direction == NP_RX) {
		lane->mss = stream->share.budget ? stream->share.mss : 0;
		lane->limit = lane->mss ? 0 : NP_UNLIMITED;
		np_credit_count_siblings(session);
		np_credit_expect(session);
	}
	session->activity += !lane->generation;
	np_session_lane_apply_terms(lane);
}

void np_session_detach(struct np_session *session, enum np_direction direction, u32 index)
{
	struct np_session_lane *lane = &session->lanes[direction][index];

	np_probe_free(lane);
	lane->stream = NULL;
	if (session->over)
		return;
	lane->closing |= NP_DETACHED;
	np_credit_count_siblings(session);
	np_credit_expect(session);
	session->ops->wake(session);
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

/* Whether a lane for sending is open, and each has had its first try. Asks for them if not. */
static bool can_send(struct np_session *session)
{
	bool any_open = false, any_opening = false;

	need_lanes(session, NP_TX);
	for (u32 i = 0; i < session->nr_lanes; i++) {
		const struct np_session_lane *lane = &session->lanes[NP_TX][i];

		if (np_session_lane_is_open(lane))
			any_open = true;
		else if (!lane->generation && !lane->closing)
			any_opening = true;
	}
	session->lacks_lane |= !any_open || any_opening;
	return any_open && !any_opening;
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
	u8 probe_flags = np_get(&message->body, 1);
	u32 allowance = np_get(&message->body, 4);
	struct np_session_lane *lane;

	lane = np_message_lane(session, message, NP_TX);
	if (!lane || (mss && mss < MIN_MSS))
		return "it is malformed";
	if (lane->ready)
		return "the lane was ready already";
	lane->ready = true;
	lane->probe_wanted = probe_flags & NP_WANTS_PROBE;
	/* A handshake also passes a link that drops only large packets. */
	lane->probe_wanted |= lane->nr_setbacks && np_failover_has_sound_lane(session, NP_TX);
	lane->mss = mss;
	lane->allowance = allowance;
	lane->limit = mss ? 0 : NP_UNLIMITED;
	np_session_lane_apply_terms(lane);
	return NULL;
}

static void put_lane_ready(struct np_session_lane *lane, u8 **at)
{
	u8 *start = np_message_begin(at, NP_MSG_LANE_READY, 0, lane->index);

	np_put(at, lane->mss, 2);
	np_put(at, lane->stream->report.proving ? NP_WANTS_PROBE : 0, 1);
	np_put(at, lane->mss ? lane->stream->share.allowance : 0, 4);
	np_message_end(start, *at);
	lane->ready = true;
}

static bool put_receiving(struct np_session_lane *lane, u8 **at)
{
	if (lane->closing)
		return np_failover_put(lane, at);
	if (!lane->stream)
		return false;
	if (lane->ready)
		return np_credit_put(lane, at) || np_probe_put_answer(lane, at);
	put_lane_ready(lane, at);
	return true;
}

static bool put_sending(struct np_session_lane *lane, u8 **at)
{
	if (lane->closing || lane->notice == NP_NOTICE_DUE)
		return np_failover_put(lane, at);
	return np_probe_put(lane, at) || np_credit_put_release(lane, at);
}

bool np_lanes_put(struct np_session *session, u8 **at)
{
	if (session->lanes_state[NP_TX] == NP_LANES_NEEDED) {
		np_message_put_empty(at, NP_MSG_WANT_LANES, 0);
		session->lanes_state[NP_TX] = NP_LANES_ASKED;
		return true;
	}
	for (u32 i = 0; i < session->nr_lanes; i++) {
		if (put_receiving(&session->lanes[NP_RX][i], at) ||
		    put_sending(&session->lanes[NP_TX][i], at))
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

static struct np_session_lane *pick(struct np_session *session, u32 size_class)
{
	u64 length = size_class ? NP_MAX_CHUNK_BYTES : NP_SMALL_TRANSFER;
	struct np_session_lane *best = NULL;
	u64 shortest = UINT64_MAX;

	if (!can_send(session))
		return NULL;
	/* Starting after the last choice spreads chunks over lanes that are all idle. */
	for (u32 i = 1; i <= session->nr_lanes; i++) {
		struct np_session_lane *lane =
			&session->lanes[NP_TX][(session->last_lane + i) % session->nr_lanes];
		u64 moved, unsent, lookahead;
		bool has_its_bulk;

		if (!np_session_lane_is_open(lane))
			continue;
		moved = lane->stream->report.moved;
		unsent = lane->committed - moved;
		lookahead = max_u64(LOOKAHEAD, lane->stream->depth * NP_MAX_CHUNK_BYTES);
		has_its_bulk = session->hurried_ms && moved < lane->bulk_end &&
			       !lane->stream->pipelined;
		if (unsent < min_u64(shortest, lookahead) && !(size_class && has_its_bulk) &&
		    np_session_lane_has_room(lane, NP_MAX_CHUNK_RANGES) &&
		    !np_rate_would_lag(lane, length)) {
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

struct np_session_lane *np_session_lane_pick(struct np_session *session, u32 size_class)
{
	return session->orphans_weight[NP_TX] ? NULL : pick(session, size_class);
}

/* They have waited long enough, so they pass bulk as small transfers do. */
struct np_session_lane *np_session_lane_pick_to_resend(struct np_session *session)
{
	return pick(session, 0);
}

const char *np_session_lane_admit(struct np_session *session, u32 index, u32 nr_ranges,
				  struct np_session_lane **lane)
{
	if (index >= session->nr_lanes || !session->lanes[NP_RX][index].ready)
		return "its lane is not ready";
	*lane = &session->lanes[NP_RX][index];
	if ((*lane)->closing & NP_ABORT_HEARD)
		return "its lane is closing";
	if (!(*lane)->closing && (*lane)->stream->report.proving)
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
	chunk->end = lane->committed;
	chunk->lane = lane;
	if (!chunk->is_probe)
		list_add_tail(&chunk->in_lane, &lane->chunks);
	if (lane->direction == NP_TX) {
		session->backlog_told -= min_u64(session->backlog_told, payload);
	} else {
		session->their_backlog -= min_u64(session->their_backlog, payload);
		np_credit_expect(session);
	}
	/* The sender announces chunks until it hears that the lane is lost. */
	if (lane->closing)
		return;
	if (lane->direction == NP_RX && !lane->busy_since)
		np_rate_measure(lane);
	chunk->on_path = true;
	llist_add(&chunk->node, &lane->stream->terms.committed);
	session->ops->kick(session, lane->stream);
}

void np_session_lane_send(struct np_session_lane *lane, struct np_chunk *chunk, u32 size_class)
{
	np_session_lane_commit(lane, chunk);
	if (size_class)
		lane->bulk_end = lane->committed;
}
