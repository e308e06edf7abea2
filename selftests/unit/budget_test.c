// SPDX-License-Identifier: MIT
/* Sharing a pool with peers that take all they can and give nothing back. */
#include "nic/budget.h"

#include "kselftest_harness.h"

#define PAGES 1024
#define MSS   1448

static struct np_budget budget = { .page_size = 4096, .pages = PAGES };
static struct np_share shares[PAGES];

static void hoard(struct np_share *share)
{
	np_share_charge(share, np_share_affords(share, 1));
	share->held = share->charged;
}

TEST(every_lane_that_joins_can_be_granted_a_chunk)
{
	u32 joined = 0;

	for (; np_share_join(&shares[joined], &budget, MSS); joined++) {
		ASSERT_GT(np_share_affords(&shares[joined], 1), 2 * MSS);
		hoard(&shares[joined]);
		ASSERT_LE(budget.charged, PAGES);
	}
	EXPECT_GE(joined, PAGES / 8 / NP_FLOOR_PACKETS);

	while (joined)
		np_share_leave(&shares[--joined]);
	EXPECT_EQ(0, budget.charged + budget.excess + budget.floors);
}

TEST(floors_take_at_most_three_quarters)
{
	u32 joined = 0;

	while (np_share_join(&shares[joined], &budget, MSS))
		joined++;
	EXPECT_EQ(PAGES / 4 * 3 / NP_FLOOR_PACKETS, joined);
}

TEST(credit_reserves_whole_pages_for_every_packet)
{
	const u32 jumbo = 8948;

	ASSERT_TRUE(np_share_join(shares, &budget, jumbo));
	for (u64 credit = 1; credit < MiB; credit += 997) {
		np_share_charge(shares, credit);
		ASSERT_GE(budget.charged, 3 * (DIV_ROUND_UP(credit, jumbo) + 1));
	}
}

TEST_HARNESS_MAIN
