// SPDX-License-Identifier: MIT
/*
 * Writing the catalog.
 *
 * A log that has grown too long is replaced by a new generation, which lists the index in the
 * order of the keys. A small one is written at once. A large one is compacted beside the
 * current one: each commit goes to both, and then lists some more blocks, in proportion to its
 * own size. So no call waits for work that grows with the store.
 */
#include "base/codec.h"
#include "store/catalog.h"

#define KEYED_BYTES (1 + NETPATH_STORE_KEY_BYTES)
#define ADD_BYTES   (KEYED_BYTES + 15)
#define PIECE_BYTES 16
#define USE_BYTES   (KEYED_BYTES + 8)
#define NOTE_BYTES  (KEYED_BYTES + 9)

/* A record and its twin. */
#define STRIDE (2 * NP_RECORD_BYTES)

#define MAX_AT_ONCE (8 * MiB)
/* A compaction lists so many bytes for each that is committed. */
#define PACE	      8
#define FREED_AT_ONCE (8 * MiB)

/* What a search reads besides the sorted records: after a close, and after uses alone. */
#define TAIL_AT_CLOSE (2 * MiB)
#define TAIL_OF_USES  (16 * MiB)

const struct np_disk_log_kind np_catalog_kind = { "NPSTORE", "a store",
						  "'netpath store format' starts afresh",
						  NP_MAX_PAYLOAD, .later_versions = 1 };

int np_catalog_init(struct np_catalog *catalog, struct np_index *index, struct np_notes *notes,
		    struct np_lease *lease, struct netpath_error *err)
{
	catalog->index = index;
	catalog->notes = notes;
	catalog->lease = lease;
	catalog->record = aligned_alloc(NP_SECTOR, NP_RECORD_BYTES);
	return catalog->record ? 0 : np_fail_nomem(err);
}

void np_catalog_free(struct np_catalog *catalog)
{
	free(catalog->changes.data);
	free(catalog->record);
}

/* At most, with the twins. A sorted record is padded by less than the block that comes next. */
static u64 rewritten_size(const struct np_catalog *catalog)
{
	const struct np_index *index = catalog->index;
	u64 payload = index->nr_blocks * ADD_BYTES + index->name_bytes +
		      (index->nr_pieces + index->bytes / NP_PIECE) * PIECE_BYTES +
		      (catalog->notes->count + 1) * NOTE_BYTES;

	return 2 * (payload + (payload / NP_MAX_PAYLOAD + 2) * (NP_SECTOR + NP_RECORD_HEADER));
}

/* With the log in a third of its area, the next generation has room before or behind it. */
static u64 longest_log(const struct np_catalog *catalog)
{
	return (catalog->log.limit - NP_SECTOR) / 3;
}

bool np_catalog_fits(const struct np_catalog *catalog)
{
	u64 limit = catalog->compaction.running ? catalog->compaction.limit : catalog->log.limit;

	return !catalog->log.file || rewritten_size(catalog) <= limit / 9 * 2;
}

static u32 last_payload_length(const struct np_catalog *catalog)
{
	u32 length;

	memcpy(&length, catalog->changes.data + catalog->last_payload, sizeof(length));
	return length;
}

static bool fits_last_payload(const struct np_catalog *catalog, u64 size)
{
	return catalog->changes.length && last_payload_length(catalog) + size <= NP_MAX_PAYLOAD;
}

/* The caller appends the rest of its @size. */
static struct np_bytes *start_change(struct np_catalog *catalog, enum np_change change, u64 size)
{
	struct np_bytes *changes = &catalog->changes;
	u32 length;

	if (!changes->bad && !fits_last_payload(catalog, size)) {
		catalog->last_payload = changes->length;
		np_bytes_put(changes, 0, sizeof(length));
	}
	if (changes->bad)
		return changes;
	length = last_payload_length(catalog) + size;
	memcpy(changes->data + catalog->last_payload, &length, sizeof(length));
	np_bytes_put(changes, change, 1);
	return changes;
}

