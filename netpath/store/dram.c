// SPDX-License-Identifier: MIT
#include <search.h>

#include "store/dram.h"

struct copy {
	struct np_stored_piece piece; /* first, since it is the tree's key */
	struct list_head node;
	u32 users; /* the tree, and those who are reading it */
	u64 length;
	u8 bytes[];
};

static int compare(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct np_stored_piece));
}

void np_dram_init(struct np_dram *dram, u64 capacity)
{
	*dram = (struct np_dram){ .capacity = capacity, .lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&dram->copies);
}

void np_dram_free(struct np_dram *dram)
{
	tdestroy(dram->tree, free);
}

u64 np_dram_bytes(struct np_dram *dram)
{
	u64 bytes;

	pthread_mutex_lock(&dram->lock);
	bytes = dram->bytes;
	pthread_mutex_unlock(&dram->lock);
	return bytes;
}

static void put_copy(struct copy *copy)
{
	if (!--copy->users)
		free(copy);
}

static void drop_oldest(struct np_dram *dram)
{
	struct copy *oldest = container_of(list_shift(&dram->copies), struct copy, node);

	tdelete(oldest, &dram->tree, compare);
	dram->bytes -= np_whole_sectors(oldest->length);
	put_copy(oldest);
}

void np_dram_keep(struct np_dram *dram, const struct np_stored_piece *piece, const void *from,
		  u64 length)
{
	/* Counted as on disk, which also bounds what tiny pieces cost in overhead. */
	u64 space = np_whole_sectors(length);
	struct copy *copy = space <= dram->capacity ? malloc(sizeof(*copy) + length) : NULL;
	struct copy **slot;

	if (!copy)
		return;
	*copy = (struct copy){ .piece = *piece, .users = 1, .length = length };
	memcpy(copy->bytes, from, length);

	pthread_mutex_lock(&dram->lock);
	while (dram->bytes + space > dram->capacity)
		drop_oldest(dram);
	slot = tsearch(copy, &dram->tree, compare);
	if (slot && *slot == copy) {
		list_add_tail(&copy->node, &dram->copies);
		dram->bytes += space;
	} else {
		free(copy);
	}
	pthread_mutex_unlock(&dram->lock);
}

bool np_dram_fetch(struct np_dram *dram, const struct np_stored_piece *piece, void *to, u64 length)
{
	struct copy **slot, *copy;

	if (!dram->capacity)
		return false;
	pthread_mutex_lock(&dram->lock);
	slot = tfind(piece, &dram->tree, compare);
	copy = slot && (*slot)->length == length ? *slot : NULL;
	if (copy) {
		copy->users++;
		list_move_tail(&copy->node, &dram->copies);
	}
	pthread_mutex_unlock(&dram->lock);
	if (!copy)
		return false;

	memcpy(to, copy->bytes, length);
	pthread_mutex_lock(&dram->lock);
	put_copy(copy);
	pthread_mutex_unlock(&dram->lock);
	return true;
}
