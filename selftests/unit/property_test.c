// SPDX-License-Identifier: MIT
/*
 * Several peers of one hub, driven at random. The simulation checks the credit
 * and each transfer as it goes; this file adds that nobody hangs or starves.
 *
 * NETPATH_SEED=N runs that seed alone; NETPATH_SEEDS=COUNT runs more from there.
 */
#include <sys/wait.h>

#include "unit/sim_job.h"

#include "kselftest_harness.h"

#define DEFAULT_SEEDS 12
#define MAX_PEERS     12
#define MAX_JOBS      400
#define ROUNDS	      40
#define ROUND_STEPS   1500
#define TICK_MS	      100
/* More than the longest patience with a silent lane. */
#define QUIET_TICKS 300

enum action {
	PULL,
	DELIVER,
	TICK,
	LANE, /* and one more for each further step of a lane */
	NR_ACTIONS = LANE + SIM_LANE_STEPS,
};

struct climate {
	u32 max_peers;
	u32 max_pages; /* in a pool; 0 for none */
	u64 max_length;
	u32 lent_odds;
	u32 hoarder_odds;
	u32 trouble_odds; /* of a cancel, revocation or refusal; 0 for never */
	bool disconnects;
	bool outages; /* lanes and control connections are lost, and time passes */
};

struct world {
	const struct climate *climate;
	struct sim_node hub;
	struct sim_node spokes[MAX_PEERS];
	struct sim_link *links[MAX_PEERS];
	bool cut[MAX_PEERS];
	u32 nr_links;
	struct sim_job *jobs[MAX_JOBS];
	u32 nr_jobs;
};

static u32 pick_pages(const struct climate *climate)
{
	return climate->max_pages ? 31 + sim_size(climate->max_pages) : 0;
}

static void build(struct world *world)
{
	static const u32 sizes[] = { 536, 1448, 1448, 4096, 8948 };
	const struct climate *climate = world->climate;

	sim_node_init(&world->hub, pick_pages(climate));
	world->nr_links = 2 + sim_below(climate->max_peers - 1);
	for (u32 i = 0; i < world->nr_links; i++) {
		struct sim_node *nodes[2] = { &world->spokes[i], &world->hub };
		bool hub_connects = sim_one_in(3);
		struct sim_link *link;

		sim_node_init(nodes[0], sim_one_in(2) ? pick_pages(climate) : 0);
		link = sim_link_new(nodes[hub_connects], nodes[!hub_connects], sim_size(4),
				    sizes[sim_below(ARRAY_SIZE(sizes))]);
		link->noisy = climate->trouble_odds && sim_one_in(3);
		link->ends[!hub_connects].hoards = i && sim_one_in(climate->hoarder_odds);
		world->links[i] = link;
		if (!climate->outages)
			continue;
		sim_link_make_resumable(link);
		link->ends[0].session.timeout_ms = link->ends[1].session.timeout_ms = UINT32_MAX;
	}
}

static bool trouble(const struct world *world)
{
	return world->climate->trouble_odds && sim_one_in(world->climate->trouble_odds);
}

static void submit(struct world *world, struct sim_end *end)
{
	static const int refusals[] = { -ENOKEY, -EACCES, -ERANGE };
	const struct climate *climate = world->climate;
	struct sim_job_spec spec = { .kind = sim_one_in(3) ? NP_READ : NP_WRITE };

	if (end->session.over || world->nr_jobs == MAX_JOBS)
		return;
	if (sim_one_in(8))
		spec.kind = NP_NOTIFY;
	else if (!sim_one_in(16))
		spec.length = sim_size(sim_one_in(12) ? climate->max_length : 128 * KiB);
	if (spec.kind == NP_NOTIFY || sim_one_in(2))
		spec.notification_length = 3 + sim_size(NETPATH_MAX_NOTIFICATION - 3);
	if (sim_one_in(2))
		spec.max_range = spec.length / 256 + sim_size(64 * KiB);
	spec.may_inline = sim_one_in(2);
	spec.lent = spec.kind == NP_WRITE && sim_one_in(climate->lent_odds);
	spec.checksummed = sim_one_in(4) && (!spec.lent || (spec.length && trouble(world)));
	if (spec.length && !spec.lent && trouble(world) && sim_one_in(2))
		spec.refusal = refusals[sim_below(ARRAY_SIZE(refusals))];
	world->jobs[world->nr_jobs++] = sim_submit(end, spec);
}

