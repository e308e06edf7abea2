// SPDX-License-Identifier: MIT
/*
 * Adding blocks to a volume. A put holds the write lock to take space, and again to commit.
 * While its bytes arrive it holds nothing but that space, so a slow client delays no other.
 */
#include "base/interrupt.h"
#include "store/volume.h"

static bool only_if_absent(const struct np_block_batch *batch)
{
	return batch->flags & NETPATH_STORE_PUT_IF_ABSENT;
}

/* Whether the block is to be written. Adds what is stored under its key to @held. */
static bool is_wanted(struct np_volume *volume, struct np_block_batch *batch, size_t i, u64 *held)
{
	const struct netpath_store_block *block = &batch->blocks[i];
	struct np_entry *old = np_volume_find(volume, batch->caller, &block->key);
	bool keep = old && !old->damaged && only_if_absent(batch);
	struct netpath_error why;
	char key[NP_KEY_TEXT];

	if (keep && old->length != block->length) {
		np_error_set(
			&why, -EMSGSIZE,
			"block %s is stored with %llu bytes, not %llu, and was kept; put the layout in the key",
			np_key_format(&block->key, key), old->length, (u64)block->length);
		np_block_fail(batch, i, &why);
	} else if (keep) {
		np_index_touch(&volume->index, old, batch->used - i);
	}
	*held += old && !keep ? np_whole_sectors(old->length) : 0;
	free(old);
	np_tables_step(&volume->index.tables);
	return !keep;
}

void np_volume_guess_wanted(struct np_volume *volume, const struct np_caller *caller,
			    const struct np_block_batch *batch, bool *wanted)
{
	np_tables_lock(&volume->index.tables);
	for (size_t i = 0; i < batch->count; i++) {
		struct np_entry *old =
			only_if_absent(batch) ?
				np_volume_find(volume, caller, &batch->blocks[i].key) :
				NULL;

		wanted[i] = !old || old->damaged;
		free(old);
	}
	np_tables_unlock(&volume->index.tables, NULL);
}

static int check_fit(const struct np_volume *volume, const struct np_block_batch *batch, u64 length,
		     u64 held, struct netpath_error *err)
{
	u64 space = np_whole_sectors(length);

	if (space > volume->opts.capacity)
		return np_fail(
			err, -EFBIG,
			"a block of %llu bytes does not fit the store's capacity of %llu; raise that with --capacity",
			length, (u64)volume->opts.capacity);
	/* The head of a chain is of use without its end. */
	if (batch->caller->bytes + space > volume->opts.capacity)
		return np_fail(
			err, -EFBIG,
			"the batch exceeds the store's capacity of %llu bytes: its first blocks are stored in place of older ones, and the rest are not; raise that with --capacity",
			(u64)volume->opts.capacity);
	if (batch->put_bytes + space + held > volume->room)
		return np_fail(
			err, -EFBIG,
			"a block of %llu bytes does not fit %s beside what is stored under the put's keys%s; delete that first",
			length, volume->data->name,
			batch->put_bytes ? ", with the rest of its batch" : "");
	return 0;
}

/* Give each block that is to be written an entry. */
static int plan(struct np_volume *volume, struct np_block_batch *batch, struct np_entry **entries,
		struct netpath_error *err)
{
	struct np_index *index = &volume->index;
	bool wanted[NP_BATCH_BLOCKS] = {};
	struct netpath_error why;
	u64 held = 0;

	np_tables_lock(&index->tables);
	for (size_t i = 0; i < batch->count; i++)
		wanted[i] = is_wanted(volume, batch, i, &held);
	for (size_t i = 0; i < batch->count; i++) {
		const struct netpath_store_block *block = &batch->blocks[i];

		if (wanted[i] && check_fit(volume, batch, block->length, held, &why))
			np_block_fail(batch, i, &why);
		if (block->status)
			continue;
		batch->caller->bytes += np_whole_sectors(block->length);
		entries[i] = wanted[i] ? np_entry_new(index, &block->key, block->length) : NULL;
		if (!entries[i])
			continue;
		batch->put_bytes += np_whole_sectors(block->length);
		entries[i]->used = batch->used - i;
		for (u64 piece = 0; piece < np_nr_pieces(entries[i]); piece++)
			entries[i]->pieces[piece].offset = NP_NOWHERE;
	}
	return np_tables_unlock(&index->tables, err);
}

