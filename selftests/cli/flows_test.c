// SPDX-License-Identifier: MIT
/* How netpath stat joins what its sources say of a socket, and derives rates. */
#include <kselftest_harness.h>

#include "cli/stat/sources.h"

static struct flow *add(struct snapshot *snapshot, enum source source, u64 cookie, u32 pid,
			enum flow_figure figure, u64 value)
{
	struct flow *flow = snapshot_add_flow(snapshot, source, cookie);

	if (!flow)
		abort();
	flow->pid = pid;
	flow->figures[figure] = value;
	return flow;
}

TEST(a_socket_in_several_processes_belongs_to_the_one_with_the_lane)
{
	struct snapshot snapshot = {};

	add(&snapshot, SOURCE_SOCKETS, 7, 10, KERNEL_HELD, 5);
	add(&snapshot, SOURCE_SOCKETS, 7, 20, KERNEL_HELD, 5);
	add(&snapshot, SOURCE_SOCKETS, 7, 20, KERNEL_HELD, 5);
	add(&snapshot, SOURCE_SOCKETS, 7, 30, KERNEL_HELD, 5);
	add(&snapshot, SOURCE_PROCESSES, 7, 20, LIBRARY_BYTES, 100)->place =
		(struct place){ 1, 2, 1, "nk0" };
	add(&snapshot, SOURCE_GUARDS, 7, 0, KERNEL_RECEIVED, 101)->place =
		(struct place){ 9, 4, 3 };
	join_flows(&snapshot);

	ASSERT_EQ(snapshot.nr_flows, 1);
	EXPECT_EQ(snapshot.flows->pid, 20);
	EXPECT_EQ(snapshot.flows->figures[KERNEL_HELD], 5);
	EXPECT_EQ(snapshot.flows->figures[LIBRARY_BYTES], 100);
	EXPECT_EQ(snapshot.flows->figures[KERNEL_RECEIVED], 101);
	EXPECT_EQ(snapshot.flows->figures[KERNEL_HANDED], UNKNOWN);
	/* The guard's NIC, and not under the name of the leased device. */
	EXPECT_EQ(snapshot.flows->place.queue, 3);
	EXPECT_STREQ(snapshot.flows->place.interface, "");
	snapshot_free(&snapshot);
}

TEST(of_several_tracers_the_oldest_counts)
{
	static const u64 handed[] = { 30, 90, 60 };
	struct snapshot snapshot = {};

	for (size_t i = 0; i < ARRAY_SIZE(handed); i++)
		add(&snapshot, SOURCE_TRACERS, 7, 0, KERNEL_HANDED, handed[i])->held_for[4] =
			handed[i];
	add(&snapshot, SOURCE_SOCKETS, 7, 10, KERNEL_HELD, 0);
	join_flows(&snapshot);

	ASSERT_EQ(snapshot.nr_flows, 1);
	EXPECT_EQ(snapshot.flows->pid, 10);
	EXPECT_EQ(snapshot.flows->figures[KERNEL_HANDED], 90);
	EXPECT_EQ(snapshot.flows->held_for[4], 90);
	snapshot_free(&snapshot);
}

TEST(a_tracer_that_was_closed_loses_to_one_that_went_on)
{
	for (u64 first = 0; first < 2; first++) {
		struct snapshot snapshot = {};

		for (u64 i = 0; i < 2; i++) {
			struct flow *flow = add(&snapshot, SOURCE_TRACERS, 7, 0, KERNEL_HANDED, 90);

			flow->figures[KERNEL_RETURNED] = i == first ? 90 : 50;
			flow->held_us = i == first ? 900 : 500;
		}
		join_flows(&snapshot);

		ASSERT_EQ(snapshot.nr_flows, 1);
		EXPECT_EQ(snapshot.flows->figures[KERNEL_RETURNED], 90);
		EXPECT_EQ(snapshot.flows->held_us, 900);
		snapshot_free(&snapshot);
	}
}

TEST(shared_statistics_cannot_take_over_the_socket_of_another_process)
{
	struct snapshot snapshot = {};

	add(&snapshot, SOURCE_PROCESSES, 7, 10, LIBRARY_HELD, 0);
	add(&snapshot, SOURCE_SOCKETS, 7, 20, KERNEL_HELD, 5);
	add(&snapshot, SOURCE_TRACERS, 7, 0, KERNEL_HANDED, 8);
	join_flows(&snapshot);

	ASSERT_EQ(snapshot.nr_flows, 2);
	EXPECT_EQ(snapshot.flows[0].sources, 1U << SOURCE_PROCESSES);
	EXPECT_EQ(snapshot.flows[1].pid, 20);
	EXPECT_EQ(snapshot.flows[1].figures[KERNEL_HELD], 5);
	EXPECT_EQ(snapshot.flows[1].figures[KERNEL_HANDED], 8);
	snapshot_free(&snapshot);
}

TEST(a_rate_needs_the_same_meter_at_both_times)
{
	struct snapshot before = { .taken_at = NSEC_PER_SEC };
	struct snapshot after = { .taken_at = 3 * NSEC_PER_SEC };

	add(&before, SOURCE_PROCESSES, 1, 10, LIBRARY_BYTES, 1000);
	add(&after, SOURCE_PROCESSES, 1, 10, LIBRARY_BYTES, 1000 + (80ULL << 30));
	add(&before, SOURCE_SOCKETS, 2, 10, KERNEL_TCP_BYTES, 10);
	add(&after, SOURCE_SOCKETS, 2, 10, KERNEL_TCP_BYTES, 30);
	add(&before, SOURCE_SOCKETS, 3, 10, KERNEL_TCP_BYTES, 10);
	add(&after, SOURCE_PROCESSES, 3, 10, LIBRARY_BYTES, 30);
	add(&after, SOURCE_PROCESSES, 4, 10, LIBRARY_BYTES, 30);
	snapshot_set_rates(&after, &before);

	EXPECT_EQ(after.flows[0].rate, 40ULL << 30);
	EXPECT_EQ(after.flows[1].rate, 10);
	EXPECT_EQ(after.flows[2].rate, UNKNOWN);
	EXPECT_EQ(after.flows[3].rate, UNKNOWN);
	snapshot_free(&before);
	snapshot_free(&after);
}

TEST_HARNESS_MAIN
