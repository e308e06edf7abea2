// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "dice.h"

#define MUTATE_ONE_IN 10

static __thread u64 state;

void dice_seed(u64 seed)
{
	state = seed;
}

void dice_start(void)
{
	const char *given = getenv("NETPATH_SEED");

	dice_seed(given && *given ? strtoull(given, NULL, 0) : np_now());
	printf("# NETPATH_SEED=%llu\n", state);
	fflush(stdout);
}

/* SplitMix64, for which any seed is a good one. */
u64 roll(u64 bound)
{
	u64 word = state += 0x9e3779b97f4a7c15;

	word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
	word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
	return (word ^ (word >> 31)) % bound;
}

u64 roll_size(u64 max)
{
	int bits = 64 - __builtin_clzll(max | 1);

	return roll(min_u64(max, 2ULL << roll(bits)) + 1);
}

bool one_in(u64 chances)
{
	return !roll(chances);
}

static u64 spoiled(u64 word, int bits)
{
	u64 sign = 1ULL << (bits - 1);
	const u64 edges[] = { 0, 1, 2, 255, 256, 4095, 4096, sign - 1, sign, -4096ULL, -1ULL };

	switch (roll(4)) {
	case 0:
		return word ^ 1ULL << roll(bits);
	case 1:
		return word + roll(9) - 4;
	case 2:
		return PICK(edges);
	default:
		return roll(-1ULL);
	}
}

void mutate(void *object, size_t size)
{
	size_t width = one_in(3) ? sizeof(u64) : sizeof(u32);
	char *place = (char *)object + roll(size / width) * width;
	u64 word = 0;

	memcpy(&word, place, width);
	word = spoiled(word, 8 * width);
	memcpy(place, &word, width);
}

void maybe_mutate(void *object, size_t size)
{
	if (!one_in(MUTATE_ONE_IN))
		return;
	do
		mutate(object, size);
	while (one_in(4));
}
