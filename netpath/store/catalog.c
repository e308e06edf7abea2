// SPDX-License-Identifier: MIT
#include "base/codec.h"
#include "base/interrupt.h"
#include "store/catalog.h"

#define RECORD_BYTES   (256 * KiB)
#define MAX_PAYLOAD    (RECORD_BYTES - NP_RECORD_HEADER)
#define RECORD_CHANGES 1

enum {
	CHANGE_ADD = 1,
	CHANGE_REMOVE
};
#define REMOVE_BYTES (1 + NETPATH_STORE_KEY_BYTES)
#define ADD_BYTES    (REMOVE_BYTES + 8)
#define PIECE_BYTES  16

const struct np_disk_log_kind np_catalog_kind = { "NPSTORE", "a store",
						  "'netpath store format' starts afresh",
						  MAX_PAYLOAD };

int np_catalog_init(struct np_catalog *catalog, struct np_index *index, struct np_lease *lease,
		    struct netpath_error *err)
{
	catalog->index = index;
	catalog->lease = lease;
	catalog->record = aligned_alloc(NP_SECTOR, RECORD_BYTES);
	return catalog->record ? 0 : np_fail_nomem(err);
}

void np_catalog_free(struct np_catalog *catalog)
{
	free(catalog->record);
}

/* Whatever the catalog says, no two blocks share space, and none lies outside. */
static void replay_add(struct np_catalog *catalog, const struct netpath_store_key *key,
		       struct np_reader *changes)
{
	struct np_index *index = catalog->index;
	u64 length = np_get(changes, 8), taken = 0;
	struct np_entry *entry;

	changes->bad |= length > NETPATH_STORE_MAX_BLOCK;
	entry = changes->bad ? NULL : np_entry_new(index, key, length);
	if (!entry)
		return;
	for (u64 i = 0; i < np_nr_pieces(entry); i++) {
		entry->pieces[i].offset = np_get(changes, 8);
		entry->pieces[i].checksum = np_get(changes, 8);
		changes->bad |= entry->pieces[i].offset % NP_SECTOR;
	}
	while (taken < np_nr_pieces(entry) && !changes->bad &&
	       np_space_take(&index->tables, entry->pieces[taken].offset,
			     np_piece_space(entry, taken)))
		taken++;
	if (taken == np_nr_pieces(entry)) {
		np_index_insert(index, entry);
	} else {
		np_entry_free_space(index, entry, taken);
		catalog->outdated = true;
	}
	free(entry);
}

static bool replay_changes(struct np_catalog *catalog, const struct np_disk_record *record)
{
	struct np_reader changes = { catalog->record + NP_RECORD_HEADER, record->length,
				     record->type != RECORD_CHANGES };

	while (changes.left && !changes.bad && !catalog->index->tables.error) {
		u64 change = np_get(&changes, 1);
		struct netpath_store_key key;
		struct np_entry *old;

		np_get_into(&changes, &key, sizeof(key));
		old = np_index_find(catalog->index, &key);
		if (old)
			np_index_remove(catalog->index, old);
		free(old);
		if (change == CHANGE_ADD)
			replay_add(catalog, &key, &changes);
		else
			changes.bad |= change != CHANGE_REMOVE;
	}
	return !changes.bad;
}

/* A lost record may have replaced any earlier block, whose bytes would then be wrong. */
static void lose_records(struct np_catalog *catalog, u64 count)
{
	struct np_entry *entry;

	catalog->lost_records += count;
	while (count && (entry = np_index_used_after(catalog->index, 0))) {
		np_index_remove(catalog->index, entry);
		free(entry);
	}
}

int np_catalog_replay(struct np_catalog *catalog, struct netpath_error *err)
{
	struct np_disk_log_cursor cursor = {};
	struct np_disk_record record;
	int ret;

	np_tables_lock(&catalog->index->tables);
	np_index_clear(catalog->index);
	while ((ret = np_disk_log_next(&catalog->log, &cursor, &record, err)) >= 0) {
		lose_records(catalog, cursor.lost);
		if (!ret)
			break;
		ret = np_interrupted(err) ?:
			      np_disk_log_read(&catalog->log, &record, catalog->record, err);
		if (ret && ret != -EBADMSG)
			break;
		lose_records(catalog, ret || !replay_changes(catalog, &record));
	}
	catalog->outdated |= catalog->lost_records || catalog->log.degraded;
	return np_tables_unlock(&catalog->index->tables, err) ?: ret;
}

