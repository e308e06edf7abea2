// SPDX-License-Identifier: MIT
/* Which transfer goes first, and that none is held up for ever. */
#include "unit/sim_fixture.h"

#define LARGE (24 * MiB)

static u64 moved(const struct sim_job *job)
{
	return job->transfer.op.result.bytes;
}

static u64 carried(const struct sim_end *end, enum np_kind kind)
{
	return end->lanes[kind == NP_READ ? NP_RX : NP_TX][0].stream.cursor.bytes;
}

/* How much of a large transfer moves while a small one, submitted later, is under way. */
static u64 wait_behind(struct sim_end *end, enum np_kind large_kind, struct sim_job_spec spec)
{
	struct sim_job *large = SUBMIT(end, large_kind, LARGE), *small;
	u64 before;

	while (!moved(large))
		sim_link_step(end->link);
	before = carried(end, large_kind);
	small = sim_submit(end, spec);
	run_until_complete(end->link, small);
	sim_check(!small->status, "the small transfer failed");
	return carried(end, large_kind) - before;
}

/* The simulated socket holds 256 KiB, and some more moves while the answer comes. */
static u64 longest_later_wait(struct sim_end *end, enum np_kind kind)
{
	u64 longest = 0;

	for (u32 i = 1; i < 10; i++) {
		u64 before;

		for (u32 steps = 7 * i; steps; steps--)
			sim_link_step(end->link);
		before = carried(end, kind);
		run_until_complete(end->link, SUBMIT(end, kind, KiB));
		longest = max_u64(longest, carried(end, kind) - before);
	}
	return longest;
}

TEST_F(pair, small_write_overtakes_large_write)
{
	EXPECT_LE(wait_behind(self->a, NP_WRITE, (struct sim_job_spec){ NP_WRITE, KiB }), 6 * MiB);
	EXPECT_LE(longest_later_wait(self->a, NP_WRITE), MiB + 512 * KiB);
}

TEST_F(pair, small_read_overtakes_large_read)
{
	EXPECT_LE(wait_behind(self->a, NP_READ, (struct sim_job_spec){ NP_READ, KiB }), 6 * MiB);
	EXPECT_LE(longest_later_wait(self->a, NP_READ), MiB + 512 * KiB);
}

TEST_F(pair, a_whole_read_is_asked_for_at_once)
{
	struct sim_job *job = SUBMIT(self->a, NP_READ, LARGE);

	while (sim_pull(self->a, 64 * KiB))
		;
	EXPECT_EQ(LARGE, self->a->session.initiator.reads_bytes);
	run_until_complete(self->link, job);
}

TEST_F(pair, a_cancelled_read_does_not_wait_for_those_before_it)
{
	struct sim_job *first = SUBMIT(self->a, NP_READ, LARGE);
	struct sim_job *second = SUBMIT(self->a, NP_READ, LARGE);

	while (!moved(first))
		sim_link_step(self->link);
	sim_job_cancel(second);
	run_until_complete(self->link, second);
	EXPECT_EQ(-ECANCELED, second->status);
	EXPECT_LE(moved(first), 2 * MiB);
}

TEST_F(pair, inline_write_waits_for_no_lane)
{
	struct sim_job_spec spec = { NP_WRITE, KiB, .may_inline = true };

	EXPECT_LE(wait_behind(self->a, NP_WRITE, spec), 128 * KiB);
}

TEST_F(pair, notifications_do_not_let_smaller_writes_starve_a_large_one)
{
	struct sim_job *large = SUBMIT(self->a, NP_WRITE, 4 * MiB), *last = NULL;

	for (int i = 0; i < 24; i++)
		last = SUBMIT(self->a, NP_WRITE, MiB);
	while (!large->completed) {
		SUBMIT(self->a, NP_NOTIFY, .notification_length = 4);
		sim_link_step(self->link);
	}
	EXPECT_FALSE(last->completed);
}

/* They fill the lane, and the window for reads, at all times. */
TEST_F(pair, a_stream_of_small_transfers_starves_no_large_one)
{
	for (enum np_kind kind = NP_WRITE; kind <= NP_READ; kind++) {
		struct sim_job *large = NULL;

		for (u32 first = self->a->nr_jobs; !large || !large->completed;) {
			ASSERT_LT(self->a->nr_jobs - first, 600);
			while (self->a->nr_unfinished < 100)
				SUBMIT(self->a, kind, 64 * KiB, .max_range = 2 * KiB);
			sim_link_step(self->link);
			large = large ?: SUBMIT(self->a, kind, 3 * MiB);
		}
		sim_link_settle(self->link);
	}
}

TEST_F(pair, writes_and_replies_to_reads_share_a_lane)
{
	struct sim_job *write, *read;

	bring_lanes_up(self->link);
	write = SUBMIT(self->a, NP_WRITE, LARGE);
	read = SUBMIT(self->b, NP_READ, LARGE);
	while (!write->completed && !read->completed)
		sim_link_step(self->link);
	EXPECT_GE(moved(write), LARGE - 6 * MiB);
	EXPECT_GE(moved(read), LARGE - 6 * MiB);
}

TEST_F(pair, transfers_beyond_the_slots_wait_for_one)
{
	struct sim_job *last = NULL;

	for (int i = 0; i < 2 * NP_MAX_TRANSFERS + 1; i++)
		last = SUBMIT(self->a, NP_WRITE, 16, .may_inline = true);
	while (sim_pull(self->a, 64 * KiB))
		sim_deliver(self->a, SIZE_MAX);
	EXPECT_EQ(NP_MAX_TRANSFERS, self->b->session.target.nr_requests);
	sim_link_settle(self->link);
	EXPECT_EQ(0, self->a->nr_unfinished);
	EXPECT_EQ(0, last->status);
}

TEST_F(pair, tiny_ranges_keep_within_the_windows)
{
	struct sim_job *write = SUBMIT(self->a, NP_WRITE, 4ULL * NP_WINDOW, .max_range = 1);
	struct sim_job *read = SUBMIT(self->a, NP_READ, 4ULL * NP_WINDOW, .max_range = 1);

	run_until_complete(self->link, write);
	run_until_complete(self->link, read);
	EXPECT_EQ(0, write->status);
	EXPECT_EQ(0, read->status);
}

TEST_F(pair, cancel_cuts_one_transfer_short)
{
	struct sim_job *doomed = SUBMIT(self->a, NP_WRITE, LARGE, .notification_length = 4);
	struct sim_job *other = SUBMIT(self->a, NP_WRITE, 2 * MiB);

	while (!moved(doomed))
		sim_link_step(self->link);
	sim_job_cancel(doomed);
	sim_link_settle(self->link);
	EXPECT_EQ(-ECANCELED, doomed->status);
	EXPECT_LE(moved(doomed), 6 * MiB);
	EXPECT_TRUE(other->completed);
	EXPECT_EQ(0, other->status);
}

TEST_HARNESS_MAIN
