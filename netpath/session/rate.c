// SPDX-License-Identifier: MIT
/*
 * Keeping a slow lane from holding back the others.
 *
 * A lane that takes whatever it has room for ends a transfer with megabytes in its socket.
 * That costs nothing while it has half the rate of the best. A slower one gets only its share
 * of what is still to go, which can be nothing.
 *
 * The receiver measures, since for it a chunk begins as its bytes do, whatever the round trip.
 */
#include "session/internal.h"

#define SAMPLE_NS	 (20 * NSEC_PER_MSEC)
#define LONG_SAMPLE_NS	 (200 * NSEC_PER_MSEC)
#define WARM_ROUND_TRIPS 16
#define REST_CHUNKS	 30
#define MAX_REST_MS	 120000

void np_rate_measure(struct np_session_lane *lane)
{
	struct np_session *session = lane->session;
	bool busy = !list_empty(&lane->chunks);
	u64 now, bytes, sample_ns, rate;

	lane->landed = max_u64(lane->landed, lane->stream->report.retired);
	if (session->nr_lanes == 1 || (!lane->busy_since && !busy))
		return;
	now = session->ops->now(session);
	lane->sample_ns += lane->busy_since ? now - lane->busy_since : 0;
	lane->busy_since = busy ? now : 0;
	bytes = lane->landed - lane->sample_from;
	sample_ns = lane->sample_ns;
	if (sample_ns < (bytes < NP_MAX_CHUNK_BYTES ? LONG_SAMPLE_NS : SAMPLE_NS))
		return;
	lane->sample_ns = 0;
	lane->sample_from = lane->landed;
	/* A lane that was just reopened must not be judged by its slow start. */
	if (lane->warm_ns < (u64)WARM_ROUND_TRIPS * session->round_trip_ms * NSEC_PER_MSEC) {
		lane->warm_ns += sample_ns;
		return;
	}
	rate = bytes * NSEC_PER_MSEC / sample_ns + 1;
	rate = min_u64(lane->rate ? (lane->rate + rate) / 2 : rate, UINT32_MAX);
	lane->report_due |= rate != lane->rate;
	lane->rate = rate;
}

/* One whose rate is unknown is given the benefit of the doubt. */
bool np_rate_is_low(const struct np_session_lane *lane)
{
	const struct np_session *session = lane->session;

	for (u32 i = 0; lane->rate && i < session->nr_lanes; i++) {
		const struct np_session_lane *other = &session->lanes[lane->direction][i];

		if (!other->closing && other->rate / 2 > lane->rate)
			return true;
	}
	return false;
}

/*
 * A lane that gets nothing is not measured, so in time its rate doubles each second until it
 * does. A transfer then waits for that chunk, which the rest before it makes up for.
 */
void np_rate_tick(struct np_session_lane *lane)
{
	if (list_empty(&lane->chunks) && np_rate_is_low(lane) &&
	    lane->idle_ms >= min_u64(REST_CHUNKS * NP_MAX_CHUNK_BYTES / lane->rate, MAX_REST_MS))
		lane->rate += lane->rate / 14 + 1;
}

bool np_rate_would_lag(const struct np_session_lane *lane, u64 length)
{
	const struct np_session *session = lane->session;
	u64 work = session->backlog, rate = 0;

	if (!np_rate_is_low(lane))
		return false;
	for (u32 i = 0; i < session->nr_lanes; i++) {
		const struct np_session_lane *other = &session->lanes[NP_TX][i];

		if (!np_session_lane_is_open(other))
			continue;
		/* Only the slow ones report each chunk that lands. */
		work += other->committed -
			(np_rate_is_low(other) ? other->landed : other->stream->report.moved);
		rate += other->rate;
	}
	return rate > lane->rate &&
	       (double)(lane->committed - lane->landed + length) * (double)rate >
		       (double)work * lane->rate;
}
