/* SPDX-License-Identifier: MIT */
/* What one round moves. Both ends derive it, and every byte, from the round's seed. */
#ifndef SOAK_PLAN_H
#define SOAK_PLAN_H

#include <netpath.h>

#include "base/util.h"

#define WINDOW	   (2 * MiB)
#define MAX_PIECES 512

enum kind {
	KIND_WRITE,
	KIND_READ,
	KIND_LENT,
	KIND_CANCELLED,
	NR_KINDS,
};

struct piece {
	u32 from, to, length;
};

struct plan {
	u64 seed;
	enum kind kind;
	bool checksum;
	/* The pieces lie in the first @span bytes of a window, with gaps between them. */
	u32 span;
	u32 bytes;
	u32 count;
	struct piece pieces[MAX_PIECES];
};

u64 next_random(u64 *state);
void plan_make(struct plan *plan, u64 seed);

/* Each returns @plan->span bytes, which last until the next call of any of them. */
const u8 *plan_source(const struct plan *plan);
const u8 *plan_destination_before(const struct plan *plan);
const u8 *plan_destination_after(const struct plan *plan);

#endif
