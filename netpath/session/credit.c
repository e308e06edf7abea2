// SPDX-License-Identifier: MIT
/* How much a receiver grants, and when it is worth a message. */
#include "session/internal.h"

/* Granted ahead of demand, so that a small write does not wait a round trip. */
#define ALLOWANCE (64 * KiB)

static u32 lanes_in_pool(const struct np_session_lane *lane)
{
	const struct np_session *session = lane->session;
	u32 count = 0;

	for (u32 i = 0; i < session->nr_lanes; i++) {
		const struct np_stream *other = session->lanes[NP_RX][i].stream;

		count += other && other->share.budget == lane->stream->share.budget;
	}
	return count;
}

static u64 affordable_limit(const struct np_session_lane *lane)
{
	const struct np_stream *stream = lane->stream;
	/* Without room to spare, only about what the lane's floor covers anyway. */
	u64 allowance = np_budget_is_roomy(stream->share.budget) ? ALLOWANCE : 2ULL * stream->mss;

	return min_u64(stream->demand + allowance,
		       stream->cursor.credit +
			       np_share_affords(&stream->share, lanes_in_pool(lane)));
}

/*
 * Every grant can cost a short packet, and credit reserves only one in eight for
 * those. So a smaller grant waits until the sender may be unable to pay for its
 * next chunk, or stops where a chunk ends anyway.
 */
static u64 worthwhile_limit(const struct np_stream *stream, u64 limit)
{
	u64 used = stream->cursor.credit;

	if (limit <= stream->limit)
		return stream->limit;
	if (limit - stream->limit >= max_u64((limit - used) / 4, 8ULL * stream->mss) ||
	    stream->limit - used <= stream->mss + stream->mss / 8)
		return limit;
	return limit >= stream->demand ? max_u64(stream->demand, stream->limit) : stream->limit;
}

/*
 * The kernel counts bytes, not credit. Charges yet to come can only make the
 * sender stop earlier. A grant once given is never taken back.
 */
static void tell_kernel(const struct np_stream *stream)
{
	u64 bytes = stream->cursor.bytes + stream->limit - stream->cursor.credit;

	if (stream->granted_bytes && bytes > *stream->granted_bytes)
		__atomic_store_n(stream->granted_bytes, bytes, __ATOMIC_SEQ_CST);
}

static bool grant(struct np_session_lane *lane)
{
	struct np_stream *stream = lane->stream;
	bool granted;
	u64 limit;

	if (!stream->share.budget)
		return false;
	np_share_review(&stream->share, stream->limit - stream->cursor.credit);
	limit = worthwhile_limit(stream, affordable_limit(lane));
	granted = limit > stream->limit;
	if (granted) {
		stream->limit = lane->limit = limit;
		np_share_charge(&stream->share, limit - stream->cursor.credit);
		/* Before the message is even written, or a prompt sender would be dropped. */
		tell_kernel(stream);
		np_stream_show_credit(stream);
	}
	return granted;
}

bool np_credit_put(struct np_session_lane *lane, u8 **at)
{
	bool window_moved = lane->weight_retired - lane->weight_reported >= NP_WINDOW / 4;
	u8 *start;

	lane->credit_stale = false;
	if (!grant(lane) && !window_moved && !lane->report_due)
		return false;
	lane->report_due = false;
	lane->weight_reported = lane->weight_retired;
	lane->received_reported = lane->stream->cursor.bytes;

	start = np_message_begin(at, NP_MSG_CREDIT, 0, lane->index);
	np_put(at, lane->limit, 8);
	np_put(at, lane->weight_reported, 8);
	np_put(at, lane->received_reported, 8);
	np_message_end(start, *at);
	return true;
}
