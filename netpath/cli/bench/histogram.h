/* SPDX-License-Identifier: MIT */
/* Percentiles of any number of samples, in fixed memory, to within 1%. */
#ifndef NP_BENCH_HISTOGRAM_H
#define NP_BENCH_HISTOGRAM_H

#include "base/util.h"

/* Each power of two is cut into this many buckets. */
#define HISTOGRAM_BITS	7
#define HISTOGRAM_STEPS (1U << HISTOGRAM_BITS)

/* Starts out zeroed. */
struct histogram {
	u64 count;
	u64 max;
	u64 buckets[(64 - HISTOGRAM_BITS + 1) * HISTOGRAM_STEPS];
};

void histogram_add(struct histogram *histogram, u64 sample);

/* A value that @permille thousandths of the samples do not exceed; for 1000, the largest. */
u64 histogram_percentile(const struct histogram *histogram, u32 permille);

#endif
