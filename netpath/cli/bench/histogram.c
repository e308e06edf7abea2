// SPDX-License-Identifier: MIT
#include "cli/bench/histogram.h"

static u64 bucket_of(u64 sample)
{
	u64 shift = 63 - __builtin_clzll(sample | HISTOGRAM_STEPS) - HISTOGRAM_BITS;

	return shift * HISTOGRAM_STEPS + (sample >> shift);
}

static u64 largest_in(u64 bucket)
{
	u64 shift = max_u64(bucket / HISTOGRAM_STEPS, 1) - 1;

	return ((bucket - shift * HISTOGRAM_STEPS + 1) << shift) - 1;
}

void histogram_add(struct histogram *histogram, u64 sample)
{
	histogram->buckets[bucket_of(sample)]++;
	histogram->count++;
	histogram->max = max_u64(histogram->max, sample);
}

u64 histogram_percentile(const struct histogram *histogram, u32 permille)
{
	u64 rank = DIV_ROUND_UP(histogram->count * permille, 1000);
	u64 bucket = 0;

	for (; histogram->buckets[bucket] < rank; bucket++)
		rank -= histogram->buckets[bucket];
	return min_u64(largest_in(bucket), histogram->max);
}
