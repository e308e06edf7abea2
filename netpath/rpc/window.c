// SPDX-License-Identifier: MIT
#include "rpc/window.h"

/* 10 Gbit/s, in bytes for each microsecond. */
#define FIRST_RATE 1250
/* Deliveries are seen in bursts, which a shorter sample would take for the rate. */
#define MIN_SAMPLE_NS (10 * NSEC_PER_MSEC)

u64 np_window_bytes(const struct np_window *window, u64 round_trip)
{
	u64 link = max_u64(round_trip / 1000 * FIRST_RATE, 2 * window->in_round_trip);

	return min_u64(window->floor + link, NP_WINDOW_MAX);
}

void np_window_deliver(struct np_window *window, u64 bytes, u64 round_trip, u64 now)
{
	u64 elapsed = now - window->sample_start;

	window->sample_bytes += bytes;
	if (elapsed < max_u64(round_trip, MIN_SAMPLE_NS))
		return;
	window->in_round_trip =
		max_u64(window->in_round_trip,
			window->sample_bytes * (round_trip / 1000) / (elapsed / 1000));
	window->sample_start = now;
	window->sample_bytes = 0;
}
