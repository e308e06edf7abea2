/* SPDX-License-Identifier: MIT */
/*
 * How many bytes of bounce buffers a connection may keep busy: what its link holds, and a
 * floor for the work at its ends. It starts with a guess at the link's rate, and doubles in
 * each round trip for as long as it is the window that limits the rate.
 */
#ifndef NP_RPC_WINDOW_H
#define NP_RPC_WINDOW_H

#include "base/util.h"

/* 100 Gbit/s at a round trip of 20 ms. */
#define NP_WINDOW_MAX (256 * MiB)
/* A window that has not been used for so long is given back. */
#define NP_WINDOW_IDLE_MS 2000

/* Starts out zeroed, but for @floor. */
struct np_window {
	u64 floor;
	u64 in_round_trip; /* the most that has been delivered in one */
	u64 sample_start;
	u64 sample_bytes;
};

/* Times are in ns. */
u64 np_window_bytes(const struct np_window *window, u64 round_trip);
void np_window_deliver(struct np_window *window, u64 bytes, u64 round_trip, u64 now);

static inline void np_window_reset(struct np_window *window)
{
	*window = (struct np_window){ window->floor };
}

#endif
