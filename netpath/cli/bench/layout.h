/* SPDX-License-Identifier: MIT */
/*
 * Where blocks lie. A region is a row of slots of one block each, and the timed
 * part makes passes over it. Each step of a pass copies one source slot to one
 * destination slot, the same in every pass.
 */
#ifndef NP_BENCH_LAYOUT_H
#define NP_BENCH_LAYOUT_H

#include "cli/bench/plan.h"

/* Three maps for layout_map(). Without --scatter they are NULL, the identity. */
struct layout {
	u32 *source_of_step;
	u32 *destination_of_step;
	u32 *step_of_destination;
};

/* The same plan gives the same layout at both ends. Free it even if this fails. */
int layout_init(struct layout *layout, const struct plan *plan, struct netpath_error *err);
void layout_free(struct layout *layout);

static inline u64 layout_map(const u32 *map, u64 index)
{
	return map ? map[index] : index;
}

/* The @index-th number of a random-looking sequence: SplitMix64. */
static inline u64 random_at(u64 seed, u64 index)
{
	u64 value = seed + index * 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

#endif
