// SPDX-License-Identifier: MIT
/* The corners of losing a lane, step by step. property_test.c loses them at random. */
#include "unit/sim_fixture.h"

#define TICK_MS 100

/* The target has said DONE and is idle, but the bytes never came. */
static struct sim_job *answered_read_is_lost(struct sim_link *link)
{
	struct sim_job *job;

	bring_lanes_up(link);
	sim_lane_silence(&link->ends[0].lanes[NP_RX][0]);
	job = SUBMIT(link->ends, NP_READ, 100 * KiB);
	sim_link_settle(link);
	sim_check(job->transfer.answered && !job->completed, "the read is not where it should be");
	sim_check(!np_session_is_busy(&link->ends[1].session), "the target is still busy");
	return job;
}

static void tick_until_complete(struct sim_link *link, const struct sim_job *job)
{
	for (u32 elapsed_ms = 0; !job->completed; elapsed_ms += TICK_MS) {
		sim_check(elapsed_ms < 2000, "the pause is too long");
		sim_link_tick(link, TICK_MS);
		sim_link_settle(link);
	}
}

static void be_patient(struct sim_link *link)
{
	link->ends[0].session.timeout_ms = link->ends[1].session.timeout_ms = 30000;
}

TEST_F(pair, answered_read_is_sent_again)
{
	struct sim_job *job = answered_read_is_lost(self->link);

	be_patient(self->link);
	tick_until_complete(self->link, job);
	EXPECT_EQ(0, job->status);
	EXPECT_EQ(1, self->b->nr_failovers);
}

TEST_F(pair, answered_read_fails_if_its_key_is_gone_by_then)
{
	struct sim_job *job = answered_read_is_lost(self->link);

	be_patient(self->link);
	sim_job_revoke(job);
	tick_until_complete(self->link, job);
	EXPECT_EQ(-EKEYREVOKED, job->status);
}

TEST_F(pair, confirmed_chunks_leave_nothing_to_tick_for)
{
	SUBMIT(self->a, NP_READ, 100 * KiB);
	sim_link_settle(self->link);
	EXPECT_TRUE(np_session_needs_ticks(&self->b->session));
	sim_link_tick(self->link, TICK_MS);
	sim_link_settle(self->link);
	EXPECT_FALSE(np_session_needs_ticks(&self->a->session));
	EXPECT_FALSE(np_session_needs_ticks(&self->b->session));
	EXPECT_EQ(NULL, self->b->session.target.slots[0]);
}

TEST_F(pair, slow_receiver_keeps_its_lane)
{
	struct sim_job *job;

	bring_lanes_up(self->link);
	be_patient(self->link);
	self->b->lanes[NP_RX][0].frozen = true;
	job = SUBMIT(self->a, NP_WRITE, MiB);
	for (int i = 0; i < 50; i++) {
		sim_link_tick(self->link, TICK_MS);
		sim_link_settle(self->link);
	}
	self->b->lanes[NP_RX][0].frozen = false;
	tick_until_complete(self->link, job);
	EXPECT_EQ(0, job->status);
	EXPECT_EQ(0, self->a->nr_failovers);
}

TEST_F(pair, lane_that_keeps_breaking_meets_the_deadline)
{
	struct sim_job *job;
	u32 elapsed_ms = 0;

	bring_lanes_up(self->link);
	self->b->lanes[NP_RX][0].frozen = true;
	job = SUBMIT(self->a, NP_WRITE, MiB);
	for (; !job->completed && elapsed_ms < 5 * SIM_TIMEOUT_MS; elapsed_ms += TICK_MS) {
		sim_link_settle(self->link);
		sim_lane_break(&self->a->lanes[NP_TX][0]);
		sim_link_settle(self->link);
		sim_link_tick(self->link, TICK_MS);
	}
	EXPECT_EQ(-ETIMEDOUT, job->status);
	EXPECT_LE(elapsed_ms, SIM_TIMEOUT_MS + 3 * TICK_MS);
	EXPECT_NE(NULL, strstr(self->a->session.error.message, "a data connection failed"));
}

TEST_F(pair, closed_needs_an_abort_first)
{
	const u8 body[9] = {};

	sim_forge(self->a, NP_MSG_LANE_CLOSED, 0, 0, body, body + sizeof(body));
	EXPECT_EQ(-EPROTO, self->a->session.error.code);
}

TEST_F(pair, resend_needs_an_orphan)
{
	const u8 body[7] = {};

	bring_lanes_up(self->link);
	sim_forge(self->a, NP_MSG_RESEND, 0, 0, body, body + sizeof(body));
	EXPECT_EQ(-EPROTO, self->a->session.error.code);
}

TEST_HARNESS_MAIN
