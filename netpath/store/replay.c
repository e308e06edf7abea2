// SPDX-License-Identifier: MIT
/* Reading the catalog into the index. */
#include "base/codec.h"
#include "base/interrupt.h"
#include "store/catalog.h"

/* No clock gets there, so one that starts below it never wraps. */
#define MAX_CLOCK (1ULL << 63)

struct replay {
	struct np_catalog *catalog;
	struct np_index *index;
	const struct netpath_store_key *only;
	struct np_reader changes;
};

/* Takes the key of a change. Returns whether the index is to have that block. */
static bool read_key(struct replay *replay, struct netpath_store_key *key)
{
	np_get_into(&replay->changes, key, sizeof(*key));
	return !replay->only || !memcmp(key, replay->only, sizeof(*key));
}

/* A time of 0 is later than all before it. */
static u64 read_time(struct replay *replay, size_t width)
{
	u64 used = np_get(&replay->changes, width);

	if (!used || used > MAX_CLOCK)
		return ++replay->index->clock;
	if (used > replay->index->clock)
		replay->index->clock = used;
	return used;
}

static void remove_block(struct np_index *index, const struct netpath_store_key *key)
{
	struct np_entry *old = np_index_find(index, key);

	if (old)
		np_index_remove(index, old);
	free(old);
}

/* Whatever the catalog says, no two blocks share space, and none lies outside. */
static void replay_add(struct replay *replay, bool is_old)
{
	struct np_reader *changes = &replay->changes;
	struct np_index *index = replay->index;
	struct netpath_store_key key;
	bool wanted = read_key(replay, &key);
	u64 length = np_get(changes, is_old ? 8 : 5), model = np_get(changes, is_old ? 0 : 2);
	u64 used = read_time(replay, is_old ? 0 : 8), taken = 0;
	struct np_entry *entry;

	changes->bad |= length > NETPATH_STORE_MAX_BLOCK || model > NETPATH_STORE_MAX_MODELS;
	entry = changes->bad || !wanted ? NULL : np_entry_new(index, &key, length);
	if (!entry) {
		np_get_bytes(changes, DIV_ROUND_UP(length, NP_PIECE) * sizeof(*entry->pieces));
		return;
	}
	entry->model = model;
	entry->used = used;
	for (u64 i = 0; i < np_nr_pieces(entry); i++) {
		entry->pieces[i].offset = np_get(changes, 8);
		entry->pieces[i].checksum = np_get(changes, 8);
		changes->bad |= entry->pieces[i].offset % NP_SECTOR;
	}
	remove_block(index, &key);
	while (taken < np_nr_pieces(entry) && !changes->bad &&
	       np_space_take(&index->tables, entry->pieces[taken].offset,
			     np_piece_space(entry, taken)))
		taken++;
	if (taken == np_nr_pieces(entry)) {
		np_index_insert(index, entry);
	} else {
		np_entry_free_space(index, entry, taken);
		replay->catalog->outdated = true;
	}
	free(entry);
}

static void replay_use(struct replay *replay)
{
	struct netpath_store_key key;
	struct np_entry *entry = read_key(replay, &key) ? np_index_find(replay->index, &key) : NULL;
	u64 used = read_time(replay, 8);

	if (entry)
		np_index_touch(replay->index, entry, used);
	free(entry);
}

static void replay_model(struct replay *replay)
{
	u64 model = np_get(&replay->changes, 2);
	char name[NP_MODEL_TEXT];

	np_get_string(&replay->changes, name, sizeof(name));
	replay->changes.bad |= !model || model > NETPATH_STORE_MAX_MODELS;
	if (!replay->changes.bad && !replay->only)
		np_index_name_model(replay->index, model, name);
}

static void replay_note(struct replay *replay, bool added)
{
	u64 id = np_get(&replay->changes, 8);
	struct np_note note;

	np_get_into(&replay->changes, &note, sizeof(note));
	if (replay->changes.bad || replay->only)
		return;
	if (added)
		np_notes_add(replay->catalog->notes, id, &note);
	else
		np_notes_remove(replay->catalog->notes, id, &note, UINT64_MAX);
}

