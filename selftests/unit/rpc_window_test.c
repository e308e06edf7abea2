// SPDX-License-Identifier: MIT
/* The window of a store's or a standby's connection, on links that are only arithmetic. */
#include "rpc/window.h"

#include "kselftest_harness.h"

#define FLOOR (12 * MiB)
#define GBIT  125000000ULL /* bytes in a second */

/* Each round trip delivers what the window or the link allows. Returns the last one's bytes. */
static u64 run_link(struct np_window *window, u64 rate, u64 round_trip, u32 rounds)
{
	u64 now = NSEC_PER_SEC, bytes = 0;

	while (rounds--) {
		bytes = min_u64(np_window_bytes(window, round_trip),
				rate / 1000 * round_trip / 1000000);
		np_window_deliver(window, bytes, round_trip, now += round_trip);
	}
	return bytes;
}

TEST(a_link_of_10_gbit_is_full_from_the_first_round_trip)
{
	struct np_window window = { FLOOR };

	EXPECT_EQ(25000000, run_link(&window, 10 * GBIT, 20 * NSEC_PER_MSEC, 1));
}

TEST(a_link_of_100_gbit_is_full_after_a_few)
{
	struct np_window window = { FLOOR };

	EXPECT_EQ(250000000, run_link(&window, 100 * GBIT, 20 * NSEC_PER_MSEC, 5));
}

TEST(a_slow_link_does_not_grow_it)
{
	struct np_window window = { FLOOR };
	u64 first = np_window_bytes(&window, 20 * NSEC_PER_MSEC);

	run_link(&window, GBIT, 20 * NSEC_PER_MSEC, 100);
	EXPECT_EQ(first, np_window_bytes(&window, 20 * NSEC_PER_MSEC));
}

TEST(bursts_on_loopback_leave_it_near_its_floor)
{
	struct np_window window = { FLOOR };
	const u64 round_trip = 50000;

	/* 4 GB/s, seen as 32 MiB in 160 us and then nothing. */
	for (u64 burst = 1; burst < 100; burst++)
		for (u64 i = 0; i < 16; i++)
			np_window_deliver(&window, 2 * MiB, round_trip,
					  burst * 8 * NSEC_PER_MSEC + i * 10000);
	EXPECT_LT(np_window_bytes(&window, round_trip), FLOOR + MiB);
}

TEST(it_has_a_limit_however_long_the_link_and_starts_over_when_reset)
{
	struct np_window window = { FLOOR };

	EXPECT_EQ(NP_WINDOW_MAX, run_link(&window, 400 * GBIT, 10 * NSEC_PER_SEC, 10));
	np_window_reset(&window);
	EXPECT_EQ(FLOOR, np_window_bytes(&window, 0));
}

TEST_HARNESS_MAIN
