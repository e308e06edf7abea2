// SPDX-License-Identifier: MIT
/* Adding blocks to a volume, and removing them. */
#include "base/interrupt.h"
#include "store/volume.h"

/* Whether the block is to be written. Adds what is stored under its key to @held. */
static bool is_wanted(struct np_volume *volume, struct np_block_batch *batch, size_t i, u64 *held)
{
	const struct netpath_store_block *block = &batch->blocks[i];
	struct np_entry *old = np_index_find(&volume->index, &block->key);
	bool keep = old && !old->damaged && batch->flags & NETPATH_STORE_PUT_IF_ABSENT;
	struct netpath_error why;
	char key[NP_KEY_TEXT];

	if (keep && old->length != block->length) {
		np_error_set(
			&why, -EMSGSIZE,
			"block %s is stored with %llu bytes, not %llu, and was kept; put the layout in the key",
			np_key_format(&block->key, key), old->length, (u64)block->length);
		np_block_fail(batch, i, &why);
	} else if (keep) {
		np_index_touch(&volume->index, old);
	}
	*held += old ? np_whole_sectors(old->length) : 0;
	free(old);
	return !keep;
}

void np_volume_guess_wanted(struct np_volume *volume, const struct np_block_batch *batch,
			    bool *wanted)
{
	np_tables_lock(&volume->index.tables);
	for (size_t i = 0; i < batch->count; i++) {
		struct np_entry *old =
			batch->flags & NETPATH_STORE_PUT_IF_ABSENT ?
				np_index_find(&volume->index, &batch->blocks[i].key) :
				NULL;

		wanted[i] = !old || old->damaged;
		free(old);
	}
	np_tables_unlock(&volume->index.tables, NULL);
}

static int check_fit(const struct np_volume *volume, u64 length, u64 held,
		     struct netpath_error *err)
{
	u64 bytes = volume->put.bytes + np_whole_sectors(length);
	const char *others = volume->put.bytes ? ", with the rest of its batch" : "";

	if (np_whole_sectors(length) > volume->opts.capacity)
		return np_fail(
			err, -EFBIG,
			"a block of %llu bytes does not fit the store's capacity of %llu; raise that with --capacity",
			length, (u64)volume->opts.capacity);
	/* The head of a chain is of use without its end. */
	if (bytes > volume->opts.capacity)
		return np_fail(
			err, -EFBIG,
			"the batch exceeds the store's capacity of %llu bytes: its first blocks are stored in place of older ones, and the rest are not; raise that with --capacity",
			(u64)volume->opts.capacity);
	if (bytes + held > volume->room)
		return np_fail(
			err, -EFBIG,
			"a block of %llu bytes does not fit %s beside what is stored under the put's keys%s; delete that first",
			length, volume->data->name, others);
	return 0;
}

/* Give each block that is to be written an entry, and its pieces what space is free. */
static int plan(struct np_volume *volume, struct np_block_batch *batch, struct np_entry **entries,
		struct netpath_error *err)
{
	struct np_index *index = &volume->index;
	bool wanted[NP_BATCH_BLOCKS] = {};
	struct netpath_error why;
	u64 held = 0;

	memset(&volume->put, 0, sizeof(volume->put));
	np_tables_lock(&index->tables);
	/* A crash after the last put can have left the catalog too full for this one. */
	np_room_evict_beyond(volume, UINT64_MAX);
	for (size_t i = batch->count; i--;)
		wanted[i] = is_wanted(volume, batch, i, &held);
	for (size_t i = 0; i < batch->count; i++) {
		const struct netpath_store_block *block = &batch->blocks[i];
		struct np_entry *entry;

		if (!wanted[i])
			continue;
		if (check_fit(volume, block->length, held, &why)) {
			np_block_fail(batch, i, &why);
			continue;
		}
		volume->put.bytes += np_whole_sectors(block->length);
		entry = entries[i] = np_entry_new(index, &block->key, block->length);
		for (u64 piece = 0; entry && piece < np_nr_pieces(entry); piece++)
			if (!np_space_alloc(&index->tables, np_piece_space(entry, piece),
					    &entry->pieces[piece].offset))
				entry->pieces[piece].offset = NP_NOWHERE;
	}
	return np_tables_unlock(&index->tables, err);
}

static void discard(struct np_volume *volume, const struct np_entry *entry)
{
	for (u64 i = 0; i < np_nr_pieces(entry); i++)
		if (entry->pieces[i].offset != NP_NOWHERE)
			np_file_discard(volume->data, volume->data_start + entry->pieces[i].offset,
					np_piece_space(entry, i));
}

/* Of two blocks with one key the later counts, as it would in a batch of its own. */
static void drop_superseded(struct np_volume *volume, const struct np_block_batch *batch,
			    struct np_entry **entries)
{
	const struct netpath_store_block *blocks = batch->blocks;