static u64 add_size(const struct np_entry *entry)
{
	return ADD_BYTES + np_nr_pieces(entry) * PIECE_BYTES;
}

void np_catalog_add(struct np_catalog *catalog, const struct np_entry *entry)
{
	struct np_bytes *change = start_change(catalog, NP_CHANGE_ADD, add_size(entry));

	np_bytes_append(change, &entry->key, sizeof(entry->key));
	np_bytes_put(change, entry->length, 5);
	np_bytes_put(change, entry->model, 2);
	np_bytes_put(change, entry->used, 8);
	for (u64 i = 0; i < np_nr_pieces(entry); i++) {
		np_bytes_put(change, entry->pieces[i].offset, 8);
		np_bytes_put(change, entry->pieces[i].checksum, 8);
	}
}

void np_catalog_name_model(struct np_catalog *catalog, u32 model)
{
	const char *name = catalog->index->models[model].name ?: "";
	struct np_bytes *change = start_change(catalog, NP_CHANGE_MODEL, 4 + strlen(name));

	np_bytes_put(change, model, 2);
	np_bytes_put_string(change, name);
}

void np_catalog_remove(struct np_catalog *catalog, const struct netpath_store_key *key)
{
	np_bytes_append(start_change(catalog, NP_CHANGE_REMOVE, KEYED_BYTES), key, sizeof(*key));
}

static void add_use(struct np_catalog *catalog, const struct netpath_store_key *key, u64 used)
{
	np_bytes_append(start_change(catalog, NP_CHANGE_USE, USE_BYTES), key, sizeof(*key));
	np_bytes_put(&catalog->changes, used, 8);
}

void np_catalog_note(struct np_catalog *catalog, enum np_change change, u64 id,
		     const struct np_note *note)
{
	np_bytes_put(start_change(catalog, change, NOTE_BYTES), id, 8);
	np_bytes_append(&catalog->changes, note, sizeof(*note));
}

/* The changes stay, for the other generation. */
static int append(struct np_catalog *catalog, struct np_disk_log *log, enum np_record_type type,
		  struct netpath_error *err)
{
	struct np_reader changes = { catalog->changes.data, catalog->changes.length };
	u8 *payload = catalog->record + NP_RECORD_HEADER;
	int ret = catalog->changes.bad ? np_fail_nomem(err) : 0;

	while (!ret && changes.left) {
		struct np_disk_record record = { .type = type, .has_twin = true };

		np_get_into(&changes, &record.length, sizeof(record.length));
		np_get_into(&changes, payload, record.length);
		if (type == NP_RECORD_SORTED) {
			memset(payload + record.length, 0, NP_MAX_PAYLOAD - record.length);
			record.length = NP_MAX_PAYLOAD;
		}
		catalog->log.version = 2;
		ret = np_lease_check(catalog->lease, err) ?:
			      np_disk_log_append(log, &record, catalog->record, err);
	}
	return ret;
}

static void stop_compaction(struct np_catalog *catalog)
{
	if (catalog->compaction.running)
		catalog->log.limit = catalog->compaction.limit;
	catalog->compaction.running = false;
}

static int finish(struct np_catalog *catalog, int ret, struct netpath_error *err)
{
	ret = ret ?: np_lease_renew(catalog->lease, err) ?: np_disk_log_commit(&catalog->log, err);
	if (!ret)
		return 0;
	/* This also frees what a compaction has written. */
	np_disk_log_abort(&catalog->log);
	stop_compaction(catalog);
	return ret;
}

/* All that the index has besides its blocks. */
static void list_the_rest(struct np_catalog *catalog)
{
	struct np_index *index = catalog->index;
	struct np_note note = {};
	u64 id = 0;

	for (u32 i = 1; i <= index->last_model; i++)
		if (index->models[i].nr_blocks)
			np_catalog_name_model(catalog, i);
	if (catalog->notes->self)
		np_catalog_note(catalog, NP_CHANGE_NOTE, catalog->notes->self, &note);
	while (np_notes_next(catalog->notes, &id, &note)) {
		np_catalog_note(catalog, NP_CHANGE_NOTE, id, &note);
		np_tables_step(&index->tables);
	}
}

