// SPDX-License-Identifier: MIT
/* Adding blocks to a volume, and removing them. */
#include "store/volume.h"

/* What a batch has set aside so far. */
struct reservation {
	struct np_volume *volume;
	u64 nr_blocks;
	u64 nr_pieces;
	u64 bytes;
};

static bool evict_oldest(struct np_volume *volume)
{
	struct np_entry *oldest = np_index_used_after(&volume->index, 0);

	if (!oldest)
		return false;
	np_index_remove(&volume->index, oldest);
	np_catalog_remove(&volume->catalog, &oldest->key);
	volume->stats.evictions++;
	free(oldest);
	return true;
}

static bool reserve(struct reservation *so_far, struct np_entry *entry)
{
	struct np_volume *volume = so_far->volume;
	struct np_index *index = &volume->index;
	u64 nr_pieces = so_far->nr_pieces + np_nr_pieces(entry), taken = 0;

	/* Nothing is evicted for a block that cannot fit anyway. */
	if (so_far->bytes + np_whole_sectors(entry->length) > volume->opts.capacity)
		return false;
	while (!np_catalog_fits(&volume->catalog, index->nr_blocks + so_far->nr_blocks + 1,
				index->nr_pieces + nr_pieces))
		if (!evict_oldest(volume))
			return false;
	while (taken < np_nr_pieces(entry)) {
		if (np_space_alloc(&index->tables, np_piece_space(entry, taken),
				   &entry->pieces[taken].offset)) {
			taken++;
		} else if (!evict_oldest(volume)) {
			np_entry_free_space(index, entry, taken);
			return false;
		}
	}
	so_far->nr_blocks++;
	so_far->nr_pieces = nr_pieces;
	so_far->bytes += np_whole_sectors(entry->length);
	return true;
}

static bool touch_if_stored(struct np_index *index, const struct netpath_store_block *block)
{
	struct np_entry *old = np_index_find(index, &block->key);
	bool stored = old && !old->damaged && old->length == block->length;

	if (stored)
		np_index_touch(index, old);
	free(old);
	return stored;
}

/* Give each block that is to be written an entry, with its space. */
static int plan(struct np_volume *volume, struct np_block_batch *batch, struct np_entry **entries,
		struct netpath_error *err)
{
	struct reservation so_far = { volume };
	struct np_index *index = &volume->index;
	bool stored[NP_BATCH_BLOCKS] = {};
	struct netpath_error why;

	np_tables_lock(&index->tables);
	for (size_t i = batch->count; batch->flags & NETPATH_STORE_PUT_IF_ABSENT && i--;)
		stored[i] = touch_if_stored(index, &batch->blocks[i]);
	for (size_t i = 0; i < batch->count; i++) {
		const struct netpath_store_block *block = &batch->blocks[i];

		entries[i] = stored[i] ? NULL : np_entry_new(index, &block->key, block->length);
		if (!entries[i] || reserve(&so_far, entries[i]))
			continue;
		free(entries[i]);
		entries[i] = NULL;
		np_error_set(
			&why, -EFBIG,
			"a block of %llu bytes does not fit the store's capacity of %llu%s; raise that with --capacity",
			(u64)block->length, (u64)volume->opts.capacity,
			so_far.bytes ? ", with the rest of its batch" : "");
		np_block_fail(batch, i, &why);
	}
	return np_tables_unlock(&index->tables, err);
}

static void discard(struct np_volume *volume, const struct np_entry *entry)
{
	for (u64 i = 0; i < np_nr_pieces(entry); i++)
		np_file_discard(volume->data, volume->data_start + entry->pieces[i].offset,
				np_piece_space(entry, i));
}

/* Backwards, here and in the index: a chain is of no use without its first block. */
static int commit_written(struct np_volume *volume, const struct np_block_batch *batch,
			  struct np_entry **entries, struct netpath_error *err)
{
	bool any = false;
	int ret;

