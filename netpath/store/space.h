/* SPDX-License-Identifier: MIT */
/* The free space among a store's blocks. Under the lock of the tables. */
#ifndef NP_SPACE_H
#define NP_SPACE_H

#include "store/tables.h"

/* Far beyond any capacity, and still a valid offset in a file. */
#define NP_SPACE_END (1ULL << 62)

struct np_hole {
	u64 start;
	u64 end;
};

/* The first hole that ends after @offset. */
bool np_space_next(struct np_tables *tables, u64 offset, struct np_hole *hole);
/* Take all that is free from @end on. */
void np_space_cut(struct np_tables *tables, u64 end);
/* Take from the smallest hole that will do, which keeps the file short. */
bool np_space_alloc(struct np_tables *tables, u64 length, u64 *offset);
/* Take exactly this range, if all of it is free. */
bool np_space_take(struct np_tables *tables, u64 offset, u64 length);
void np_space_free(struct np_tables *tables, u64 offset, u64 length);

#endif
