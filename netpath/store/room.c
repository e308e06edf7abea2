// SPDX-License-Identifier: MIT
/*
 * Making room in a volume. Under the write lock.
 *
 * The capacity bounds what the blocks add up to, not where they lie. A put goes into
 * spare room, and only once it is committed does it evict. Where the disk has no
 * spare room, a small put evicts for one window of pieces at a time, whose bytes it
 * has. A large one is refused, since it could fail and have cost that much.
 */
#include "store/volume.h"

/* Evicted space stays in the file for the next puts, up to one part in so many. */
#define KEPT_SHARE 32

/* A small put takes at most one part in so many of the capacity, or else this much. */
#define SMALL_SHARE 32
#define SMALL_BYTES (4 * MiB)

static void evict(struct np_volume *volume, const struct np_entry *entry)
{
	np_index_remove(&volume->index, entry);
	np_catalog_remove(&volume->catalog, &entry->key);
	volume->stats.evictions++;
	volume->evicted_bytes += np_whole_sectors(entry->length);
}

void np_room_evict_beyond(struct np_volume *volume, u64 capacity)
{
	struct np_index *index = &volume->index;
	struct np_entry *oldest;

	while ((index->bytes > capacity ||
		!np_catalog_fits(&volume->catalog, index->nr_blocks, index->nr_pieces)) &&
	       (oldest = np_index_used_after(index, 0))) {
		evict(volume, oldest);
		free(oldest);
	}
}

static bool is_in_batch(const struct np_block_batch *batch, const struct netpath_store_key *key)
{
	for (size_t i = 0; i < batch->count; i++)
		if (!memcmp(&batch->blocks[i].key, key, sizeof(*key)))
			return true;
	return false;
}

/* The next by use after @used, which it advances. A block outlasts the put that replaces it. */
static struct np_entry *next_victim(struct np_volume *volume, const struct np_block_batch *batch,
				    u64 *used)
{
	struct np_entry *entry;

	while ((entry = np_index_used_after(&volume->index, *used))) {
		*used = entry->used;
		if (!is_in_batch(batch, &entry->key))
			break;
		free(entry);
	}
	return entry;
}

static bool evict_for_put(struct np_volume *volume, const struct np_block_batch *batch)
{
	struct np_entry *victim = next_victim(volume, batch, &volume->put.passed);

	if (!victim)
		return false;
	evict(volume, victim);
	free(victim);
	return true;
}

/* Whether the put exceeds the capacity, beside @bytes of stored blocks. */
static bool is_due(const struct np_volume *volume, u64 bytes)
{
	return bytes + volume->put.bytes > volume->opts.capacity;
}

/* The disk is full, so the file has all that it can get, but for less than a piece. */
static bool can_finish(struct np_volume *volume, const struct np_block_batch *batch)
{
	u64 bytes = volume->index.bytes, used = 0;
	struct np_entry *victim;

	while (is_due(volume, bytes) && (victim = next_victim(volume, batch, &used))) {
		bytes -= np_whole_sectors(victim->length);
		free(victim);
	}
	return bytes + volume->put.bytes < np_file_usage(volume->data) + NP_PIECE;
}

void np_room_evict_due(struct np_volume *volume, const struct np_block_batch *batch, u64 bytes)
{
	struct np_index *index = &volume->index;
	u64 before = index->bytes;

	if (!bytes || (!volume->put.passed && !can_finish(volume, batch)))
		return;
	while (before - index->bytes < bytes && is_due(volume, index->bytes) &&
	       evict_for_put(volume, batch))
		;
}

bool np_room_put_is_small(const struct np_volume *volume)
{
	return volume->put.bytes <= max_u64(volume->opts.capacity / SMALL_SHARE, SMALL_BYTES);
}

bool np_room_place(struct np_volume *volume, const struct np_block_batch *batch,
		   struct np_entry *entry, u64 piece)
{
	while (!np_space_alloc(&volume->index.tables, np_piece_space(entry, piece),
			       &entry->pieces[piece].offset))
		if (!np_room_put_is_small(volume) || !evict_for_put(volume, batch))
			return false;
	return true;
}

void np_room_give_back(struct np_volume *volume)
{
	struct np_tables *tables = &volume->index.tables;
	struct np_hole hole = {};

	if (volume->data->is_device || volume->catalog.log.broken)
		return;
	for (;;) {
		bool found;

		np_tables_lock(tables);
		found = np_space_next(tables, hole.end, &hole);
		if (np_tables_unlock(tables, NULL) || !found)
			break;
		if (hole.end == NP_SPACE_END)
			np_file_shorten(volume->data, hole.start);
		else
			np_file_discard(volume->data, hole.start, hole.end - hole.start);
	}
	volume->least_usage = np_file_usage(volume->data);
}

void np_room_tidy(struct np_volume *volume, bool at_rest)
{
	u64 capacity = volume->opts.capacity;
	u64 allowed = max_u64(capacity, volume->least_usage) + capacity / KEPT_SHARE;

	if (!volume->catalog.outdated &&
	    np_file_usage(volume->data) > (at_rest ? capacity : allowed))
		np_room_give_back(volume);
}

int np_room_commit(struct np_volume *volume, struct netpath_error *err)
{
	int ret = np_catalog_commit_removals(&volume->catalog, err);

	if (ret != -ENOSPC)
		return ret;
	/* After a crash from here on, what was to go anyway is reported as damaged. */
	np_room_give_back(volume);
	return np_catalog_commit_removals(&volume->catalog, err);
}
