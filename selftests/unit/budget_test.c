// SPDX-License-Identifier: MIT
/* Sharing a pool with peers that take all they can and give nothing back. */
#include "nic/budget.h"

#include "kselftest_harness.h"

#define PAGES 1024
#define MSS   1448

static struct np_budget budget = { .page_size = 4096, .pages = PAGES };
static struct np_share shares[PAGES];

static struct np_usage usage(void)
{
	return budget.usage;
}

static bool take(struct np_share *share, u32 lanes)
{
	struct np_offer offer = np_share_offer(share, lanes);

	return np_share_accept(share, &offer, offer.most);
}

static void hoard(struct np_share *share)
{
	take(share, 1);
	share->held = share->charged;
}

TEST(every_lane_that_joins_can_be_granted_a_chunk)
{
	u32 joined = 0;

	for (; np_share_join(&shares[joined], &budget, MSS); joined++) {
		ASSERT_GT(np_share_offer(&shares[joined], 1).most, 2 * MSS);
		hoard(&shares[joined]);
		ASSERT_LE(usage().charged, PAGES);
	}
	EXPECT_GE(joined, PAGES / 8 / NP_FLOOR_PACKETS);

	while (joined)
		np_share_leave(&shares[--joined]);
	EXPECT_EQ(0, usage().charged + usage().excess + budget.floors);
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
		struct np_offer offer = np_share_offer(shares, 1);

		ASSERT_TRUE(np_share_accept(shares, &offer, credit));
		ASSERT_GE(usage().charged, 3 * (DIV_ROUND_UP(credit, jumbo) + 1));
	}
}

TEST(a_lone_peer_takes_most_and_one_of_two_half)
{
	const u32 lanes = 4;

	for (u32 i = 0; i < lanes; i++)
		ASSERT_TRUE(np_share_join(&shares[i], &budget, MSS));
	for (u32 round = 0; round < 40; round++)
		take(&shares[round % lanes], lanes);
	EXPECT_GT(usage().charged, PAGES * 3 / 4);

	ASSERT_TRUE(np_share_join(&shares[lanes], &budget, MSS));
	for (u32 round = 0; round < 40; round++)
		take(&shares[round % lanes], lanes);
	EXPECT_LT(usage().charged, PAGES / 2);
}

TEST(standing_credit_of_several_peers_keeps_to_a_third)
{
	for (u32 i = 0; i < 8; i++)
		ASSERT_TRUE(np_share_join(&shares[i], &budget, MSS));
	for (u32 round = 0; round < 40; round++) {
		struct np_offer offer = np_share_offer(&shares[round % 8], 1);

		ASSERT_TRUE(np_share_accept(&shares[round % 8], &offer, offer.standing));
		ASSERT_LE(usage().excess, PAGES / 3);
	}
	EXPECT_GT(usage().excess, PAGES / 5);
}

TEST(an_offer_lapses_when_another_worker_takes_pages)
{
	struct np_offer offer;

	ASSERT_TRUE(np_share_join(&shares[0], &budget, MSS));
	ASSERT_TRUE(np_share_join(&shares[1], &budget, MSS));
	offer = np_share_offer(&shares[0], 1);
	ASSERT_TRUE(take(&shares[1], 1));
	EXPECT_FALSE(np_share_accept(&shares[0], &offer, offer.most));
	EXPECT_EQ(shares[1].charged, usage().charged);
}

TEST_HARNESS_MAIN
