/* SPDX-License-Identifier: MIT */
/*
 * Copies of the pieces used last, in host memory. A piece is known by its place and
 * its checksum, so the copy of one that is gone is never asked for, and ages out.
 * Any thread may call these.
 */
#ifndef NP_DRAM_H
#define NP_DRAM_H

#include "base/list.h"
#include "store/index.h"

struct np_dram {
	u64 capacity;
	pthread_mutex_t lock; /* guards the rest, and the users of each copy */
	void *tree;
	struct list_head copies; /* least recently used first */
	u64 bytes;
};

void np_dram_init(struct np_dram *dram, u64 capacity);
void np_dram_free(struct np_dram *dram);
u64 np_dram_bytes(struct np_dram *dram);

void np_dram_keep(struct np_dram *dram, const struct np_stored_piece *piece, const void *from,
		  u64 length);
bool np_dram_fetch(struct np_dram *dram, const struct np_stored_piece *piece, void *to, u64 length);

#endif
