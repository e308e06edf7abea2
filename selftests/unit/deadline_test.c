// SPDX-License-Identifier: MIT
/* A peer that makes no progress fails by the deadline; a slow one succeeds. */
#include "unit/sim_fixture.h"

#define TICK_MS 100
#define LONG_MS (10 * SIM_TIMEOUT_MS)

/* The first tick only notes the progress made until then. */
#define EXPECT_TIMEOUT(elapsed, timeout_ms)                  \
	do {                                                 \
		u32 took = (elapsed);                        \
		EXPECT_GE(took, (timeout_ms));               \
		EXPECT_LE(took, (timeout_ms) + 2 * TICK_MS); \
	} while (0)

static u32 tick_unanswered(struct sim_end *end)
{
	u32 elapsed = 0;

	for (; !end->session.over && elapsed < LONG_MS; elapsed += TICK_MS)
		np_session_tick(&end->session, TICK_MS);
	return elapsed;
}

/* Only @end keeps time, and notifications flow all the while. */
static u32 tick_with_chatter(struct sim_end *end)
{
	u32 elapsed = 0;

	for (; !end->session.over && elapsed < LONG_MS; elapsed += TICK_MS) {
		SUBMIT(end, NP_NOTIFY, .notification_length = 4);
		sim_link_settle(end->link);
		np_session_tick(&end->session, TICK_MS);
	}
	sim_link_settle(end->link);
	return elapsed;
}

TEST_F(pair, idle_session_never_times_out)
{
	bring_lanes_up(self->link);
	EXPECT_FALSE(np_session_is_busy(&self->a->session));
	EXPECT_EQ(LONG_MS, tick_unanswered(self->a));
}

TEST_F(pair, silent_peer_times_out)
{
	struct sim_job *job = SUBMIT(self->a, NP_NOTIFY, .notification_length = 4);

	sim_pull(self->a, NP_MAX_MESSAGE);
	EXPECT_TIMEOUT(tick_unanswered(self->a), SIM_TIMEOUT_MS);
	EXPECT_EQ(-ETIMEDOUT, job->status);
	sim_link_settle(self->link);
	EXPECT_EQ(-ETIMEDOUT, self->b->session.error.code);
}

TEST_F(pair, transfer_shortens_the_timeout)
{
	SUBMIT(self->a, NP_WRITE, KiB, .timeout_ms = 300);
	EXPECT_TIMEOUT(tick_unanswered(self->a), 300);
}

TEST_F(pair, transfer_cannot_lengthen_the_timeout)
{
	SUBMIT(self->a, NP_WRITE, KiB, .timeout_ms = LONG_MS);
	EXPECT_TIMEOUT(tick_unanswered(self->a), SIM_TIMEOUT_MS);
}

TEST_F(pair, handshake_that_never_ends_times_out)
{
	struct sim_link *link = sim_link_new(&self->nodes[0], &self->nodes[1], 1, 1448);
	struct sim_job *job = SUBMIT(link->ends, NP_WRITE, KiB);

	EXPECT_TIMEOUT(tick_unanswered(link->ends), SIM_TIMEOUT_MS);
	EXPECT_EQ(-ETIMEDOUT, job->status);
	sim_link_free(link);
}

TEST_F(pair, target_gives_up_on_a_silent_initiator)
{
	bring_lanes_up(self->link);
	SUBMIT(self->a, NP_WRITE, KiB);
	sim_pull(self->a, 64 * KiB);
	sim_deliver(self->a, SIZE_MAX);
	EXPECT_TIMEOUT(tick_unanswered(self->b), SIM_TIMEOUT_MS);
}

TEST_F(pair, other_traffic_does_not_hide_a_stuck_lane)
{
	struct sim_job *job;

	bring_lanes_up(self->link);
	self->b->lanes[NP_RX][0].frozen = true;
	job = SUBMIT(self->a, NP_WRITE, MiB);
	EXPECT_TIMEOUT(tick_with_chatter(self->a), SIM_TIMEOUT_MS);
	EXPECT_EQ(-ETIMEDOUT, job->status);
}

TEST_F(pair, other_traffic_does_not_hide_a_lane_that_never_comes_up)
{
	struct sim_job *job = SUBMIT(self->a, NP_WRITE, MiB);

	self->b->lanes[NP_RX][0].frozen = true;
	EXPECT_TIMEOUT(tick_with_chatter(self->a), SIM_TIMEOUT_MS);
	EXPECT_EQ(-ETIMEDOUT, job->status);
}

/* It all fits in the socket, so only the receiver's reports show the sender any progress. */
TEST_F(pair, slow_receiver_succeeds)
{
	struct sim_lane *lane = &self->b->lanes[NP_RX][0];
	struct sim_job *job;
	u32 elapsed = 0;

	bring_lanes_up(self->link);
	job = SUBMIT(self->a, NP_WRITE, 256 * KiB);
	for (; !job->completed; elapsed += TICK_MS) {
		lane->frozen = false;
		if (elapsed % (SIM_TIMEOUT_MS / 2) == 0)
			sim_end_step_lanes(self->b);
		lane->frozen = true;
		sim_link_tick(self->link, TICK_MS);
		sim_link_settle(self->link);
	}
	EXPECT_EQ(0, job->status);
	EXPECT_GT(elapsed, 3 * SIM_TIMEOUT_MS);
}

TEST_HARNESS_MAIN