/* A put that may not evict ahead would fail for spare room that others have only borrowed. */
static bool must_wait(const struct np_volume *volume, const struct np_block_batch *batch)
{
	u64 spare = volume->room - min_u64(volume->room, volume->index.bytes);

	return !np_room_put_is_small(volume, batch) && batch->put_bytes <= spare &&
	       batch->put_bytes + volume->incoming > spare;
}

/* Give the pieces what space is free. Unless it fails, the put then counts as incoming. */
static int take_space(struct np_volume *volume, struct np_block_batch *batch,
		      struct np_entry **entries, struct netpath_error *err)
{
	struct np_tables *tables = &volume->index.tables;
	int ret;

	while (!(ret = np_volume_begin_write(volume, err)) && must_wait(volume, batch)) {
		np_volume_end_write(volume);
		ret = np_interrupted(err);
		if (ret)
			return ret;
		np_retry_until(UINT64_MAX);
	}
	if (ret)
		return ret;
	np_tables_lock(tables);
	/* A crash after the last put can have left the catalog too full for this one. */
	np_room_evict_beyond(volume, UINT64_MAX);
	ret = np_tables_unlock(tables, err) ?: np_catalog_sync(&volume->catalog, err);
	np_volume_count_failure(volume, ret);
	np_tables_lock(tables);
	for (size_t i = 0; i < batch->count && !ret; i++) {
		for (u64 piece = 0; entries[i] && piece < np_nr_pieces(entries[i]); piece++)
			np_space_alloc(tables, np_piece_space(entries[i], piece),
				       &entries[i]->pieces[piece].offset);
		np_tables_step(tables);
	}
	ret = np_tables_unlock(tables, ret ? NULL : err) ?: ret;
	volume->incoming += ret ? 0 : batch->put_bytes;
	np_volume_end_write(volume);
	return ret;
}

static bool has_key_among(const struct np_block_batch *batch, size_t i, size_t from, size_t to)
{
	const struct netpath_store_block *blocks = batch->blocks;

	for (; from < to; from++)
		if (blocks[from].key.bytes[0] == blocks[i].key.bytes[0] && !blocks[from].status &&
		    !memcmp(&blocks[i].key, &blocks[from].key, sizeof(blocks->key)))
			return true;
	return false;
}

/*
 * Of two blocks with one key, the one counts that would if each had a batch of its own. And
 * another put may have stored an absent one meanwhile. Returns whether any block is left.
 */
static bool drop_superseded(struct np_volume *volume, struct np_block_batch *batch,
			    struct np_entry **entries)
{
	bool any = false;
	u64 held = 0;

	batch->put_bytes = 0;
	np_tables_lock(&volume->index.tables);
	for (size_t i = 0; i < batch->count; i++) {
		if (!entries[i] || batch->blocks[i].status)
			continue;
		if (only_if_absent(batch) ?
			    !has_key_among(batch, i, 0, i) && is_wanted(volume, batch, i, &held) :
			    !has_key_among(batch, i, i + 1, batch->count)) {
			batch->put_bytes += np_whole_sectors(entries[i]->length);
			any = true;
			continue;
		}
		np_entry_free_space(&volume->index, entries[i], np_nr_pieces(entries[i]));
		free(entries[i]);
		entries[i] = NULL;
	}
	np_tables_unlock(&volume->index.tables, NULL);
	return any;
}

/* Label the blocks, and note for absent peers that theirs are replaced. */
static int prepare_entries(struct np_volume *volume, const struct np_block_batch *batch,
			   struct np_entry **entries, u32 *model, struct netpath_error *err)
{
	bool is_labelled = batch->model && *batch->model;
	int ret;

	np_tables_lock(&volume->index.tables);
	*model = is_labelled ? np_index_add_model(&volume->index, batch->model) : 0;
	for (size_t i = 0; i < batch->count; i++) {
		if (!entries[i] || batch->blocks[i].status)
			continue;
		entries[i]->model = *model;
		if (!only_if_absent(batch))
			np_peers_note(volume, batch->caller, NP_NOTE_BLOCK, &entries[i]->key);
	}
	ret = np_tables_unlock(&volume->index.tables, err) ?: np_room_commit(volume, err);
	if (ret || *model || !is_labelled)
		return ret;
	return np_fail(
		err, -E2BIG,
		"the store has blocks of %d models, which is the limit; drop some with 'netpath store drop'",
		NETPATH_STORE_MAX_MODELS);
}

static int commit_entries(struct np_volume *volume, const struct np_block_batch *batch,
			  struct np_entry **entries, u32 model, struct netpath_error *err)
{
	int ret = np_catalog_prepare(&volume->catalog, err);

