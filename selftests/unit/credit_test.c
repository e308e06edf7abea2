// SPDX-License-Identifier: MIT
/* How much a lane with a pool carries in each round trip. */
#include "unit/sim_fixture.h"

#define PAGES	 16384
#define MSS	 1448
#define CAPACITY ((u64)PAGES * MSS * 8 / 9)

static void run_alone(struct sim_end *end)
{
	while (sim_pull(end, 64 * KiB) | sim_end_step_lanes(end))
		;
}

/* All that @end can do without its peer; then all that the peer can; then the answers arrive. */
static void round_trip(struct sim_end *end)
{
	run_alone(end);
	sim_deliver(end, SIZE_MAX);
	run_alone(end->peer);
	sim_deliver(end->peer, SIZE_MAX);
}

static u32 round_trips(struct sim_end *end, enum np_kind kind, u64 length)
{
	struct sim_job *job = SUBMIT(end, kind, length);
	u32 count = 0;

	for (; !job->completed; count++) {
		sim_check(count < 100, "a transfer is stuck");
		round_trip(end);
		/* A read's payload came with the answers. */
		while (kind == NP_READ && sim_end_step_lanes(end))
			;
	}
	sim_link_settle(end->link);
	return count;
}

static u32 charged(const struct sim_node *node)
{
	struct np_usage usage = node->budget.usage;

	return usage.charged;
}

#define GIVE_POOLS(self)                                 \
	do {                                             \
		sim_node_init(&(self)->nodes[0], PAGES); \
		sim_node_init(&(self)->nodes[1], PAGES); \
		bring_lanes_up_with_pools((self)->link); \
	} while (0)

static void bring_lanes_up_with_pools(struct sim_link *link)
{
	bring_lanes_up(link);
	sim_check(link->ends[0].session.lanes[NP_TX][0].mss == MSS, "the lane has no pool");
}

TEST_F(pair, a_warm_lane_writes_a_mib_in_one_round_trip)
{
	GIVE_POOLS(self);
	EXPECT_EQ(1, round_trips(self->a, NP_WRITE, 32 * KiB));
	EXPECT_EQ(2, round_trips(self->a, NP_WRITE, MiB));
	for (int i = 0; i < 5; i++)
		EXPECT_EQ(1, round_trips(self->a, NP_WRITE, MiB));
}

TEST_F(pair, a_cold_lane_reads_in_one_round_trip)
{
	GIVE_POOLS(self);
	EXPECT_EQ(1, round_trips(self->a, NP_READ, 8 * MiB));
}

TEST_F(pair, a_long_transfer_keeps_most_of_the_pool_in_flight)
{
	GIVE_POOLS(self);
	EXPECT_LE(round_trips(self->a, NP_WRITE, CAPACITY * 3 / 4 * 3), 1 + 3);
	EXPECT_LE(round_trips(self->a, NP_READ, CAPACITY * 3 / 4 * 3), 3);
}

static void go_idle(struct sim_link *link)
{
	for (int ticks = 0; np_session_needs_ticks(&link->ends[0].session); ticks++) {
		sim_check(ticks <= 21, "an idle sender goes on ticking");
		sim_link_tick(link, 100);
		sim_link_settle(link);
	}
}

TEST_F(pair, an_idle_lane_gives_its_credit_back_and_stops_ticking)
{
	u32 cold;

	GIVE_POOLS(self);
	cold = charged(&self->nodes[1]);
	round_trips(self->a, NP_WRITE, 8 * MiB);
	EXPECT_GT(charged(&self->nodes[1]), 10 * cold);
	go_idle(self->link);
	EXPECT_EQ(cold, charged(&self->nodes[1]));
	EXPECT_FALSE(np_session_needs_ticks(&self->b->session));
	EXPECT_EQ(2, round_trips(self->a, NP_WRITE, MiB));
}

TEST_F(pair, a_cancelled_write_leaves_no_backlog_at_the_receiver)
{
	struct sim_job *job;

	GIVE_POOLS(self);
	job = SUBMIT(self->a, NP_WRITE, 64 * MiB);
	round_trip(self->a);
	EXPECT_GT(self->b->session.their_backlog, 32 * MiB);
	sim_job_cancel(job);
	sim_link_settle(self->link);
	EXPECT_EQ(0, self->b->session.their_backlog);
}

TEST_F(pair, nor_does_one_that_was_all_but_announced)
{
	const struct np_session *sender = &self->a->session;
	u32 nr_cancelled = 0;

	GIVE_POOLS(self);
	for (int i = 0; i < 8; i++) {
		struct sim_job *job = SUBMIT(self->a, NP_WRITE, 2 * MiB, .max_range = 64);

		while (sender->backlog > 32 * KiB)
			ASSERT_TRUE(sim_link_step(self->link));
		nr_cancelled += sender->backlog && sender->backlog_told;
		sim_job_cancel(job);
		sim_link_settle(self->link);
		EXPECT_EQ(0, self->b->session.their_backlog);
	}
	EXPECT_GT(nr_cancelled, 0);
}

TEST(idle_peers_leave_every_floor_to_new_ones)
{
	enum {
		SMALL_POOL = 1024,
		PEERS = SMALL_POOL / 4 * 3 / NP_FLOOR_PACKETS
	};
	static struct sim_node hub, spokes[PEERS];
	struct sim_link *links[PEERS];

	for (u64 length = KiB; length <= 256 * KiB; length *= 4) {
		sim_seed(length);
		sim_node_init(&hub, SMALL_POOL);
		for (u32 i = 0; i < PEERS; i++) {
			sim_node_init(&spokes[i], 0);
			links[i] = sim_link_new(&spokes[i], &hub, 1, MSS);
			sim_link_start(links[i]);
			SUBMIT(&links[i]->ends[0], NP_WRITE, length);
			sim_link_settle(links[i]);
			ASSERT_EQ(MSS, links[i]->ends[0].session.lanes[NP_TX][0].mss)
			TH_LOG("peer %u found no room", i);
			go_idle(links[i]);
		}
		for (u32 i = 0; i < PEERS; i++) {
			sim_link_free(links[i]);
			sim_node_free(&spokes[i]);
		}
		sim_node_free(&hub);
	}
}

TEST_HARNESS_MAIN