	for (size_t i = 0; i < batch->count && !(batch->flags & NETPATH_STORE_PUT_IF_ABSENT); i++) {
		for (size_t later = i + 1; entries[i] && later < batch->count; later++) {
			if (memcmp(&blocks[i].key, &blocks[later].key, sizeof(blocks->key)) != 0 ||
			    blocks[later].status)
				continue;
			np_tables_lock(&volume->index.tables);
			np_entry_free_space(&volume->index, entries[i], np_nr_pieces(entries[i]));
			np_tables_unlock(&volume->index.tables, NULL);
			free(entries[i]);
			entries[i] = NULL;
		}
	}
}

/* Backwards, here and in the index: a chain is of no use without its first block. */
static int commit_entries(struct np_volume *volume, const struct np_block_batch *batch,
			  struct np_entry **entries, struct netpath_error *err)
{
	int ret = np_catalog_prepare(&volume->catalog, err);

	if (ret)
		return ret;
	for (size_t i = batch->count; i--;)
		if (entries[i] && !batch->blocks[i].status)
			np_catalog_add(&volume->catalog, entries[i]);
	return np_catalog_commit(&volume->catalog, err);
}

static int commit_written(struct np_volume *volume, const struct np_block_batch *batch,
			  struct np_entry **entries, struct netpath_error *err)
{
	bool any = false;
	int ret;

	volume->put.bytes = 0;
	for (size_t i = 0; i < batch->count; i++) {
		/* On a full disk, this leaves room for the catalog. */
		if (entries[i] && batch->blocks[i].status)
			discard(volume, entries[i]);
		else if (entries[i])
			volume->put.bytes += np_whole_sectors(entries[i]->length);
		any |= entries[i] && !batch->blocks[i].status;
	}
	if (!any)
		return 0;
	ret = np_file_sync(volume->data);
	if (ret)
		return np_file_fail(volume->data, ret, "write", err);
	ret = commit_entries(volume, batch, entries, err);
	if (ret != -ENOSPC)
		return ret;
	/* The blocks have taken the room that the catalog needs. */
	np_tables_lock(&volume->index.tables);
	np_room_evict_due(volume, batch, volume->put.bytes);
	ret = np_tables_unlock(&volume->index.tables, err) ?: np_room_commit(volume, err);
	if (ret)
		return ret;
	np_room_give_back(volume);
	return commit_entries(volume, batch, entries, err);
}

/* The blocks are durable. If anything fails here, the next call says so. */
static void settle(struct np_volume *volume, const struct np_block_batch *batch,
		   struct np_entry **entries)
{
	bool any = false;

	np_tables_lock(&volume->index.tables);
	for (size_t i = batch->count; i--;) {
		if (entries[i] && batch->blocks[i].status) {
			np_entry_free_space(&volume->index, entries[i], np_nr_pieces(entries[i]));
		} else if (entries[i]) {
			np_index_insert(&volume->index, entries[i]);
			volume->stats.puts++;
			any = true;
		}
	}
	if (any)
		np_room_evict_beyond(volume, volume->opts.capacity);
	if (np_tables_unlock(&volume->index.tables, NULL) || !any)
		return;
	np_volume_count_failure(volume, np_room_commit(volume, NULL));
	np_room_tidy(volume, false);
}

static int put(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
	       struct np_entry **entries, struct netpath_error *err)
{
	int ret = np_volume_begin_write(volume, err) ?: plan(volume, batch, entries, err);

	if (ret)
		return ret;
	ret = np_catalog_commit_removals(&volume->catalog, err);
	if (ret) {
		np_volume_count_failure(volume, ret);
		return ret;
	}
	np_pipeline_run(volume, batch, io, entries);
	drop_superseded(volume, batch, entries);
	ret = commit_written(volume, batch, entries, err);
	if (ret != batch->failure.code)
		np_volume_count_failure(volume, ret);
	/* Unless the commit may have happened after all. */
	for (size_t i = 0; ret && !volume->catalog.log.broken && i < batch->count; i++)
		if (entries[i])
			discard(volume, entries[i]);
	return ret;
}

void np_volume_put(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		   struct np_entry **entries)
{
	struct netpath_error why;

	if (np_lock_interruptibly(&volume->write_lock, &why)) {
		np_blocks_fail(batch, &why);
		return;
	}
	if (put(volume, batch, io, entries, &why))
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
	int ret = np_lock_interruptibly(&volume->write_lock, err);

	if (ret)
		return ret;
	found = np_volume_begin_write(volume, err) ?: take_out(volume, keys, count, removed, err);
	if (found >= 0)
		ret = np_room_commit(volume, err);
	for (struct np_entry **entry = removed; *entry; entry++) {
		if (found > 0 && !ret)
			discard(volume, *entry);
		free(*entry);
	}
	np_volume_count_failure(volume, ret);
	pthread_mutex_unlock(&volume->write_lock);
	return ret ?: found;
}
