// SPDX-License-Identifier: MIT
#include "store/index.h"

/* A row is an entry without its key. */
#define ROW_START offsetof(struct np_entry, length)

struct model_row {
	u16 model;
	struct netpath_store_key key;
};

static size_t entry_size(u64 length)
{
	return sizeof(struct np_entry) +
	       DIV_ROUND_UP(length, NP_PIECE) * sizeof(struct np_stored_piece);
}

static struct np_entry *alloc_entry(struct np_index *index, const void *key, size_t size)
{
	struct np_entry *entry = calloc(1, size);

	if (entry)
		memcpy(&entry->key, key, sizeof(entry->key));
	else
		index->tables.error = ENOMEM;
	return entry;
}

struct np_entry *np_entry_new(struct np_index *index, const struct netpath_store_key *key,
			      u64 length)
{
	struct np_entry *entry = alloc_entry(index, key, entry_size(length));

	if (entry)
		entry->length = length;
	return entry;
}

static struct np_entry *copy_entry(struct np_index *index, MDB_val key, MDB_val row)
{
	struct np_entry *entry = alloc_entry(index, key.mv_data, ROW_START + row.mv_size);

	if (entry)
		memcpy((char *)entry + ROW_START, row.mv_data, row.mv_size);
	return entry;
}

static struct np_entry *find(struct np_index *index, MDB_val key)
{
	MDB_val row;

	if (!np_table_get(&index->tables, NP_BY_KEY, key, &row))
		return NULL;
	return copy_entry(index, key, row);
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
	if (!np_table_seek(&index->tables, NP_BY_KEY, &wanted, &row))
		return NULL;
	return copy_entry(index, wanted, row);
}

struct np_entry *np_index_used_after(struct np_index *index, u64 used)
{
	u64 bound = htobe64(used + 1);
	MDB_val wanted = np_val(bound), key;

	return np_table_seek(&index->tables, NP_BY_AGE, &wanted, &key) ? find(index, key) : NULL;
}

struct np_entry *np_index_find_piece(struct np_index *index, u64 offset, u64 *piece)
{
	u64 bound = htobe64(offset + 1);
	MDB_val wanted = np_val(bound), key;
	struct np_entry *entry;

	entry = np_table_seek(&index->tables, NP_BY_PLACE, &wanted, &key) ? find(index, key) : NULL;
	for (*piece = 0; entry && *piece < np_nr_pieces(entry); ++*piece)
		if (offset - entry->pieces[*piece].offset < np_piece_space(entry, *piece))
			return entry;
	free(entry);
	return NULL;
}

static void map_places(struct np_index *index, const struct np_entry *entry, bool mapped)
{
	for (u64 i = 0; index->maps_places && i < np_nr_pieces(entry); i++) {
		u64 end = htobe64(entry->pieces[i].offset + np_piece_space(entry, i));

		if (mapped)
			np_table_put(&index->tables, NP_BY_PLACE, np_val(end), np_val(entry->key));
		else
			np_table_delete(&index->tables, NP_BY_PLACE, np_val(end));
	}
}

bool np_index_next_of_model(struct np_index *index, u32 model, struct netpath_store_key *key,
			    bool first)
{
	struct model_row bound[2] = { { model, *key } }, found;
	MDB_val wanted = { first ? sizeof(found.model) : sizeof(found) + 1, bound }, nothing;

	if (!np_table_seek(&index->tables, NP_BY_MODEL, &wanted, &nothing))
		return false;
	memcpy(&found, wanted.mv_data, sizeof(found));
	*key = found.key;
	return found.model == model;
}

u32 np_index_find_model(const struct np_index *index, const char *name)
{
	for (u32 i = 1; i <= index->last_model; i++)
		if (index->models[i].name && !strcmp(index->models[i].name, name))
			return i;
	return 0;
}

static u64 name_bytes(const struct np_model *model)
{
	return model->nr_blocks && model->name ? strlen(model->name) + 4 : 0;
}