/* Append the next record of the index to @log. Returns 1 if more follow. */
static int list_some(struct np_catalog *catalog, struct np_disk_log *log, enum np_record_type type,
		     struct netpath_error *err)
{
	typeof(catalog->compaction) *at = &catalog->compaction;
	struct np_index *index = catalog->index;
	struct np_entry *entry;
	bool more;
	int ret;

	np_bytes_clear(&catalog->changes);
	np_tables_lock(&index->tables);
	while ((entry = np_index_after(index, at->has_key ? &at->key : NULL)) &&
	       (!catalog->changes.length || fits_last_payload(catalog, add_size(entry)))) {
		np_catalog_add(catalog, entry);
		at->key = entry->key;
		at->has_key = true;
		free(entry);
		np_tables_step(&index->tables);
	}
	more = entry;
	free(entry);
	if (!more)
		list_the_rest(catalog);
	ret = np_tables_unlock(&index->tables, err) ?:
		      append(catalog, log, more ? type : NP_RECORD_CHANGES, err);
	np_bytes_clear(&catalog->changes);
	return ret ?: more;
}

int np_catalog_rewrite(struct np_catalog *catalog, struct netpath_error *err)
{
	u64 sorted_bytes = 0;
	int ret;

	stop_compaction(catalog);
	catalog->compaction.has_key = false;
	np_disk_log_rewrite(&catalog->log, rewritten_size(catalog));
	while ((ret = list_some(catalog, &catalog->log, NP_RECORD_SORTED, err)) > 0)
		sorted_bytes += STRIDE;
	ret = finish(catalog, ret, err);
	if (ret)
		return ret;
	catalog->sorted_bytes = sorted_bytes;
	catalog->outdated = false;
	return 0;
}

/* How much the current log can grow until a compaction has finished. */
static u64 growth_meanwhile(const struct np_catalog *catalog)
{
	return rewritten_size(catalog) / (PACE - 1) + 2 * STRIDE;
}

/* Too long to take the changes, or longer than replaying it is worth. */
static bool is_too_long(const struct np_catalog *catalog)
{
	u64 bytes = np_disk_log_bytes(&catalog->log), size = rewritten_size(catalog);
	u64 next = size > MAX_AT_ONCE ? growth_meanwhile(catalog) : STRIDE;

	/* The counts change only under the write lock. */
	return bytes + 2 * catalog->changes.length > longest_log(catalog) ||
	       catalog->log.committed.end + next > catalog->log.limit || bytes > 2 * size + MiB;
}

static void start_compaction(struct np_catalog *catalog)
{
	struct np_disk_log *next = &catalog->compaction.log;
	u64 growth = np_whole_sectors(growth_meanwhile(catalog));

	catalog->compaction =
		(typeof(catalog->compaction)){ true, catalog->log, .limit = catalog->log.limit };
	next->committed.end += growth;
	np_disk_log_rewrite(next, rewritten_size(catalog) + 2 * growth);
	if (next->pending.start > catalog->log.committed.start)
		catalog->log.limit = next->pending.start;
}

/* The index and the log agree now. A compaction that fails is only put off. */
static void compact(struct np_catalog *catalog)
{
	struct np_disk_log *next = &catalog->compaction.log;
	int ret = 1;

	for (; ret > 0 && catalog->compaction.due >= STRIDE; catalog->compaction.due -= STRIDE)
		ret = list_some(catalog, next, NP_RECORD_CHANGES, NULL);
	if (ret > 0)
		return;
	stop_compaction(catalog);
	catalog->log.pending = next->pending;
	catalog->log.frees_later = true;
	catalog->compaction.freeing = !finish(catalog, ret, NULL);
	catalog->log.frees_later = false;
	if (catalog->compaction.freeing)
		catalog->sorted_bytes = 0;
}

