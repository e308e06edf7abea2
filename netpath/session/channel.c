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
	struct np_channel *channel = stream->owner;

	channel->session->activity++;
	channel->credit_stale = channel->direction == NP_RX;
	channel->session->ops->wake(channel->session);
}

static void stream_chunk_done(struct np_stream *stream, struct np_chunk *chunk)
{
	struct np_channel *channel = stream->owner;

	if (chunk->held) {
		chunk->held = false;
		return;
	}
	channel->weight_finished += NP_CHUNK_WEIGHT(chunk->nr_segments);
	if (channel->direction == NP_RX)
		channel->weight_retired = channel->weight_finished;
	stream_progress(stream);
	if (chunk->is_probe)
		np_probe_retired(channel, chunk);
	else
		np_chunk_finish(channel->session, chunk);
}

static const struct np_stream_ops stream_ops = {
	.progress = stream_progress,
	.chunk_done = stream_chunk_done,
};

/* The receiver's terms can arrive before the sender's end of the lane is up. */
static void apply_terms(struct np_channel *channel)
{
	struct np_session *session = channel->session;

	if (channel->stream) {
		channel->stream->mss = channel->mss;
		channel->stream->limit = channel->limit;
		session->ops->kick(session, channel->stream);
	}
	session->ops->wake(session);
}

void np_session_attach(struct np_session *session, enum np_direction direction, u32 index,
		       struct np_stream *stream)
{
	struct np_channel *channel = &session->channels[direction][index];

	channel->stream = stream;
	stream->ops = &stream_ops;
	stream->owner = channel;
	if (direction == NP_RX) {
		channel->mss = stream->share.budget ? stream->share.mss : 0;
		channel->limit = channel->mss ? 0 : NP_UNLIMITED;
	}
	session->activity++;
	apply_terms(channel);
}

void np_session_detach(struct np_session *session, enum np_direction direction, u32 index)
{
	np_probe_free(&session->channels[direction][index]);
	session->channels[direction][index].stream = NULL;
}

static void need_lanes(struct np_session *session, enum np_direction direction)
{
	if (session->lanes[direction] != NP_LANES_UNNEEDED)
		return;
	/* Only the connecting end connects, which is what works through NAT. */
	session->lanes[direction] = session->connector ? NP_LANES_ASKED : NP_LANES_NEEDED;
	if (session->connector)
		session->ops->open_lanes(session, direction);
}

/* Whether all lanes for sending are up. Asks for them if not. */
static bool can_send(struct np_session *session)
{
	need_lanes(session, NP_TX);
	for (u32 i = 0; i < session->nr_lanes; i++)
		if (!np_channel_is_open(&session->channels[NP_TX][i]))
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
	struct np_channel *channel;

	if (message->body.bad || message->slot >= session->nr_lanes || (mss && mss < MIN_MSS))
		return "it is malformed";
	channel = &session->channels[NP_TX][message->slot];
	if (channel->ready)
		return "the lane was ready already";
	channel->ready = true;
	channel->probe_wanted = np_get(&message->body, 1) & NP_WANTS_PROBE;
	channel->mss = mss;
	channel->limit = mss ? 0 : NP_UNLIMITED;
	apply_terms(channel);
	return NULL;
}

const char *np_on_credit(struct np_session *session, struct np_message *message)
{
	u64 limit = np_get(&message->body, 8);
	u64 weight_retired = np_get(&message->body, 8);
	u64 received = np_get(&message->body, 8);
	struct np_channel *channel;

	if (message->body.bad || message->slot >= session->nr_lanes)
		return "it is malformed";
	channel = &session->channels[NP_TX][message->slot];
	if (!channel->ready || limit < channel->limit || weight_retired < channel->weight_retired ||
	    weight_retired > channel->weight_announced || received < channel->received_reported ||
	    received > (channel->stream ? channel->stream->announced : 0))
		return "it takes back credit, or reports what was never announced";
	channel->limit = limit;
	channel->weight_retired = weight_retired;
	channel->received_reported = received;
	apply_terms(channel);
	return NULL;
}

static void put_lane_ready(struct np_channel *channel, u8 **at)
{
	u8 *start = np_message_begin(at, NP_MSG_LANE_READY, 0, channel->index);

	np_put(at, channel->mss, 2);
	if (channel->stream->proving)
		np_put(at, NP_WANTS_PROBE, 1);
	np_message_end(start, *at);
	channel->ready = true;
	channel->credit_stale = true;
}

bool np_channels_put(struct np_session *session, u8 **at)
{
	if (session->lanes[NP_TX] == NP_LANES_NEEDED) {
		np_message_put_empty(at, NP_MSG_WANT_LANES, 0);
		session->lanes[NP_TX] = NP_LANES_ASKED;
		return true;
	}
	for (u32 i = 0; i < session->nr_lanes; i++) {
		struct np_channel *channel = &session->channels[NP_RX][i];

		if (channel->stream && !channel->ready) {
			put_lane_ready(channel, at);
			return true;
		}
		if (channel->stream && channel->credit_stale && np_credit_put(channel, at))
			return true;
		if (np_probe_put_answer(channel, at) ||
		    np_probe_put(&session->channels[NP_TX][i], at))
			return true;
	}
	return false;
}

/* The peer's word alone would let it pile up chunks here by reporting what it never read. */
bool np_channel_has_room(const struct np_channel *channel, u32 nr_ranges)
{
	u64 gone = min_u64(channel->weight_retired, channel->weight_finished);

	return channel->weight_announced - gone + NP_CHUNK_WEIGHT(nr_ranges) <= NP_WINDOW;
}

struct np_channel *np_channel_pick(struct np_session *session)
{
	struct np_channel *best = NULL;

	if (!can_send(session))
		return NULL;
	/* Starting after the last choice spreads chunks over lanes that are all idle. */
	for (u32 i = 1; i <= session->nr_lanes; i++) {
		struct np_channel *channel =
			&session->channels[NP_TX][(session->last_lane + i) % session->nr_lanes];
		u64 backlog = np_stream_backlog(channel->stream);

		if (backlog < (channel->mss ? CREDITED_LOOKAHEAD : LOOKAHEAD) &&
		    np_channel_has_room(channel, NP_MAX_CHUNK_RANGES) &&
		    (!best || backlog < np_stream_backlog(best->stream)))
			best = channel;
	}
	if (best)
		session->last_lane = best->index;
	return best;
}

const char *np_channel_admit(struct np_session *session, u32 index, u32 nr_ranges,
			     struct np_channel **channel)
{
	if (index >= session->nr_lanes || !session->channels[NP_RX][index].ready)
		return "its lane is not ready";
	*channel = &session->channels[NP_RX][index];
	if ((*channel)->stream->proving)
		return "its lane's pool has not been proven";
	return np_channel_has_room(*channel, nr_ranges) ? NULL : "it exceeds the lane's window";
}

void np_channel_append(struct np_channel *channel, struct np_chunk *chunk)
{
	struct np_session *session = channel->session;

	channel->weight_announced += NP_CHUNK_WEIGHT(chunk->nr_segments);
	np_stream_append(channel->stream, chunk);
	session->ops->kick(session, channel->stream);
	if (channel->direction == NP_RX)
		stream_progress(channel->stream);
}