static bool replay_changes(struct replay *replay, const struct np_disk_record *record)
{
	struct np_reader *changes = &replay->changes;
	struct netpath_store_key key;

	*changes = (struct np_reader){ replay->catalog->record + NP_RECORD_HEADER, record->length,
				       record->type != NP_RECORD_CHANGES &&
					       record->type != NP_RECORD_SORTED };
	while (changes->left && !changes->bad && !replay->index->tables.error) {
		u64 change = np_get(changes, 1);

		switch (change) {
		case NP_CHANGE_PADDING:
			return record->type == NP_RECORD_SORTED;
		case NP_CHANGE_OLD_ADD:
		case NP_CHANGE_ADD:
			replay_add(replay, change == NP_CHANGE_OLD_ADD);
			break;
		case NP_CHANGE_REMOVE:
			if (read_key(replay, &key))
				remove_block(replay->index, &key);
			break;
		case NP_CHANGE_USE:
			replay_use(replay);
			break;
		case NP_CHANGE_MODEL:
			replay_model(replay);
			break;
		case NP_CHANGE_NOTE:
		case NP_CHANGE_UNNOTE:
			replay_note(replay, change == NP_CHANGE_NOTE);
			break;
		default:
			return false;
		}
	}
	return !changes->bad;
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

static struct np_disk_log_cursor sorted_cursor(const struct np_disk_log *log, u64 number)
{
	return (struct np_disk_log_cursor){ log->committed.start + number * 2 * NP_RECORD_BYTES,
					    number };
}

static bool find_sorted(struct np_disk_log *log, u64 number, struct np_disk_record *record)
{
	struct np_disk_log_cursor cursor = sorted_cursor(log, number);

	return np_disk_log_peek(log, cursor.offset, record) && record->number == number &&
	       record->type == NP_RECORD_SORTED && record->length == NP_MAX_PAYLOAD;
}

static bool read_sorted(struct np_catalog *catalog, u64 number, struct np_disk_record *record)
{
	return find_sorted(&catalog->log, number, record) &&
	       !np_disk_log_read(&catalog->log, record, catalog->record, NULL);
}

/*
 * Replay the one sorted record that can have the key. Returns how many records that has dealt
 * with; damage makes them fewer, and the rest are then read one by one.
 */
static u64 search_sorted(struct replay *replay)
{
	struct np_catalog *catalog = replay->catalog;
	const u8 *first_key = catalog->record + NP_RECORD_HEADER + 1;
	u64 count = 0, low = 0, high = np_disk_log_bytes(&catalog->log) / (2 * NP_RECORD_BYTES);
	struct np_disk_record record;

	while (count < high) {
		u64 middle = (count + high) / 2;

		if (find_sorted(&catalog->log, middle, &record))
			count = middle + 1;
		else
			high = middle;
	}
	while (high - low > 1) {
		u64 middle = (low + high) / 2;

		if (!read_sorted(catalog, middle, &record))
			return 0;
		if (memcmp(first_key, replay->only, sizeof(*replay->only)) <= 0)
			low = middle;
		else
			high = middle;
	}
	return count && read_sorted(catalog, low, &record) && replay_changes(replay, &record) ?
		       count :
		       0;
}

int np_catalog_replay(struct np_catalog *catalog, const struct netpath_store_key *only,
		      struct netpath_error *err)
{
	struct np_index *index = catalog->index;
	struct replay replay = { catalog, index, only };
	struct np_disk_log_cursor cursor;
	struct np_disk_record record;
	u64 nr_sorted;
	int ret;

	np_tables_lock(&index->tables);
	np_index_clear(index);
	*catalog->notes = (struct np_notes){ &index->tables };
	if (!catalog->log.file)
		return np_tables_unlock(&index->tables, err);
	nr_sorted = only ? search_sorted(&replay) : 0;
	cursor = sorted_cursor(&catalog->log, nr_sorted);
	while ((ret = np_disk_log_next(&catalog->log, &cursor, &record, err)) >= 0) {
		lose_records(catalog, cursor.lost);
		if (!ret)
			break;
		ret = np_interrupted(err) ?:
			      np_disk_log_read(&catalog->log, &record, catalog->record, err);
		if (ret && ret != -EBADMSG)
			break;
		lose_records(catalog, ret || !replay_changes(&replay, &record));
		nr_sorted += record.type == NP_RECORD_SORTED;
	}
	catalog->sorted_bytes =
		min_u64(nr_sorted * 2 * NP_RECORD_BYTES, np_disk_log_bytes(&catalog->log));
	catalog->saved_clock = index->clock;
	catalog->outdated |= catalog->lost_records || catalog->log.degraded;
	index->reordered = false;
	return np_tables_unlock(&index->tables, err) ?: ret;
}