int np_catalog_commit(struct np_catalog *catalog, struct netpath_error *err)
{
	u64 end = catalog->log.committed.end;
	int ret = 0;

	if (catalog->log.file && (catalog->changes.length || catalog->changes.bad)) {
		ret = append(catalog, &catalog->log, NP_RECORD_CHANGES, err);
		if (!ret && catalog->compaction.running &&
		    append(catalog, &catalog->compaction.log, NP_RECORD_CHANGES, NULL))
			stop_compaction(catalog);
		ret = finish(catalog, ret, err);
	}
	catalog->compaction.due += PACE * (catalog->log.committed.end - end);
	np_bytes_clear(&catalog->changes);
	return ret;
}

int np_catalog_sync(struct np_catalog *catalog, struct netpath_error *err)
{
	bool has_changes = catalog->changes.length, at_once = catalog->outdated;
	int ret;

	if (!catalog->log.file)
		return np_catalog_commit(catalog, err);
	if (!at_once && has_changes && !catalog->compaction.running && is_too_long(catalog))
		at_once = rewritten_size(catalog) <= MAX_AT_ONCE;
	ret = at_once ? np_catalog_rewrite(catalog, err) : np_catalog_commit(catalog, err);
	/* On a device, the log has come to the end of its room. */
	if (ret == -ENOSPC && !at_once && catalog->log.file->is_device)
		ret = np_catalog_rewrite(catalog, err);
	catalog->outdated |= !!ret;
	return ret ?: has_changes && !at_once ? np_catalog_prepare(catalog, err) : 0;
}

int np_catalog_prepare(struct np_catalog *catalog, struct netpath_error *err)
{
	if (!catalog->log.file)
		return 0;
	if (catalog->outdated)
		return np_catalog_rewrite(catalog, err);
	if (catalog->compaction.running)
		compact(catalog);
	else if (catalog->compaction.freeing && !is_too_long(catalog))
		catalog->compaction.freeing =
			np_disk_log_trim(&catalog->log, &catalog->compaction.freed, FREED_AT_ONCE);
	else if (is_too_long(catalog) && rewritten_size(catalog) > MAX_AT_ONCE)
		start_compaction(catalog);
	else if (is_too_long(catalog))
		return np_catalog_rewrite(catalog, err);
	return 0;
}

static u64 tail_bytes(const struct np_catalog *catalog)
{
	return np_disk_log_bytes(&catalog->log) - catalog->sorted_bytes +
	       2 * catalog->changes.length;
}

void np_catalog_close(struct np_catalog *catalog)
{
	struct np_index *index = catalog->index;
	u64 longest = TAIL_AT_CLOSE + 2 * (catalog->notes->count * NOTE_BYTES + index->name_bytes);
	u64 used = catalog->saved_clock;
	struct np_entry *entry;

	if (!catalog->log.file)
		return;
	np_tables_lock(&index->tables);
	while (index->reordered && tail_bytes(catalog) <= longest &&
	       (entry = np_index_used_after(index, used))) {
		used = entry->used;
		add_use(catalog, &entry->key, used);
		free(entry);
	}
	np_tables_unlock(&index->tables, NULL);
	if (catalog->compaction.running || catalog->compaction.freeing ||
	    tail_bytes(catalog) > longest)
		catalog->outdated = true;
	np_catalog_sync(catalog, NULL);
}

int np_catalog_record_use(struct np_catalog *catalog, const struct netpath_store_key *key)
{
	if (tail_bytes(catalog) > TAIL_OF_USES ||
	    np_disk_log_bytes(&catalog->log) + STRIDE > longest_log(catalog))
		return -ENOSPC;
	add_use(catalog, key, 0);
	return np_catalog_commit(catalog, NULL);
}