	if (ret)
		return ret;
	if (model)
		np_catalog_name_model(&volume->catalog, model);
	for (size_t i = 0; i < batch->count; i++)
		if (entries[i] && !batch->blocks[i].status)
			np_catalog_add(&volume->catalog, entries[i]);
	return np_catalog_commit(&volume->catalog, err);
}

static int commit_written(struct np_volume *volume, struct np_block_batch *batch,
			  struct np_entry **entries, struct netpath_error *err)
{
	u32 model;
	int ret;

	/* On a full disk, this leaves room for the catalog. */
	for (size_t i = 0; i < batch->count; i++)
		if (entries[i] && batch->blocks[i].status)
			np_room_discard(volume, entries[i]);
	if (!drop_superseded(volume, batch, entries))
		return 0;
	ret = np_volume_check_write(volume, err) ?:
		      prepare_entries(volume, batch, entries, &model, err);
	if (ret)
		return ret;
	ret = commit_entries(volume, batch, entries, model, err);
	if (ret != -ENOSPC)
		return ret;
	/* The blocks have taken the room that the catalog needs. */
	np_tables_lock(&volume->index.tables);
	np_room_evict_due(volume, batch, batch->put_bytes);
	ret = np_tables_unlock(&volume->index.tables, err) ?: np_room_commit(volume, err);
	if (ret)
		return ret;
	np_room_give_back(volume);
	return commit_entries(volume, batch, entries, model, err);
}

/* The blocks are durable. If anything fails here, the next call says so. */
static void settle(struct np_volume *volume, const struct np_block_batch *batch,
		   struct np_entry **entries)
{
	u64 nr_evicted;
	bool any = false;

	np_tables_lock(&volume->index.tables);
	for (size_t i = 0; i < batch->count; i++) {
		if (entries[i] && batch->blocks[i].status) {
			np_entry_free_space(&volume->index, entries[i], np_nr_pieces(entries[i]));
		} else if (entries[i]) {
			np_index_insert(&volume->index, entries[i]);
			volume->stats.puts++;
			any = true;
			if (batch->written)
				batch->written[i] = true;
		}
		np_tables_step(&volume->index.tables);
	}
	nr_evicted = volume->stats.evictions;
	if (any)
		np_room_evict_beyond(volume, volume->opts.capacity);
	nr_evicted = volume->stats.evictions - nr_evicted;
	if (np_tables_unlock(&volume->index.tables, NULL) || !any)
		return;
	np_volume_count_failure(volume, np_room_commit(volume, NULL));
	np_room_trim(volume, nr_evicted + batch->count);
}

static bool has_any(const struct np_block_batch *batch, struct np_entry **entries)
{
	for (size_t i = 0; i < batch->count; i++)
		if (entries[i] && !batch->blocks[i].status)
			return true;
	return false;
}

static int check_put(struct np_volume *volume, const struct np_block_batch *batch,
		     struct netpath_error *err)
{
	if (np_volume_is_read_only(volume))
		return np_volume_check_write(volume, err);
	return np_lease_check(&volume->lease, err) ?:
		       only_if_absent(batch)	   ? 0 :
						     np_peers_check_quorum(batch->caller, err);
}

void np_volume_put(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		   struct np_entry **entries)
{
	struct netpath_error why;
	int ret = check_put(volume, batch, &why) ?: plan(volume, batch, entries, &why);
	u64 bytes = batch->put_bytes;

	if (!ret && !has_any(batch, entries))
		return;
	if (ret || take_space(volume, batch, entries, &why)) {
		np_blocks_fail(batch, &why);
		return;
	}
	np_pipeline_run(volume, batch, io, entries);
	ret = has_any(batch, entries) ? np_volume_flush(volume) : 0;
	if (ret)
		np_file_fail(volume->data, ret, "write", &why);

	np_fair_lock(&volume->write_lock);
	volume->incoming -= bytes;
	ret = ret ?: commit_written(volume, batch, entries, &why);
	if (ret != batch->failure.code && ret != -E2BIG)
		np_volume_count_failure(volume, ret);
	/* Unless the commit may have happened after all. */
	for (size_t i = 0; ret && !volume->catalog.log.broken && i < batch->count; i++)
		if (entries[i])
			np_room_discard(volume, entries[i]);
	if (ret)
		np_blocks_fail(batch, &why);
	settle(volume, batch, entries);
	np_volume_end_write(volume);
}
