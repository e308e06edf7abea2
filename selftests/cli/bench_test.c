// SPDX-License-Identifier: MIT
/* What a run of netpath bench cannot show: its percentiles, shuffles and distrust of a plan. */
#include <kselftest_harness.h>

#include "cli/bench/histogram.h"
#include "cli/bench/layout.h"

TEST(percentiles_are_at_most_one_percent_high)
{
	static const u32 permilles[] = { 1, 500, 900, 990, 999 };
	static struct histogram histogram;

	for (u64 unit = 1; unit <= UINT64_MAX / 1000; unit *= 7) {
		memset(&histogram, 0, sizeof(histogram));
		for (u64 i = 1000; i; i--)
			histogram_add(&histogram, i * unit);
		for (size_t i = 0; i < ARRAY_SIZE(permilles); i++) {
			u64 found = histogram_percentile(&histogram, permilles[i]);
			u64 exact = permilles[i] * unit;

			EXPECT_GE(found, exact);
			EXPECT_LE(found, exact + exact / 100);
		}
		EXPECT_EQ(histogram_percentile(&histogram, 1000), 1000 * unit);
	}
}

TEST(scattered_blocks_are_apart_at_both_ends)
{
	struct plan plan = { .block = 4 * KiB, .batch = 120000, .scatter = true };
	struct layout layout;
	int orderly = 0;

	ASSERT_EQ(plan_complete(&plan, NULL), 0);
	EXPECT_EQ(plan_slots(&plan), 120000);
	EXPECT_EQ(plan_transfers(&plan), 1);
	ASSERT_EQ(layout_init(&layout, &plan, NULL), 0);
	for (u64 step = 1; step < plan_slots(&plan); step++) {
		const u32 *from = layout.source_of_step, *to = layout.destination_of_step;

		ASSERT_EQ(layout.step_of_destination[to[step]], step);
		orderly += from[step] == from[step - 1] + 1 || to[step] == to[step - 1] + 1 ||
			   from[step] == to[step];
	}
	/* Chance gives three. */
	EXPECT_LT(orderly, 50);
	layout_free(&layout);
}

static int send_plan(const struct plan *plan, int extra_bytes)
{
	u8 body[PLAN_BYTES + 1] = {};
	struct plan received;

	plan_encode(plan, body);
	return plan_decode(&received, (struct np_reader){ body, PLAN_BYTES + extra_bytes }, NULL);
}

TEST(the_server_refuses_impossible_plans)
{
	/* block, batch, depth, region, bytes */
	static const struct plan good = { 4, 1, 1, 8, 8 };
	static const struct plan bad[] = {
		{ 0, 1, 1, 8, 8 },
		{ 4, 0, 1, 8, 8 },
		{ 4, 1, 0, 8, 8 },
		{ 4, 1, 1, 0, 8 },
		{ 4, 1, 1, 9, 8 },
		{ 4, 1, 1, 8, 0 },
		{ 4, 1, 1, 8, UINT64_MAX },
		{ 4, 1ULL << 63, 2, 8, 8 },
		{ 1, 1, 1, NETPATH_MAX_DESCS + 1, 8, .scatter = true },
	};

	EXPECT_EQ(send_plan(&good, 0), 0);
	EXPECT_EQ(send_plan(&good, -1), -EPROTO);
	EXPECT_EQ(send_plan(&good, 1), -EPROTO);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		EXPECT_LT(send_plan(&bad[i], 0), 0);
}

TEST_HARNESS_MAIN
