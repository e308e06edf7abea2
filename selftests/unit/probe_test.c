// SPDX-License-Identifier: MIT
/* The session's part in proofs. The tests stand in for the devmem path at both ends. */
#include <zlib.h>

#include "unit/sim_fixture.h"

static struct np_stream *stream_of(struct sim_end *end, enum np_direction direction)
{
	return &end->lanes[direction][0].stream;
}

static void wake_session(struct sim_link *link, struct np_stream *stream)
{
	container_of(stream, struct sim_lane, stream)->published = true;
	sim_link_settle(link);
}

static void answer(struct sim_link *link, struct np_stream *stream)
{
	stream->probe.state = NP_PROBE_IDLE;
	wake_session(link, stream);
}

static void forge_probe(struct sim_end *end, u16 lane, u32 length)
{
	u8 body[8] = {}, *at = body;

	np_put(&at, length, 4);
	sim_forge(end, NP_MSG_PROBE, 0, lane, body, body + sizeof(body));
}

#define EXPECT_REFUSED(end, words) EXPECT_NE(NULL, strstr((end)->session.error.message, words))

TEST_F(pair, payload_waits_until_the_receiver_wants_no_more_probes)
{
	struct np_stream *in = stream_of(self->b, NP_RX);
	struct sim_job *job;

	in->report.proving = true;
	job = SUBMIT(self->a, NP_WRITE, .length = 1000);
	sim_link_settle(self->link);
	for (u64 round = 1; round <= 3; round++) {
		ASSERT_TRUE(in->probe.state == NP_PROBE_OVER);
		EXPECT_TRUE(in->probe.intact);
		EXPECT_EQ(round * NP_MAX_PROBE, in->committed);
		EXPECT_FALSE(job->completed);
		in->report.proving = round < 3;
		answer(self->link, in);
	}
	EXPECT_TRUE(job->completed);
	EXPECT_EQ(0, job->status);
	EXPECT_FALSE(np_session_is_busy(&self->a->session));
	EXPECT_FALSE(np_session_is_busy(&self->b->session));
}

TEST_F(pair, a_receiver_that_never_has_enough_times_out)
{
	struct np_stream *in = stream_of(self->b, NP_RX);
	struct sim_job *job;

	in->report.proving = true;
	job = SUBMIT(self->a, NP_WRITE);
	sim_link_settle(self->link);
	for (int i = 0; i < 12 && !job->completed; i++) {
		sim_link_tick(self->link, SIM_TIMEOUT_MS / 10);
		answer(self->link, in);
	}
	EXPECT_EQ(-ETIMEDOUT, job->status);
}

TEST_F(pair, a_sender_learns_whether_its_probe_arrived_intact)
{
	struct np_stream *out = stream_of(self->a, NP_TX);
	struct netpath_region *region;
	u8 bytes[100] = "a sample";

	bring_lanes_up(self->link);
	ASSERT_EQ(0, np_region_wrap(&region, bytes, sizeof(bytes), NULL));
	for (u32 wrong = 0; wrong < 2; wrong++) {
		out->probe = (struct np_probe){
			.state = NP_PROBE_DUE,
			.source = { .region = region, .length = sizeof(bytes) },
			.crc = crc32(0, bytes, sizeof(bytes)) ^ wrong,
		};
		wake_session(self->link, out);
		EXPECT_TRUE(out->probe.state == NP_PROBE_OVER);
		EXPECT_EQ(!wrong, out->probe.intact);
	}
	np_region_free(region);
}

TEST_F(pair, payload_before_the_proof_is_refused)
{
	const u8 write[5 + NP_RANGE_BYTES] = { [5 + 16] = 1 };

	stream_of(self->b, NP_RX)->report.proving = true;
	bring_lanes_up(self->link);
	sim_forge(self->b, NP_MSG_WRITE, 0, 0, write, write + sizeof(write));
	EXPECT_REFUSED(self->b, "has not been proven");
}

TEST_F(pair, one_probe_at_a_time_and_of_16_kib_at_most)
{
	bring_lanes_up(self->link);
	forge_probe(self->b, 0, NP_MAX_PROBE);
	EXPECT_FALSE(self->b->session.over);
	forge_probe(self->b, 0, 1);
	EXPECT_REFUSED(self->b, "not ready for a probe");
	forge_probe(self->a, 0, NP_MAX_PROBE + 1);
	EXPECT_REFUSED(self->a, "malformed");
}

TEST_F(pair, no_probe_without_a_lane_and_no_answer_without_a_probe)
{
	const u8 intact = NP_PROBE_INTACT;

	forge_probe(self->b, 0, 1);
	EXPECT_REFUSED(self->b, "not ready for a probe");
	sim_forge(self->a, NP_MSG_PROBED, 0, 0, &intact, &intact + 1);
	EXPECT_REFUSED(self->a, "no probe was waiting");
}

TEST_HARNESS_MAIN
