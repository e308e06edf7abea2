// SPDX-License-Identifier: MIT
/*
 * Credit, from both ends.
 *
 * A receiver's path grants what the lane's chunks need, what waits at the sender
 * (BACKLOG), and standing credit for twice the lane's largest burst, as far as its pool
 * affords each. So a warm lane sends at once, and keeps a round trip's worth in flight.
 *
 * A grant is never taken back. But a sender whose lane has been idle for NP_IDLE_MS gives back
 * all but the lane's allowance (RELEASE), and the burst is forgotten.
 */
#include "session/internal.h"

/* An error in the receiver's idea of the backlog that is worth no message. */
#define BACKLOG_SLACK (64 * KiB)

/* The receiver's path */

/*
 * The kernel counts bytes, not credit. Charges yet to come can only make the
 * sender stop earlier, so only a release lowers this.
 */
static void tell_kernel(const struct np_stream *stream, bool released)
{
	u64 bytes = stream->cursor.bytes + stream->limit - stream->cursor.credit;

	if (stream->granted_bytes && (released || bytes > *stream->granted_bytes))
		__atomic_store_n(stream->granted_bytes, bytes, __ATOMIC_SEQ_CST);
}

void np_credit_pull(struct np_stream *stream)
{
	u64 released = stream->terms.released;

	if (!stream->share.budget) {
		stream->limit = NP_UNLIMITED;
		return;
	}
	stream->mss = stream->share.mss;
	if (released == stream->released)
		return;
	stream->limit -= released - stream->released;
	stream->released = released;
	stream->burst = 0;
	tell_kernel(stream, true);
}

static u64 wanted_limit(struct np_stream *stream, const struct np_offer *offer)
{
	u64 expected = stream->terms.expected;

	stream->burst = max_u64(stream->burst, np_stream_backlog(stream) + expected);
	return stream->demand + expected +
	       min_u64(max_u64(2 * stream->burst, stream->share.allowance), offer->standing);
}

/*
 * Every grant can cost a short packet, and credit reserves only one in eight for
 * those. So a smaller grant waits until the sender may be unable to pay for its
 * next chunk, or stops where a chunk ends anyway.
 */
static u64 worthwhile_limit(const struct np_stream *stream, u64 limit)
{
	u64 used = stream->cursor.credit;
	u64 step = max_u64(min_u64((limit - used) / 8, MiB), 8ULL * stream->mss);

	if (limit <= stream->limit)
		return stream->limit;
	if (limit - stream->limit >= step || np_stream_is_out_of_credit(stream))
		return limit;
	return limit >= stream->demand ? max_u64(stream->demand, stream->limit) : stream->limit;
}

static bool inputs_changed(struct np_stream *stream)
{
	struct np_credit_inputs now = {
		stream->cursor.credit, stream->demand,	   stream->terms.expected,
		stream->released,      stream->share.held, stream->terms.nr_ticks,
	};

	if (!memcmp(&now, &stream->reviewed, sizeof(now)))
		return false;
	stream->reviewed = now;
	return true;
}

bool np_credit_grant(struct np_stream *stream)
{
	/* The session says this when it attaches the stream. */
	u32 nr_siblings = stream->terms.nr_siblings;
	u64 used = stream->cursor.credit, limit;
	struct np_offer offer;

	if (!stream->mss || !nr_siblings || !inputs_changed(stream))
		return false;
	np_share_review(&stream->share, stream->limit - used);
	do {
		offer = np_share_offer(&stream->share, nr_siblings);
		limit = worthwhile_limit(stream,
					 min_u64(wanted_limit(stream, &offer), used + offer.most));
		if (limit == stream->limit)
			return false;
	} while (!np_share_accept(&stream->share, &offer, limit - used));
	stream->limit = limit;
	/* Before the session hears of it, or a prompt sender would be dropped. */
	tell_kernel(stream, false);
	stream->report.granted = limit + stream->released;
	return true;
}

/* The receiver's session */

void np_credit_count_siblings(struct np_session *session)
{
	const struct np_session_lane *lanes = session->lanes[NP_RX];

	for (u32 i = 0; i < session->nr_lanes; i++) {
		struct np_stream *stream = lanes[i].stream;
		u32 count = 0;

		for (u32 j = 0; stream && j < session->nr_lanes; j++)
			count += lanes[j].stream &&
				 lanes[j].stream->share.budget == stream->share.budget;
		if (stream)
			stream->terms.nr_siblings = count;
	}
}