/* At most, with the twins. Each record is at least half full. */
static u64 rewritten_size(u64 nr_blocks, u64 nr_pieces)
{
	u64 payload = nr_blocks * ADD_BYTES + nr_pieces * PIECE_BYTES;

	return 2 * (payload + (2 * payload / MAX_PAYLOAD + 1) * (NP_SECTOR + NP_RECORD_HEADER));
}

/* With the log in about a third of its area, a rewrite has room before or behind it. */
static u64 longest_log(const struct np_catalog *catalog)
{
	return (catalog->log.limit - NP_SECTOR) / 3;
}

bool np_catalog_fits(const struct np_catalog *catalog, u64 nr_blocks, u64 nr_pieces)
{
	return rewritten_size(nr_blocks, nr_pieces) <= longest_log(catalog) / 2;
}

static u8 *start_change(struct np_catalog *catalog, u8 change, const struct netpath_store_key *key,
			u64 size)
{
	u8 *at = catalog->record + NP_RECORD_HEADER + catalog->length;

	catalog->length += size;
	np_put(&at, change, 1);
	np_put_bytes(&at, key, sizeof(*key));
	return at;
}

static u64 add_size(const struct np_entry *entry)
{
	return ADD_BYTES + np_nr_pieces(entry) * PIECE_BYTES;
}

void np_catalog_add(struct np_catalog *catalog, const struct np_entry *entry)
{
	u8 *at = start_change(catalog, CHANGE_ADD, &entry->key, add_size(entry));

	np_put(&at, entry->length, 8);
	for (u64 i = 0; i < np_nr_pieces(entry); i++) {
		np_put(&at, entry->pieces[i].offset, 8);
		np_put(&at, entry->pieces[i].checksum, 8);
	}
}

void np_catalog_remove(struct np_catalog *catalog, const struct netpath_store_key *key)
{
	/* Only evictions can be this many. */
	if (catalog->length + REMOVE_BYTES > MAX_PAYLOAD)
		catalog->outdated = true;
	else
		start_change(catalog, CHANGE_REMOVE, key, REMOVE_BYTES);
}

static int append(struct np_catalog *catalog, struct netpath_error *err)
{
	struct np_disk_record record = { .type = RECORD_CHANGES,
					 .length = catalog->length,
					 .has_twin = true };

	catalog->length = 0;
	if (!record.length)
		return 0;
	return np_lease_check(catalog->lease, err) ?:
		       np_disk_log_append(&catalog->log, &record, catalog->record, err);
}

static int finish(struct np_catalog *catalog, int ret, struct netpath_error *err)
{
	ret = ret ?: append(catalog, err);
	catalog->length = 0;
	if (!ret)
		ret = np_lease_renew(catalog->lease, err);
	if (!ret)
		return np_disk_log_commit(&catalog->log, err);
	np_disk_log_abort(&catalog->log);
	return ret;
}

int np_catalog_commit(struct np_catalog *catalog, struct netpath_error *err)
{
	return catalog->length ? finish(catalog, 0, err) : 0;
}

int np_catalog_rewrite(struct np_catalog *catalog, struct netpath_error *err)
{
	struct np_index *index = catalog->index;
	struct np_entry *entry;
	u64 used = 0;
	int ret = 0;

	catalog->length = 0;
	np_tables_lock(&index->tables);
	np_disk_log_rewrite(&catalog->log, rewritten_size(index->nr_blocks, index->nr_pieces));
	while (!ret && (entry = np_index_used_after(index, used))) {
		if (catalog->length + add_size(entry) > MAX_PAYLOAD)
			ret = append(catalog, err);
		np_catalog_add(catalog, entry);
		used = entry->used;
		free(entry);
	}
	index->reordered = false;
	ret = finish(catalog, np_tables_unlock(&index->tables, err) ?: ret, err);
	catalog->outdated &= !!ret;
	return ret;
}

/* Too long to take another record, or longer than replaying it is worth. */
static bool needs_rewrite(struct np_catalog *catalog)
{
	const struct np_index *index = catalog->index;
	u64 bytes = np_disk_log_bytes(&catalog->log);

	/* The counts change only under the write lock. */
	return catalog->outdated || bytes + 2 * RECORD_BYTES > longest_log(catalog) ||
	       bytes > 2 * rewritten_size(index->nr_blocks, index->nr_pieces) + MiB;
}

int np_catalog_prepare(struct np_catalog *catalog, struct netpath_error *err)
{
	return needs_rewrite(catalog) ? np_catalog_rewrite(catalog, err) : 0;
}

int np_catalog_commit_removals(struct np_catalog *catalog, struct netpath_error *err)
{
	int ret = needs_rewrite(catalog) ? np_catalog_rewrite(catalog, err) :
					   np_catalog_commit(catalog, err);

	catalog->outdated |= !!ret;
	return ret;
}
