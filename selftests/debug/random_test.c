// SPDX-License-Identifier: MIT
/*
 * Random calls and commands, for NETPATH_SECONDS. NETPATH_SEED repeats the
 * choices of a run, as far as the timing of the kernel's answers allows.
 */
#include "kselftest_harness.h"
#include "machine.h"
#include "random/world.h"

#define DEFAULT_SECONDS 30
/* A slow machine gets this much longer to see everything succeed and fail. */
#define EXTRA_SECONDS 150
/* Keeps a spoiled size from filling the machine, and is low enough to be reached. */
#define LIMIT_MB "32"

static const struct {
	void (*make)(void);
	unsigned int weight;
} moves[] = {
	{ move_rdma_command, 900 }, { move_local_command, 200 }, { move_reap, 400 },
	{ move_query, 100 },	    { move_copy, 30 },		 { move_use_mapping, 30 },
	{ move_create, 20 },	    { move_info, 15 },		 { move_export, 15 },
	{ move_sync, 15 },	    { move_wake, 10 },		 { move_map_channel, 6 },
	{ move_connect, 6 },	    { move_hang_up, 4 },	 { move_unknown_ioctl, 4 },
	{ move_destroy, 4 },	    { move_close_channel, 3 },	 { move_reopen, 1 },
	{ move_ask, 10 },	    { move_import, 4 },		 { move_revoke, 2 },
};

static void make_a_move(void)
{
	u64 total = 0, choice;
	size_t i;

	for (i = 0; i < ARRAY_SIZE(moves); i++)
		total += moves[i].weight;
	choice = roll(total);
	for (i = 0; choice >= moves[i].weight; i++)
		choice -= moves[i].weight;
	moves[i].make();
}

static void play(u64 seconds)
{
	u64 enough = np_now() + seconds * NSEC_PER_SEC;
	u64 too_long = enough + EXTRA_SECONDS * NSEC_PER_SEC;

	devices_open();
	rewriter_start();
	while (np_now() < (tally_missing() ? too_long : enough))
		make_a_move();
	channels_close();
	rewriter_stop();
	mappings_close();
	devices_close();
	tally_print();
}

/* Its handles and endpoints have the same numbers as the tester's first ones. */
struct bystander {
	struct end near, far;
	struct buffer bar;
};

static void bystander_arrive(struct bystander *self)
{
	end_open(&self->near, SIDE_A);
	end_open(&self->far, SIDE_B);
	ends_connect(&self->near, &self->far);
	CHECK_OK(close_endpoint(self->far.channel.ring.fd, self->far.listener));
	foreign_rkey = end_open_window(&self->far);

	pattern_fill(self->near.memory, END_BYTES, 1);
	pattern_fill(self->far.memory, END_BYTES, 2);
	CHECK_OK(buffer_create(self->near.device, DMAPLANE_MEM_BAR, END_BYTES, 0, &self->bar));
	CHECK_OK(copy_range(&self->bar, 0, &self->near.buffer, 0, END_BYTES));
}

static void bystander_leave(struct bystander *self)
{
	CHECK(pattern_matches(self->near.memory, END_BYTES, 1));
	CHECK(pattern_matches(self->far.memory, END_BYTES, 2));
	CHECK_OK(copy_range(&self->near.buffer, 0, &self->bar, 0, END_BYTES));
	CHECK(pattern_matches(self->near.memory, END_BYTES, 1));
	ends_check(&self->near, &self->far);
	end_close(&self->near);
	end_close(&self->far);
}

FIXTURE(random)
{
	char limit[16];
};

FIXTURE_SETUP(random)
{
	CHECK_OK(load("dmaplane_rdma"));
	CHECK_OK(read_file(LIMIT_PARAM, self->limit, sizeof(self->limit)));
	CHECK_OK(write_file(LIMIT_PARAM, LIMIT_MB));
}

FIXTURE_TEARDOWN_PARENT(random)
{
	CHECK_OK(write_file(LIMIT_PARAM, self->limit));
}

TEST_F_TIMEOUT(random, calls_and_commands, 24 * 3600)
{
	const char *seconds = getenv("NETPATH_SECONDS");
	static struct bystander bystander;

	dice_start();
	bystander_arrive(&bystander);
	play(seconds && *seconds ? strtoull(seconds, NULL, 0) : DEFAULT_SECONDS);
	bystander_leave(&bystander);
	check_all_released();
	if (tally_missing())
		FAIL("%s has not both succeeded and failed", tally_missing());
}

int main(int argc, char **argv)
{
	soft_roce_start();
	expect_messages();
	return test_harness_run(argc, argv);
}
