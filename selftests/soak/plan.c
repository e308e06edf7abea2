// SPDX-License-Identifier: MIT
#include "plan.h"

#define WINDOW_BITS 21
#define PIECE_BITS  9

static u64 source[WINDOW / sizeof(u64)], destination[WINDOW / sizeof(u64)];

/* SplitMix64, which takes any seed. */
u64 next_random(u64 *state)
{
	u64 value = *state += 0x9e3779b97f4a7c15ULL;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9ULL;
	value = (value ^ value >> 27) * 0x94d049bb133111ebULL;
	return value ^ value >> 31;
}

/* From 1 to 2^@high, in which each bound from 2^@low on is as likely as any other. */
static u32 any_magnitude(u64 *state, u32 low, u32 high)
{
	u32 bits = low + next_random(state) % (high - low + 1);

	return 1 + next_random(state) % (1U << bits);
}

void plan_make(struct plan *plan, u64 seed)
{
	u64 state = seed;
	u32 cell, turn;

	plan->seed = seed;
	plan->kind = next_random(&state) % NR_KINDS;
	plan->checksum = plan->kind != KIND_LENT && next_random(&state) % 4 == 0;
	plan->span = any_magnitude(&state, 10, WINDOW_BITS);
	plan->count = min_u64(any_magnitude(&state, 0, PIECE_BITS), plan->span);
	plan->bytes = 0;
	cell = plan->span / plan->count;
	turn = next_random(&state) % plan->count;

	for (u32 i = 0; i < plan->count; i++) {
		struct piece *piece = &plan->pieces[i];
		u32 slack = next_random(&state) % (cell / 2 + 1);

		piece->length = cell - slack;
		piece->from = i * cell + next_random(&state) % (slack + 1);
		piece->to = (plan->count - i + turn) % plan->count * cell +
			    next_random(&state) % (slack + 1);
		plan->bytes += piece->length;
	}
}

static u8 *generate(u64 *words, u32 length, u64 state)
{
	for (size_t i = 0; i < DIV_ROUND_UP(length, sizeof(*words)); i++)
		words[i] = next_random(&state);
	return (u8 *)words;
}

const u8 *plan_source(const struct plan *plan)
{
	return generate(source, plan->span, plan->seed + 1);
}

const u8 *plan_destination_before(const struct plan *plan)
{
	return generate(destination, plan->span, plan->seed + 2);
}

const u8 *plan_destination_after(const struct plan *plan)
{
	const u8 *from = plan_source(plan);
	u8 *to = generate(destination, plan->span, plan->seed + 2);

	for (const struct piece *piece = plan->pieces; piece < plan->pieces + plan->count; piece++)
		memcpy(to + piece->to, from + piece->from, piece->length);
	return to;
}
