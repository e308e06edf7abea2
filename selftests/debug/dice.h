/* SPDX-License-Identifier: MIT */
/* Random choices. Each thread has a sequence of its own, fixed by its seed. */
#ifndef DEBUG_DICE_H
#define DEBUG_DICE_H

#include "base/util.h"

#define PICK(array) ((array)[roll(ARRAY_SIZE(array))])

void dice_seed(u64 seed);
/* Seed from NETPATH_SEED, or else from the clock, and print how to do it again. */
void dice_start(void);

/* Below @bound, which is not zero. */
u64 roll(u64 bound);
/* Up to @max, with every magnitude as likely as any other. */
u64 roll_size(u64 max);
bool one_in(u64 chances);

/* Spoil one word of a structure whose size is a multiple of 8. */
void mutate(void *object, size_t size);
/* The same, but seldom enough that most calls get past the first checks. */
void maybe_mutate(void *object, size_t size);

#endif