static void disturb(struct world *world)
{
	struct sim_job *job;

	if (!world->nr_jobs)
		return;
	/* Mostly a recent one, which is still under way. */
	job = world->jobs[world->nr_jobs - sim_size(world->nr_jobs)];
	if (sim_one_in(2))
		sim_job_cancel(job);
	else if (sim_one_in(4))
		sim_job_expire(job);
	else
		sim_job_revoke(job);
}

static void disconnect(struct world *world)
{
	u32 index = sim_below(world->nr_links);
	struct sim_end *end = &world->links[index]->ends[sim_below(2)];

	world->cut[index] = true;
	if (sim_one_in(2))
		np_session_close(&end->session);
	else
		sim_kill(end);
}

static void cause_outage(struct sim_end *end)
{
	struct sim_lane *lane = &end->lanes[sim_below(2)][sim_below(end->link->nr_lanes)];

	if (end->session.over || end->peer->session.over || !end->session.nr_lanes ||
	    !end->peer->session.nr_lanes)
		return;
	if (sim_one_in(3))
		sim_link_resume(end->link);
	else if (sim_one_in(3))
		sim_lane_silence(lane);
	else
		sim_lane_break(lane);
}

/* No deadline runs, but some lanes seem to have been idle for long, and give back credit. */
static void tick(struct sim_end *end)
{
	if (end->link->resumable)
		sim_link_tick(end->link, sim_below(TICK_MS));
	else
		np_session_tick(&end->session, 0);
	if (sim_one_in(8))
		end->session.lanes[NP_TX][sim_below(end->link->nr_lanes)].idle_ms = UINT32_MAX;
}

static void act(struct sim_end *end, enum action action)
{
	struct sim_lane *lane = &end->lanes[sim_below(2)][sim_below(end->link->nr_lanes)];

	if (action == PULL)
		sim_pull(end, NP_MAX_MESSAGE - 1 + sim_size(40 * KiB));
	else if (action == DELIVER)
		sim_deliver(end, sim_size(64 * KiB));
	else if (action == TICK)
		tick(end);
	else
		for (u64 burst = sim_size(256); burst && sim_lane_step(lane, action - LANE);)
			burst--;
}

/* For a whole round some actions are rare, so that the others get far ahead of them. */
static void play_round(struct world *world)
{
	u64 rare = sim_below(1 << NR_ACTIONS);

	rare &= sim_below(1 << NR_ACTIONS);
	if (sim_one_in(2))
		sim_link_start(world->links[sim_below(world->nr_links)]);
	if (world->climate->disconnects && sim_one_in(ROUNDS / 4))
		disconnect(world);
	for (int i = 0; i < ROUND_STEPS; i++) {
		struct sim_end *end = &world->links[sim_below(world->nr_links)]->ends[sim_below(2)];
		enum action action = sim_below(NR_ACTIONS);

		if (sim_one_in(ROUNDS * ROUND_STEPS / MAX_JOBS)) {
			submit(world, end);
			if (trouble(world))
				disturb(world);
		}
		if (world->climate->outages && sim_one_in(300))
			cause_outage(end);
		if (sim_one_in(64) && trouble(world))
			disturb(world);
		if (!(rare >> action & 1) || sim_one_in(64))
			act(end, action);
	}
}

static u32 nr_unfinished(const struct sim_link *link)
{
	return link->ends[0].nr_unfinished + link->ends[1].nr_unfinished;
}

/* Only a pool may need a tick, to hand on what another lane gave back; and an outage. */
static void settle(struct world *world)
{
	const struct climate *climate = world->climate;

	for (int quiet = 0; quiet < (climate->outages ? QUIET_TICKS : 2);) {
		bool moved = false;

		for (u32 i = 0; i < world->nr_links; i++) {
			struct sim_link *link = world->links[i];
			u32 before = nr_unfinished(link) + link->ends[0].nr_failovers;

			if (climate->outages)
				sim_link_tick(link, TICK_MS);
			else if (quiet && climate->max_pages)
				sim_link_tick(link, 0);
			moved |= sim_link_settle(link) && !climate->outages;
			moved |= before != nr_unfinished(link) + link->ends[0].nr_failovers;
		}
		quiet = moved ? 0 : quiet + 1;
	}
}

static void check_finished(const struct world *world, const char *otherwise)
{
	for (u32 i = 0; i < world->nr_links; i++) {
		const struct sim_end *ends = world->links[i]->ends;

		for (const struct sim_end *end = ends; end < ends + 2; end++) {
			const struct np_session *session = &end->session;

			sim_check(session->over == world->cut[i] && session->error.code != -EPROTO,
				  "link %u ended wrongly: '%s'", i, session->error.message);
			if (!ends[0].hoards && !ends[1].hoards)
				sim_check(!end->nr_unfinished && !np_session_is_busy(session),
					  "link %u %s, with %u transfers left", i, otherwise,
					  end->nr_unfinished);
		}
	}
}

