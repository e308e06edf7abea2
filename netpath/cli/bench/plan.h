/* SPDX-License-Identifier: MIT */
/* The workload, which the client chooses and both ends follow. */
#ifndef NP_BENCH_PLAN_H
#define NP_BENCH_PLAN_H

#include "cli/outcome.h"

#define PLAN_MAX_DEPTH 1024
#define PLAN_BYTES     (1 + 6 * sizeof(u64))

struct plan {
	u64 block; /* bytes in a descriptor */
	u64 batch; /* descriptors in a transfer */
	u64 depth; /* transfers in flight */
	u64 region; /* bytes at each end, a whole number of blocks */
	u64 bytes; /* in the timed part, whose last block may be short */
	u64 seed; /* of the data and the shuffles */
	bool read;
	bool scatter;
	bool verify;
};

static inline u64 plan_slots(const struct plan *plan)
{
	return plan->region / plan->block;
}

/* The length of the @index-th block of the timed part; 0 past its end. */
static inline u64 plan_block_length(const struct plan *plan, u64 index)
{
	return min_u64(plan->block, plan->bytes - min_u64(plan->bytes, index * plan->block));
}

static inline u64 plan_transfers(const struct plan *plan)
{
	return DIV_ROUND_UP(DIV_ROUND_UP(plan->bytes, plan->block), plan->batch);
}

/* Choose what the user left at 0, and check the whole. */
int plan_complete(struct plan *plan, struct netpath_error *err);

void plan_encode(const struct plan *plan, u8 body[PLAN_BYTES]);
/* Trusts nothing: a plan that passes is safe to follow. */
int plan_decode(struct plan *plan, struct np_reader body, struct netpath_error *err);

#endif
