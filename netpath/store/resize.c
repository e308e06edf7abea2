// SPDX-License-Identifier: MIT
/* A change of a volume's capacity. */
#include "base/interrupt.h"
#include "store/volume.h"

int np_resize_check(struct np_volume *volume, struct netpath_error *err)
{
	struct np_index *index = &volume->index;
	u64 capacity = volume->opts.capacity, nr_blocks = 0, bytes = 0, used = 0;
	struct np_entry *oldest;
	int ret;

	if (capacity >= volume->saved_capacity || volume->opts.flags & NETPATH_STORE_EVICT)
		return 0;
	np_tables_lock(&index->tables);
	while (index->bytes - bytes > capacity && (oldest = np_index_used_after(index, used))) {
		nr_blocks++;
		bytes += np_whole_sectors(oldest->length);
		used = oldest->used;
		free(oldest);
	}
	ret = np_tables_unlock(&index->tables, err);
	if (ret || !nr_blocks)
		return ret;
	return np_fail(
		err, -EFBIG,
		"a capacity of %llu bytes would evict %llu of the store's %llu blocks (%llu bytes); ask for at least %llu, or allow it with --evict (NETPATH_STORE_EVICT, evict=True)",
		capacity, nr_blocks, index->nr_blocks, bytes, index->bytes);
}

/* A piece stays where it is if no hole will do, or if it cannot be copied. */
static bool move_piece(struct np_volume *volume, struct np_entry *entry, u64 piece, void *buffer)
{
	u64 from = entry->pieces[piece].offset, length = np_piece_space(entry, piece), to;
	struct np_tables *tables = &volume->index.tables;
	bool found;

	if (from + length <= volume->opts.capacity)
		return false;
	np_tables_lock(tables);
	found = np_space_alloc(tables, length, &to);
	if (np_tables_unlock(tables, NULL) || !found ||
	    np_file_read(volume->data, buffer, length, volume->data_start + from) ||
	    np_lease_check(&volume->lease, NULL) ||
	    np_file_write(volume->data, buffer, length, volume->data_start + to))
		return false;
	entry->pieces[piece].offset = to;
	return true;
}

/* Returns the next entry by key, and frees this one. */
static struct np_entry *move_block(struct np_volume *volume, struct np_entry *entry, void *buffer,
				   bool *any)
{
	struct np_index *index = &volume->index;
	struct np_entry *next;
	bool moved = false;

	for (u64 i = 0; i < np_nr_pieces(entry); i++)
		moved |= move_piece(volume, entry, i, buffer);
	*any |= moved;
	np_tables_lock(&index->tables);
	if (moved)
		np_index_relocate(index, entry);
	next = np_index_after(index, &entry->key);
	np_tables_unlock(&index->tables, NULL);
	free(entry);
	return next;
}

/*
 * Copy the pieces that lie beyond the capacity into holes before it. Their old places
 * are not free until a rewrite has committed the new ones, so a crash loses nothing.
 * Whichever places the catalog has in the end, the index is rebuilt from it.
 */
static int compact(struct np_volume *volume, struct netpath_error *err)
{
	void *buffer = aligned_alloc(NP_SECTOR, NP_PIECE);
	struct np_index *index = &volume->index;
	struct np_entry *entry;
	bool any = false;

	if (!buffer)
		return 0;
	np_tables_lock(&index->tables);
	np_space_cut(&index->tables, volume->opts.capacity);
	entry = np_index_after(index, NULL);
	np_tables_unlock(&index->tables, NULL);
	while (entry && !np_interrupted(NULL))
		entry = move_block(volume, entry, buffer, &any);
	free(entry);
	free(buffer);
	if (any && !np_file_sync(volume->data))
		np_catalog_rewrite(&volume->catalog, NULL);
	return np_volume_fill_index(volume, err);
}

/* One commit saves the capacity and the evictions, both or neither. */
static int save_capacity(struct np_volume *volume, bool lowered, struct netpath_error *err)
{
	struct np_catalog *catalog = &volume->catalog;
	u64 commits = catalog->log.commits, nr_evicted;
	int ret;

	np_volume_set_capacity(volume, volume->opts.capacity);
	np_tables_lock(&volume->index.tables);
	if (lowered)
		np_room_evict_beyond(volume, volume->opts.capacity);
	nr_evicted = volume->stats.evictions;
	catalog->outdated |= volume->index.reordered;
	ret = np_tables_unlock(&volume->index.tables, err) ?: np_room_commit(volume, err);
	if (!ret && catalog->log.commits == commits)
		ret = np_lease_renew(&volume->lease, err) ?: np_disk_log_commit(&catalog->log, err);
	if (!ret && lowered && nr_evicted && volume->opts.flags & NETPATH_STORE_EVICT)
		np_disk_warn(
			volume->store.ctx,
			"evicted %llu of the store's blocks (%llu bytes) to lower its capacity",
			nr_evicted, volume->evicted_bytes);
	return ret;
}

int np_resize(struct np_volume *volume, struct netpath_error *err)
{
	bool lowered = volume->opts.capacity < volume->saved_capacity;
	int ret;

	if (volume->opts.capacity == volume->saved_capacity)
		return 0;
	ret = save_capacity(volume, lowered, err);
	if (!ret && lowered) {
		/* The copies need room on the disk. */
		np_room_give_back(volume);
		ret = compact(volume, err);
	}
	/* Or closing would commit what has failed here. */
	if (ret)
		volume->catalog.log.broken = true;
	else if (lowered)
		np_room_give_back(volume);
	return ret;
}