/* Our own reads are known here a round trip before the peer could tell of them. */
void np_credit_expect(struct np_session *session)
{
	u64 expected = max_u64(session->their_backlog, session->initiator.reads_bytes);
	u32 nr_usable = 0;

	for (u32 i = 0; i < session->nr_lanes; i++) {
		const struct np_session_lane *lane = &session->lanes[NP_RX][i];

		nr_usable += !lane->closing && (lane->stream || !lane->generation);
	}
	expected = DIV_ROUND_UP(expected, nr_usable ?: 1);
	for (u32 i = 0; i < session->nr_lanes; i++) {
		struct np_session_lane *lane = &session->lanes[NP_RX][i];

		if (lane->stream && lane->mss &&
		    atomic_exchange(&lane->stream->terms.expected, expected) < expected)
			session->ops->kick(session, lane->stream);
	}
}

const char *np_on_backlog(struct np_session *session, struct np_message *message)
{
	/* Far beyond any pool, and far from overflowing. */
	session->their_backlog = min_u64(np_get(&message->body, 8), 1ULL << 48);
	np_credit_expect(session);
	return message->body.bad ? "it is malformed" : NULL;
}

static u64 spare_credit(const struct np_session_lane *lane)
{
	return lane->mss ? lane->limit - min_u64(lane->limit, lane->released + lane->demand) : 0;
}

const char *np_on_release(struct np_session *session, struct np_message *message)
{
	u64 amount = np_get(&message->body, 8);
	struct np_session_lane *lane;

	lane = np_message_lane(session, message, NP_RX);
	if (!lane)
		return "it is malformed";
	if (lane->closing)
		return NULL;
	if (!amount || amount > spare_credit(lane))
		return "it gives back credit that the lane does not have to spare";
	lane->released += amount;
	lane->stream->terms.released = lane->released;
	session->ops->kick(session, lane->stream);
	return NULL;
}

bool np_credit_put(struct np_session_lane *lane, u8 **at)
{
	u64 limit = lane->mss ? lane->stream->report.granted : NP_UNLIMITED;
	u8 *start;

	if (limit == lane->limit && !lane->report_due &&
	    lane->weight_retired - lane->weight_reported < NP_WINDOW / 4)
		return false;
	lane->report_due = false;
	lane->limit = limit;
	lane->weight_reported = lane->weight_retired;
	lane->landed_reported = lane->landed;

	start = np_message_begin(at, NP_MSG_CREDIT, 0, lane->index);
	np_put(at, lane->limit, 8);
	np_put(at, lane->weight_reported, 8);
	np_put(at, lane->landed, 8);
	np_put(at, lane->rate, 4);
	np_message_end(start, *at);
	return true;
}

/* The sender's session */

const char *np_on_credit(struct np_session *session, struct np_message *message)
{
	u64 limit = np_get(&message->body, 8);
	u64 weight_retired = np_get(&message->body, 8);
	u64 landed = np_get(&message->body, 8);
	u32 rate = np_get(&message->body, 4);
	struct np_session_lane *lane;

	lane = np_message_lane(session, message, NP_TX);
	if (!lane)
		return "it is malformed";
	if (!lane->ready || limit < lane->limit || weight_retired < lane->weight_retired ||
	    weight_retired > lane->weight_committed || landed < lane->landed ||
	    landed > lane->committed)
		return "it takes back credit, or reports what was never sent";
	lane->limit = limit;
	lane->weight_retired = weight_retired;
	lane->landed = landed;
	lane->rate = rate;
	if (lane->notice == NP_NOTICE_SENT)
		lane->notice = NP_NOTICE_ANSWERED;
	np_chunks_confirm(lane);
	np_session_lane_apply_terms(lane);
	return NULL;
}

/* The receiver counts what it was told down with each chunk, so a steady flow needs few. */
bool np_credit_put_backlog(struct np_session *session, u8 **at)
{
	u64 backlog = session->backlog, told = session->backlog_told;
	bool credited = false;
	u8 *start;

	/* What the receiver still expects of an idle sender, it would grant after each RELEASE. */
	if (backlog <= told + told / 4 + BACKLOG_SLACK &&
	    told <= (backlog ? backlog + BACKLOG_SLACK : 0))
		return false;
	for (u32 i = 0; i < session->nr_lanes; i++)
		credited |= session->lanes[NP_TX][i].mss != 0;
	if (!credited)
		return false;
	session->backlog_told = backlog;
	start = np_message_begin(at, NP_MSG_BACKLOG, 0, 0);
	np_put(at, backlog, 8);
	np_message_end(start, *at);
	return true;
}

bool np_credit_is_hoarded(const struct np_session_lane *lane)
{
	return !lane->closing && spare_credit(lane) > lane->allowance;
}

bool np_credit_put_release(struct np_session_lane *lane, u8 **at)
{
	u64 amount;
	u8 *start;

	if (lane->idle_ms < NP_IDLE_MS || !np_credit_is_hoarded(lane))
		return false;
	amount = spare_credit(lane) - lane->allowance;
	lane->released += amount;
	lane->idle_ms = 0;
	np_session_lane_apply_terms(lane);
	start = np_message_begin(at, NP_MSG_RELEASE, 0, lane->index);
	np_put(at, amount, 8);
	np_message_end(start, *at);
	return true;
}