static void run_seed(const struct climate *climate, u64 seed)
{
	struct world world = { .climate = climate };

	sim_seed(seed);
	build(&world);
	for (int round = 0; round < ROUNDS; round++)
		play_round(&world);

	/* Those who have not started yet find the hoarders with all that they can get. */
	settle(&world);
	for (u32 i = 0; i < world.nr_links; i++)
		sim_link_start(world.links[i]);
	settle(&world);
	check_finished(&world, "is stuck or starved");

	for (u32 i = 0; i < world.nr_links; i++)
		world.links[i]->ends[0].hoards = world.links[i]->ends[1].hoards = false;
	settle(&world);
	check_finished(&world, "is deadlocked");

	for (u32 i = 0; i < world.nr_links; i++) {
		sim_link_free(world.links[i]);
		sim_node_free(&world.spokes[i]);
	}
	sim_node_free(&world.hub);
}

/* In a process of its own, so that a crash or a sanitizer's leak has a seed too. */
static bool seed_passes(const struct climate *climate, u64 seed)
{
	int status = -1;
	pid_t child;

	fflush(NULL);
	child = fork();
	if (!child) {
		alarm(20);
		run_seed(climate, seed);
		exit(0);
	}
	return child > 0 && waitpid(child, &status, 0) == child && !status;
}

FIXTURE(sessions){};

FIXTURE_VARIANT(sessions)
{
	struct climate climate;
};

FIXTURE_VARIANT_ADD(sessions, without_credit){
	{ .max_peers = 3,
	  .max_length = 4 * MiB,
	  .lent_odds = 4,
	  .hoarder_odds = 4,
	  .trouble_odds = 4 },
};

FIXTURE_VARIANT_ADD(sessions, sharing_a_pool){
	{ .max_peers = 6,
	  .max_pages = 4096,
	  .max_length = 2 * MiB,
	  .lent_odds = 4,
	  .hoarder_odds = 4,
	  .trouble_odds = 4 },
};

FIXTURE_VARIANT_ADD(sessions, among_hoarders){
	{ .max_peers = MAX_PEERS,
	  .max_pages = 512,
	  .max_length = 512 * KiB,
	  .lent_odds = 1,
	  .hoarder_odds = 2 },
};

FIXTURE_VARIANT_ADD(sessions, disconnecting){
	{ .max_peers = 8,
	  .max_pages = 1024,
	  .max_length = 2 * MiB,
	  .lent_odds = 4,
	  .hoarder_odds = 4,
	  .trouble_odds = 8,
	  .disconnects = true },
};

FIXTURE_VARIANT_ADD(sessions, losing_connections){
	{ .max_peers = 3,
	  .max_pages = 1024,
	  .max_length = 4 * MiB,
	  .lent_odds = 3,
	  .hoarder_odds = 8,
	  .trouble_odds = 8,
	  .outages = true },
};

FIXTURE_VARIANT_ADD(sessions, losing_connections_and_peers){
	{ .max_peers = 4,
	  .max_length = 2 * MiB,
	  .lent_odds = 3,
	  .hoarder_odds = 8,
	  .trouble_odds = 4,
	  .disconnects = true,
	  .outages = true },
};

FIXTURE_SETUP(sessions)
{
}

FIXTURE_TEARDOWN(sessions)
{
}

static u64 setting(const char *name, u64 otherwise)
{
	const char *text = getenv(name);

	return text ? strtoull(text, NULL, 0) : otherwise;
}

TEST_F(sessions, keep_their_guarantees)
{
	u64 count = setting("NETPATH_SEEDS", getenv("NETPATH_SEED") ? 1 : DEFAULT_SEEDS);
	u64 first = setting("NETPATH_SEED", 1);

	ASSERT_GT(count, 0);
	for (u64 seed = first; seed - first < count; seed++) {
		ASSERT_TRUE(seed_passes(&variant->climate, seed))
		TH_LOG("repeat this with NETPATH_SEED=%llu", seed);
	}
}

/* With these seeds the smallest pool needs every spare packet of its lanes. */
TEST(tiny_pools_are_not_overdrawn)
{
	const struct climate *climate = &_sessions_among_hoarders_variant.climate;

	EXPECT_TRUE(seed_passes(climate, 73));
	EXPECT_TRUE(seed_passes(climate, 108));
	EXPECT_TRUE(seed_passes(climate, 146));
}

TEST_HARNESS_MAIN
