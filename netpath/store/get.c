// SPDX-License-Identifier: MIT
/* Finding blocks in a volume, and reading them. */
#include "store/volume.h"

/* How often a get starts over for a block that is replaced or moved under it. */
#define MAX_ROUNDS 16

static void report_missing(struct np_volume *volume, struct np_block_batch *batch, size_t i)
{
	struct netpath_error why;
	char key[NP_KEY_TEXT];

	volume->stats.misses += batch->op == NP_STORE_GET;
	batch->blocks[i].status = -ENOENT;
	if (batch->failure.code)
		return;
	np_error_set(&why, -ENOENT, "the store has no block %s; it was never put, or is gone%s",
		     np_key_format(&batch->blocks[i].key, key),
		     volume->catalog.lost_records ? ", perhaps with the damaged catalog" : "");
	np_block_fail(batch, i, &why);
}

struct np_entry *np_volume_find(struct np_volume *volume, const struct np_caller *caller,
				const struct netpath_store_key *key)
{
	struct np_entry *entry = np_index_find(&volume->index, key);

	if (!entry || entry->inserted > caller->hidden)
		return entry;
	free(entry);
	return NULL;
}

static struct np_entry *look_up(struct np_volume *volume, struct np_block_batch *batch, size_t i)
{
	struct netpath_store_block *block = &batch->blocks[i];
	struct np_entry *entry = np_volume_find(volume, batch->caller, &block->key);
	struct netpath_error why;
	char key[NP_KEY_TEXT];

	if (!entry) {
		report_missing(volume, batch, i);
		return NULL;
	}
	if (batch->op == NP_STORE_GET && entry->length != block->length) {
		np_error_set(
			&why, -EMSGSIZE,
			"block %s has %llu bytes, but its spans have %llu; put the layout in the key",
			np_key_format(&block->key, key), entry->length, (u64)block->length);
		np_block_fail(batch, i, &why);
	} else if (batch->op == NP_STORE_GET) {
		np_index_touch(&volume->index, entry, batch->used - i);
	}
	block->length = entry->length;
	return entry;
}

static void report_damage(struct np_volume *volume, struct np_block_batch *batch, size_t i,
			  struct np_entry *entry)
{
	struct netpath_error why;
	char key[NP_KEY_TEXT];

	entry->damaged = true;
	np_index_save(&volume->index, entry);
	volume->stats.damaged++;
	np_error_set(&why, -EBADMSG,
		     "block %s in %s is damaged: it fails its checksum; put it again or delete it",
		     np_key_format(&entry->key, key), volume->data->name);
	np_block_fail(batch, i, &why);
}

/* For a block that failed its checksum. Returns the entry to try next, if any. */
static struct np_entry *judge(struct np_volume *volume, struct np_block_batch *batch, size_t i,
			      const struct np_entry *tried, bool may_retry)
{
	struct np_entry *now = np_index_find(&volume->index, &tried->key);
	bool unchanged =
		now && now->inserted == tried->inserted &&
		!memcmp(now->pieces, tried->pieces, np_nr_pieces(now) * sizeof(*now->pieces));
	/* A reader's index knows nothing of what the writer has done since. */
	bool outdated = np_volume_is_read_only(volume) &&
			np_disk_log_was_committed(&volume->catalog.log);

	if (unchanged && !outdated)
		report_damage(volume, batch, i, now);
	else if (unchanged || !may_retry)
		report_missing(volume, batch, i);
	free(now);
	if (unchanged || !may_retry)
		return NULL;
	batch->blocks[i].status = 0;
	return look_up(volume, batch, i);
}

/* Leaves the entries that need another round. */
static bool settle(struct np_volume *volume, struct np_block_batch *batch,
		   struct np_entry **entries, bool may_retry)
{
	bool again = false;

	for (size_t i = 0; i < batch->count; i++) {
		struct np_entry *tried = entries[i];
		int status = batch->blocks[i].status;

		if (!tried)
			continue;
		volume->stats.hits += !status && batch->op == NP_STORE_GET;
		entries[i] = status == -EBADMSG ? judge(volume, batch, i, tried, may_retry) : NULL;
		if (entries[i])
			again = true;
		free(tried);
	}
	return again;
}

void np_volume_get(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		   struct np_entry **entries)
{
	struct np_tables *tables = &volume->index.tables;
	struct netpath_error why;
	bool again = true;

	/* The host that has taken over may have replaced any block. */
	if (np_lease_check(&volume->lease, &why)) {
		np_blocks_fail(batch, &why);
		return;
	}
	np_tables_lock(tables);
	for (size_t i = 0; i < batch->count; i++) {
		entries[i] = look_up(volume, batch, i);
		np_tables_step(tables);
	}
	for (int round = 1; !np_tables_unlock(tables, &why); round++) {
		if (!again)
			return;
		/* What a block was before must not land on what it is now. */
		if (round > 1 && io && io->flush)
			io->flush(io);
		np_pipeline_run(volume, batch, io, entries);
		np_tables_lock(tables);
		again = settle(volume, batch, entries, round < MAX_ROUNDS);
	}
	for (size_t i = 0; i < batch->count; i++)
		np_block_fail(batch, i, &why);
}

int np_volume_look_up(struct np_volume *volume, struct np_caller *caller,
		      const struct np_key_batch *batch, u64 used, struct netpath_error *err)
{
	bool counts = !(batch->flags & NETPATH_STORE_PEEK);
	struct np_index *index = &volume->index;
	int ret = np_lease_check(&volume->lease, err);
	size_t nr_found = 0;

	if (ret)
		return ret;
	np_tables_lock(&index->tables);
	for (size_t i = 0; i < batch->count && !caller->missed; i++) {
		struct np_entry *entry = np_volume_find(volume, caller, &batch->keys[i]);
		bool sound = entry && !entry->damaged;

		if (sound && counts)
			np_index_touch(index, entry, used - i);
		free(entry);
		batch->found[i] |= sound;
		nr_found += sound;
		caller->missed = !sound && batch->flags & NP_LOOKUP_LEADING;
		np_tables_step(&index->tables);
	}
	if (counts) {
		volume->stats.lookups += batch->count;
		volume->stats.lookup_hits += nr_found;
		volume->stats.misses += batch->count - nr_found;
	}
	return np_tables_unlock(&index->tables, err);
}

int64_t np_volume_list(struct np_volume *volume, const struct np_caller *caller,
		       const struct netpath_store_key *after, struct netpath_store_block *blocks,
		       size_t capacity, struct netpath_error *err)
{
	struct np_index *index = &volume->index;
	int ret = np_lease_check(&volume->lease, err);
	struct netpath_store_key last;
	struct np_entry *entry;
	size_t count = 0;

	if (ret)
		return ret;
	np_tables_lock(&index->tables);
	while (count < capacity && (entry = np_index_after(index, after))) {
		last = entry->key;
		after = &last;
		if (entry->inserted > caller->hidden)
			blocks[count++] =
				(struct netpath_store_block){ last, .length = entry->length };
		free(entry);
		np_tables_step(&index->tables);
	}
	return np_tables_unlock(&index->tables, err) ?: (int64_t)count;
}
