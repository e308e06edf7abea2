/* SPDX-License-Identifier: MIT */
/* The numbers that flows, queues and contexts have, and their names in JSON and Prometheus. */
#ifndef NP_STAT_FIGURES_H
#define NP_STAT_FIGURES_H

#include "base/util.h"

#define UNKNOWN (~0ULL)

enum flow_figure {
	/* What the application's library says. */
	LIBRARY_BYTES,
	LIBRARY_DEVMEM_BYTES,
	LIBRARY_BOUNCED_BYTES,
	LIBRARY_CREDIT,
	LIBRARY_STALLS,
	LIBRARY_FRAGMENTS,
	LIBRARY_HELD,
	LIBRARY_UNSTEERS,

	/* What the kernel says. */
	KERNEL_TCP_BYTES,
	KERNEL_HELD,
	KERNEL_HANDED,
	KERNEL_RETURNED,
	KERNEL_GRANTED,
	KERNEL_RECEIVED,
	KERNEL_QUEUE_BYTES,
	KERNEL_STRAY_BYTES,
	KERNEL_EXCESS_BYTES,
	KERNEL_EXCESS_PACKETS,
	KERNEL_POOL_DROPS,
	NR_FLOW_FIGURES
};

#define FIRST_KERNEL_FIGURE KERNEL_TCP_BYTES

enum queue_figure {
	QUEUE_POOL_DROPS,
	QUEUE_STRANGER_PACKETS,
	QUEUE_STRANGER_BYTES,
	NR_QUEUE_FIGURES
};

enum context_figure {
	CONTEXT_FAILOVERS,
	CONTEXT_RESENT_BYTES,
	CONTEXT_RESUMPTIONS,
	CONTEXT_LANES_DOWN,
	NR_CONTEXT_FIGURES
};

struct figure {
	const char *name; /* a released interface */
	bool counter; /* it never goes down */
	const char *help;
};

extern const struct figure flow_figures[NR_FLOW_FIGURES], queue_figures[NR_QUEUE_FIGURES];
extern const struct figure context_figures[NR_CONTEXT_FIGURES];

/* The time in seconds that holds in @bucket of the histogram stay under; the last has none. */
static inline double hold_bucket_seconds(u32 bucket)
{
	return (double)(1ULL << bucket) / 1e6;
}

#endif
