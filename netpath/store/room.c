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

/* A put gives back so many holes, and two for each block that it has evicted. */
#define HOLES_AT_ONCE 64

/* After so many rounds of evicting by use, blocks are evicted for where they lie. */
#define FAIR_ROUNDS 2

/* A small put takes at most one part in so many of the capacity, or else this much. */
#define SMALL_SHARE 32
#define SMALL_BYTES (4 * MiB)

void np_room_evict(struct np_volume *volume, const struct np_entry *entry)
{
	np_index_remove(&volume->index, entry);
	np_catalog_remove(&volume->catalog, &entry->key);
	volume->stats.evictions++;
	volume->evicted_bytes += np_whole_sectors(entry->length);
	np_tables_step(&volume->index.tables);
}

void np_room_evict_beyond(struct np_volume *volume, u64 capacity)
{
	struct np_index *index = &volume->index;
	struct np_entry *oldest;

	while ((index->bytes > capacity || !np_catalog_fits(&volume->catalog)) &&
	       (oldest = np_index_used_after(index, 0))) {
		np_room_evict(volume, oldest);
		free(oldest);
	}
}

bool np_room_may_evict(const struct np_block_batch *batch, const struct netpath_store_key *key)
{
	for (size_t i = 0; i < batch->count; i++)
		if (!memcmp(&batch->blocks[i].key, key, sizeof(*key)))
			return false;
	return true;
}

/* The next by use after @used, which it advances. */
static struct np_entry *next_victim(struct np_volume *volume, const struct np_block_batch *batch,
				    u64 *used)
{
	struct np_entry *entry;

	while ((entry = np_index_used_after(&volume->index, *used))) {
		*used = entry->used;
		if (np_room_may_evict(batch, &entry->key))
			break;
		free(entry);
	}
	return entry;
}

static bool evict_for_put(struct np_volume *volume, struct np_block_batch *batch)
{
	struct np_entry *victim = next_victim(volume, batch, &batch->passed);

	if (!victim)
		return false;
	np_room_evict(volume, victim);
	free(victim);
	return true;
}

/* Whether the put exceeds the capacity, beside @bytes of stored blocks. */
static bool is_due(const struct np_volume *volume, const struct np_block_batch *batch, u64 bytes)
{
	return bytes + batch->put_bytes > volume->opts.capacity;
}

/* The disk is full, so the file has all that it can get, but for less than a piece. */
static bool can_finish(struct np_volume *volume, const struct np_block_batch *batch)
{
	u64 bytes = volume->index.bytes, used = 0;
	struct np_entry *victim;

	while (is_due(volume, batch, bytes) && (victim = next_victim(volume, batch, &used))) {
		bytes -= np_whole_sectors(victim->length);
		free(victim);
	}
	return bytes + batch->put_bytes < np_file_usage(volume->data) + NP_PIECE;
}

void np_room_evict_due(struct np_volume *volume, struct np_block_batch *batch, u64 bytes)
{
	struct np_index *index = &volume->index;
	u64 before = index->bytes;

	if (!bytes || (!batch->passed && !can_finish(volume, batch)))
		return;
	while (before - index->bytes < bytes && is_due(volume, batch, index->bytes) &&
	       evict_for_put(volume, batch))
		;
}

bool np_room_put_is_small(const struct np_volume *volume, const struct np_block_batch *batch)
{
	return batch->put_bytes <= max_u64(volume->opts.capacity / SMALL_SHARE, SMALL_BYTES);
}

bool np_room_place(struct np_volume *volume, struct np_block_batch *batch, struct np_entry *entry,
		   u64 piece)
{
	struct np_tables *tables = &volume->index.tables;
	bool is_small = np_room_put_is_small(volume, batch);
	u64 length = np_piece_space(entry, piece), wanted = length;
	u32 rounds = 0;

	while (!np_space_alloc(tables, length, &entry->pieces[piece].offset)) {
		bool made;

		if (tables->free_bytes < wanted) {
			if (!is_small || !evict_for_put(volume, batch))
				return false;
			continue;
		}
		/* Evicting by use until a hole is large enough could take most small blocks. */
		made = !np_tables_unlock(tables, NULL) && !np_room_commit(volume, NULL) &&
		       np_defrag(volume, length,
				 is_small && rounds++ >= FAIR_ROUNDS ? batch : NULL);
		np_tables_lock(tables);
		if (!made)
			wanted = tables->free_bytes + length;
	}
	return true;
}

void np_room_discard(struct np_volume *volume, const struct np_entry *entry)
{
	for (u64 i = 0; i < np_nr_pieces(entry); i++)
		if (entry->pieces[i].offset != NP_NOWHERE)
			np_file_discard(volume->data, volume->data_start + entry->pieces[i].offset,
					np_piece_space(entry, i));
}

/* Go on through the holes, for at most @count of them. */
static void give_back_some(struct np_volume *volume, u64 count)
{
	struct np_tables *tables = &volume->index.tables;
	struct np_hole hole;

	if (volume->data->is_device || volume->catalog.log.broken)
		return;
	if (!volume->giving_back)
		volume->given_back = 0;
	for (volume->giving_back = true; count; count--) {
		bool found;

		np_tables_lock(tables);
		found = np_space_next(tables, volume->given_back, &hole);
		if (np_tables_unlock(tables, NULL) || !found) {
			volume->giving_back = false;
			volume->least_usage =
				np_file_usage(volume->data) -
				min_u64(np_file_usage(volume->data), volume->incoming);
			return;
		}
		if (hole.end == NP_SPACE_END)
			np_file_shorten(volume->data, hole.start);
		else
			np_file_discard(volume->data, hole.start, hole.end - hole.start);
		volume->given_back = hole.end;
	}
}

void np_room_give_back(struct np_volume *volume)
{
	volume->giving_back = false;
	give_back_some(volume, UINT64_MAX);
}

void np_room_tidy(struct np_volume *volume)
{
	if (!volume->catalog.outdated && np_file_usage(volume->data) > volume->opts.capacity)
		np_room_give_back(volume);
}

void np_room_trim(struct np_volume *volume, u64 nr_evicted)
{
	u64 capacity = volume->opts.capacity;
	u64 allowed = max_u64(capacity, volume->least_usage) + capacity / KEPT_SHARE;

	if (!volume->catalog.outdated &&
	    (volume->giving_back || np_file_usage(volume->data) > allowed + volume->incoming))
		give_back_some(volume, HOLES_AT_ONCE + 2 * nr_evicted);
}

int np_room_commit(struct np_volume *volume, struct netpath_error *err)
{
	int ret = np_catalog_sync(&volume->catalog, err);

	if (ret != -ENOSPC)
		return ret;
	/* After a crash from here on, what was to go anyway is reported as damaged. */
	np_room_give_back(volume);
	return np_catalog_sync(&volume->catalog, err);
}
