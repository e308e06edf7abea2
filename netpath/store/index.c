// SPDX-License-Identifier: MIT
#include "store/index.h"

static size_t entry_size(u64 length)
{
	return sizeof(struct np_entry) +
	       DIV_ROUND_UP(length, NP_PIECE) * sizeof(struct np_stored_piece);
}

static struct np_entry *alloc_entry(struct np_index *index, size_t size)
{
	struct np_entry *entry = calloc(1, size);

	if (!entry)
		index->tables.error = ENOMEM;
	return entry;
}

struct np_entry *np_entry_new(struct np_index *index, const struct netpath_store_key *key,
			      u64 length)
{
	struct np_entry *entry = alloc_entry(index, entry_size(length));

	if (entry) {
		entry->key = *key;
		entry->length = length;
	}
	return entry;
}

static struct np_entry *copy_entry(struct np_index *index, MDB_val row)
{
	struct np_entry *entry = alloc_entry(index, row.mv_size);

	return entry ? memcpy(entry, row.mv_data, row.mv_size) : NULL;
}

static struct np_entry *find(struct np_index *index, MDB_val key)
{
	MDB_val row;

	return np_table_get(&index->tables, NP_BY_KEY, key, &row) ? copy_entry(index, row) : NULL;
}

struct np_entry *np_index_find(struct np_index *index, const struct netpath_store_key *key)
{
	return find(index, np_val(*key));
}

struct np_entry *np_index_after(struct np_index *index, const struct netpath_store_key *key)
{
	/* With a zero added, a key sorts just after itself. */
	u8 bound[sizeof(*key) + 1] = {};
	MDB_val wanted = { key ? sizeof(bound) : 1, bound }, row;

	if (key)
		memcpy(bound, key, sizeof(*key));
	return np_table_seek(&index->tables, NP_BY_KEY, &wanted, &row) ? copy_entry(index, row) :
									 NULL;
}

struct np_entry *np_index_used_after(struct np_index *index, u64 used)
{
	u64 bound = htobe64(used + 1);
	MDB_val wanted = np_val(bound), key;

	return np_table_seek(&index->tables, NP_BY_AGE, &wanted, &key) ? find(index, key) : NULL;
}

void np_index_save(struct np_index *index, const struct np_entry *entry)
{
	np_table_put(&index->tables, NP_BY_KEY, np_val(entry->key),
		     (MDB_val){ entry_size(entry->length), (void *)entry });
}

static void add_as_newest(struct np_index *index, struct np_entry *entry)
{
	u64 used = htobe64(entry->used = ++index->clock);

	np_table_put(&index->tables, NP_BY_AGE, np_val(used), np_val(entry->key));
	np_index_save(index, entry);
}

static void forget_age(struct np_index *index, const struct np_entry *entry)
{
	u64 used = htobe64(entry->used);

	np_table_delete(&index->tables, NP_BY_AGE, np_val(used));
}

void np_index_touch(struct np_index *index, struct np_entry *entry)
{
	if (entry->used == index->clock)
		return;
	forget_age(index, entry);
	add_as_newest(index, entry);
	index->reordered = true;
}

void np_index_relocate(struct np_index *index, const struct np_entry *moved)
{
	struct np_entry *entry = np_index_find(index, &moved->key);

	if (!entry)
		return;
	memcpy(entry->pieces, moved->pieces, np_nr_pieces(entry) * sizeof(*entry->pieces));
	np_index_save(index, entry);
	free(entry);
}

static void free_place(struct np_index *index, const struct np_entry *entry, u64 piece)
{
	if (entry->pieces[piece].offset != NP_NOWHERE)
		np_space_free(&index->tables, entry->pieces[piece].offset,
			      np_piece_space(entry, piece));
}

void np_piece_free_space(struct np_index *index, struct np_entry *entry, u64 piece)
{
	free_place(index, entry, piece);
	entry->pieces[piece].offset = NP_NOWHERE;
}

void np_entry_free_space(struct np_index *index, const struct np_entry *entry, u64 nr_pieces)
{
	for (u64 i = 0; i < nr_pieces; i++)
		free_place(index, entry, i);
}

void np_index_clear(struct np_index *index)
{
	np_tables_clear(&index->tables);
	np_space_free(&index->tables, 0, NP_SPACE_END);
	index->nr_blocks = 0;
	index->nr_pieces = 0;
	index->bytes = 0;
}

void np_index_remove(struct np_index *index, const struct np_entry *entry)
{
	forget_age(index, entry);
	np_table_delete(&index->tables, NP_BY_KEY, np_val(entry->key));
	np_entry_free_space(index, entry, np_nr_pieces(entry));
	index->nr_blocks--;
	index->nr_pieces -= np_nr_pieces(entry);
	index->bytes -= np_whole_sectors(entry->length);
}

void np_index_insert(struct np_index *index, struct np_entry *entry)
{
	struct np_entry *old = np_index_find(index, &entry->key);

	if (old)
		np_index_remove(index, old);
	free(old);
	entry->inserted = index->clock + 1;
	add_as_newest(index, entry);
	index->nr_blocks++;
	index->nr_pieces += np_nr_pieces(entry);
	index->bytes += np_whole_sectors(entry->length);
}