void np_index_name_model(struct np_index *index, u32 model, const char *name)
{
	struct np_model *named = &index->models[model];
	u32 before = np_index_find_model(index, name);

	if (before == model)
		return;
	/* A name that had lost its blocks has been given another number since. */
	if (before && !index->models[before].nr_blocks) {
		free(index->models[before].name);
		index->models[before].name = NULL;
	}
	index->name_bytes -= name_bytes(named);
	free(named->name);
	named->name = strdup(name);
	if (!named->name)
		index->tables.error = ENOMEM;
	index->name_bytes += name_bytes(named);
	index->last_model = max_u64(index->last_model, model);
}

u32 np_index_add_model(struct np_index *index, const char *name)
{
	u32 model = np_index_find_model(index, name);

	for (u32 i = 1; !model && i <= NETPATH_STORE_MAX_MODELS; i++)
		if (!index->models[i].nr_blocks)
			model = i;
	if (model)
		np_index_name_model(index, model, name);
	return model;
}

/* @change is 1 or -1. */
static void account(struct np_index *index, const struct np_entry *entry, int change)
{
	struct model_row row = { entry->model, entry->key };
	struct np_model *model = &index->models[entry->model];

	index->nr_blocks += change;
	index->nr_pieces += change * np_nr_pieces(entry);
	index->bytes += change * np_whole_sectors(entry->length);
	map_places(index, entry, change > 0);
	if (!entry->model)
		return;
	index->name_bytes -= name_bytes(model);
	model->nr_blocks += change;
	model->bytes += change * np_whole_sectors(entry->length);
	index->name_bytes += name_bytes(model);
	if (change > 0)
		np_table_put(&index->tables, NP_BY_MODEL, np_val(row), (MDB_val){ 0, &row });
	else
		np_table_delete(&index->tables, NP_BY_MODEL, np_val(row));
}

void np_index_save(struct np_index *index, const struct np_entry *entry)
{
	np_table_put(&index->tables, NP_BY_KEY, np_val(entry->key),
		     (MDB_val){ entry_size(entry->length) - ROW_START, (char *)entry + ROW_START });
}

static void save_with_age(struct np_index *index, struct np_entry *entry)
{
	u64 used = htobe64(entry->used);

	/* Only a catalog that was tampered with names one time twice. */
	while (!np_table_add(&index->tables, NP_BY_AGE, np_val(used), np_val(entry->key)))
		used = htobe64(entry->used = ++index->clock);
	np_index_save(index, entry);
}

static void forget_age(struct np_index *index, const struct np_entry *entry)
{
	u64 used = htobe64(entry->used);

	np_table_delete(&index->tables, NP_BY_AGE, np_val(used));
}

void np_index_touch(struct np_index *index, struct np_entry *entry, u64 used)
{
	if (entry->used >= used)
		return;
	forget_age(index, entry);
	entry->used = used;
	save_with_age(index, entry);
	index->reordered = true;
}

void np_index_relocate(struct np_index *index, const struct np_entry *moved)
{
	struct np_entry *entry = np_index_find(index, &moved->key);

	if (!entry)
		return;
	map_places(index, entry, false);
	memcpy(entry->pieces, moved->pieces, np_nr_pieces(entry) * sizeof(*entry->pieces));
	map_places(index, entry, true);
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

static void clear_models(struct np_index *index)
{
	for (u32 i = 1; i <= index->last_model; i++)
		free(index->models[i].name);
	memset(index->models, 0, sizeof(index->models));
	index->last_model = 0;
	index->name_bytes = 0;
}

void np_index_clear(struct np_index *index)
{
	np_tables_clear(&index->tables);
	np_space_free(&index->tables, 0, NP_SPACE_END);
	clear_models(index);
	index->clock = 0;
	index->nr_blocks = 0;
	index->nr_pieces = 0;
	index->bytes = 0;
}

void np_index_free(struct np_index *index)
{
	clear_models(index);
	np_tables_close(&index->tables);
}

void np_index_remove(struct np_index *index, const struct np_entry *entry)
{
	forget_age(index, entry);
	np_table_delete(&index->tables, NP_BY_KEY, np_val(entry->key));
	np_entry_free_space(index, entry, np_nr_pieces(entry));
	account(index, entry, -1);
}

void np_index_insert(struct np_index *index, struct np_entry *entry)
{
	struct np_entry *old = np_index_find(index, &entry->key);

	if (old)
		np_index_remove(index, old);
	free(old);
	entry->inserted = ++index->insertions;
	save_with_age(index, entry);
	account(index, entry, 1);
}