	for (size_t i = 0; i < batch->count; i++) {
		/* On a full disk, this leaves room for the catalog. */
		if (entries[i] && batch->blocks[i].status)
			discard(volume, entries[i]);
		any |= entries[i] && !batch->blocks[i].status;
	}
	if (!any)
		return 0;
	ret = np_file_sync(volume->data);
	if (ret)
		return np_file_fail(volume->data, ret, "write", err);
	ret = np_volume_check_writer(volume, err) ?: np_catalog_prepare(&volume->catalog, err);
	if (ret)
		return ret;
	for (size_t i = batch->count; i--;)
		if (entries[i] && !batch->blocks[i].status)
			np_catalog_add(&volume->catalog, entries[i]);
	return np_catalog_commit(&volume->catalog, err);
}

static void settle(struct np_volume *volume, const struct np_block_batch *batch,
		   struct np_entry **entries)
{
	np_tables_lock(&volume->index.tables);
	for (size_t i = batch->count; i--;) {
		if (entries[i] && batch->blocks[i].status) {
			np_entry_free_space(&volume->index, entries[i], np_nr_pieces(entries[i]));
		} else if (entries[i]) {
			np_index_insert(&volume->index, entries[i]);
			volume->stats.puts++;
		}
	}
	/* If the index has failed, the next call says so. The blocks are durable. */
	np_tables_unlock(&volume->index.tables, NULL);
}

static int put(struct np_volume *volume, struct np_block_batch *batch, struct np_mover *mover,
	       struct np_entry **entries, struct netpath_error *err)
{
	int ret = np_volume_check_writer(volume, err) ?: plan(volume, batch, entries, err);

	if (ret)
		return ret;
	ret = np_catalog_commit_removals(&volume->catalog, err);
	if (ret) {
		np_volume_count_failure(volume, ret);
		return ret;
	}
	np_pipeline_run(volume, batch, mover, entries);
	ret = commit_written(volume, batch, entries, err);
	if (ret != batch->failure.code)
		np_volume_count_failure(volume, ret);
	/* Unless the commit may have happened after all. */
	for (size_t i = 0; ret && !volume->catalog.log.broken && i < batch->count; i++)
		if (entries[i])
			discard(volume, entries[i]);
	return ret;
}

void np_volume_put(struct np_volume *volume, struct np_block_batch *batch, struct np_mover *mover,
		   struct np_entry **entries)
{
	struct netpath_error why;

	pthread_mutex_lock(&volume->write_lock);
	if (put(volume, batch, mover, entries, &why))
		np_blocks_fail(batch, &why);
	settle(volume, batch, entries);
	pthread_mutex_unlock(&volume->write_lock);
}

static int64_t take_out(struct np_volume *volume, const struct netpath_store_key *keys,
			size_t count, struct np_entry **removed, struct netpath_error *err)
{
	int64_t found = 0;

	np_tables_lock(&volume->index.tables);
	for (size_t i = 0; i < count; i++) {
		struct np_entry *entry = np_index_find(&volume->index, &keys[i]);

		if (!entry)
			continue;
		np_index_remove(&volume->index, entry);
		np_catalog_remove(&volume->catalog, &entry->key);
		removed[found++] = entry;
	}
	return np_tables_unlock(&volume->index.tables, err) ?: found;
}

int64_t np_volume_delete(struct np_volume *volume, const struct netpath_store_key *keys,
			 size_t count, struct netpath_error *err)
{
	struct np_entry *removed[NP_BATCH_BLOCKS + 1] = {};
	int64_t found;
	int ret = 0;

	pthread_mutex_lock(&volume->write_lock);
	found = np_volume_check_writer(volume, err) ?: take_out(volume, keys, count, removed, err);
	if (found >= 0)
		ret = np_catalog_commit_removals(&volume->catalog, err);
	for (struct np_entry **entry = removed; *entry; entry++) {
		if (found > 0)
			discard(volume, *entry);
		free(*entry);
	}
	/* Only now has a full disk room for the catalog. */
	if (ret == -ENOSPC)
		ret = np_catalog_commit_removals(&volume->catalog, err);
	np_volume_count_failure(volume, ret);
	pthread_mutex_unlock(&volume->write_lock);
	return ret ?: found;
}
