// SPDX-License-Identifier: MIT
/* Failing, and chance that a seed decides. */
#include <sodium.h>
#include <stdarg.h>
#include <stdio.h>

#include "unit/sim.h"

static unsigned short state[3];
static u64 counter;

void sim_fail(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	fputs("# ", stderr);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	va_end(args);
	abort();
}

void *sim_alloc(size_t size)
{
	void *memory = calloc(1, size ?: 1);

	sim_check(memory, "out of memory");
	return memory;
}

void sim_seed(u64 seed)
{
	/* Neighbouring seeds would otherwise start alike. */
	crypto_generichash((u8 *)state, sizeof(state), (const u8 *)&seed, sizeof(seed), NULL, 0);
}

u64 sim_below(u64 bound)
{
	return (u64)nrand48(state) * bound >> 31;
}

u64 sim_size(u64 max)
{
	u64 bits = 64 - __builtin_clzll(max);

	return 1 + sim_below(min_u64(max, 2ULL << sim_below(bits)));
}

static void count(void *const bytes, const size_t length)
{
	u64 value = htole64(++counter);

	memset(bytes, 0, length);
	memcpy(bytes, &value, min_u64(length, sizeof(value)));
}

void sim_count_instead_of_random(void)
{
	static randombytes_implementation counting = { .buf = count };

	randombytes_set_implementation(&counting);
	counter = 0;
}
