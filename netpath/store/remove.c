// SPDX-License-Identifier: MIT
/* Removing blocks from a volume. Each batch is a commit, and others get their turn in between. */
#include "base/interrupt.h"
#include "store/volume.h"

int np_volume_delete(struct np_volume *volume, const struct np_caller *caller,
		     const struct np_key_batch *batch, struct netpath_error *err)
{
	struct np_entry *removed[NP_BATCH_BLOCKS];
	struct np_index *index = &volume->index;
	int ret = np_peers_check_quorum(caller, err) ?: np_volume_begin_write(volume, err);
	size_t count = 0;

	if (ret)
		return ret;
	np_tables_lock(&index->tables);
	for (size_t i = 0; i < batch->count; i++) {
		struct np_entry *entry = np_index_find(index, &batch->keys[i]);

		if (entry) {
			np_index_remove(index, entry);
			np_catalog_remove(&volume->catalog, &entry->key);
			removed[count++] = entry;
			batch->found[i] = true;
		}
		np_peers_note(volume, caller, NP_NOTE_BLOCK, &batch->keys[i]);
		np_tables_step(&index->tables);
	}
	ret = np_tables_unlock(&index->tables, err) ?: np_room_commit(volume, err);
	while (count--) {
		if (!ret)
			np_room_discard(volume, removed[count]);
		free(removed[count]);
	}
	np_volume_count_failure(volume, ret);
	np_volume_end_write(volume);
	return ret;
}

/* Step @key to the next block of the model, or with no @name to the next of all. */
static bool next_key(struct np_index *index, const char *name, u32 model,
		     struct netpath_store_key *key, bool first)
{
	struct np_entry *entry;

	if (name)
		return model && np_index_next_of_model(index, model, key, first);
	entry = np_index_after(index, first ? NULL : key);
	if (!entry)
		return false;
	*key = entry->key;
	free(entry);
	return true;
}

/* One pass in the order of the keys, so that puts meanwhile cannot keep it going. */
static int64_t remove_all_of(struct np_volume *volume, const char *name, struct netpath_error *err)
{
	struct netpath_store_key keys[NP_BATCH_BLOCKS], key = {};
	struct np_index *index = &volume->index;
	int64_t total = 0;

	for (bool first = true;; first = false) {
		bool found[NP_BATCH_BLOCKS] = {};
		struct np_key_batch batch = { NP_STORE_DELETE, 0, keys, 0, found };
		u32 model;
		int ret;

		np_tables_lock(&index->tables);
		model = name ? np_index_find_model(index, name) : 0;
		while (batch.count < NP_BATCH_BLOCKS &&
		       next_key(index, name, model, &key, first && !batch.count))
			keys[batch.count++] = key;
		ret = np_tables_unlock(&index->tables, err) ?:
			      np_interrupted(err)	    ?:
			      np_volume_delete(volume, NULL, &batch, err);
		for (size_t i = 0; i < batch.count; i++)
			total += found[i];
		if (ret || batch.count < NP_BATCH_BLOCKS)
			return ret ?: total;
	}
}

int64_t np_volume_drop(struct np_volume *volume, const struct np_caller *caller, const char *model,
		       struct netpath_error *err)
{
	int ret = np_peers_check_quorum(caller, err) ?: np_volume_begin_write(volume, err);
	struct netpath_store_key key;

	if (ret)
		return ret;
	netpath_store_name_key(model, strlen(model), &key);
	np_tables_lock(&volume->index.tables);
	np_peers_note(volume, caller, NP_NOTE_MODEL, &key);
	ret = np_tables_unlock(&volume->index.tables, err) ?: np_room_commit(volume, err);
	np_volume_end_write(volume);
	return ret ?: remove_all_of(volume, model, err);
}

static bool find_name(struct np_index *index, const struct netpath_store_key *key,
		      char name[NP_MODEL_TEXT])
{
	struct netpath_store_key hashed;
	bool found = false;

	np_tables_lock(&index->tables);
	for (u32 i = 1; i <= index->last_model && !found; i++) {
		const char *each = index->models[i].name ?: "";

		memcpy(name, each, strlen(each) + 1);
		netpath_store_name_key(name, strlen(name), &hashed);
		found = !memcmp(&hashed, key, sizeof(*key));
	}
	np_tables_unlock(&index->tables, NULL);
	return found;
}

int np_volume_catch_up(struct np_volume *volume, const struct np_note *notes, size_t count,
		       struct netpath_error *err)
{
	struct netpath_store_key keys[NP_BATCH_BLOCKS];
	bool found[NP_BATCH_BLOCKS];
	struct np_key_batch batch = { NP_STORE_DELETE, 0, keys, 0, found };
	char name[NP_MODEL_TEXT];
	int64_t ret = 0;

	for (size_t i = 0; i < count && ret >= 0; i++) {
		if (notes[i].kind == NP_NOTE_BLOCK) {
			keys[batch.count++] = notes[i].key;
		} else if (notes[i].kind == NP_NOTE_ALL) {
			np_disk_warn(
				volume->store.ctx,
				"evicting all blocks, since the cluster has replaced or deleted too many without this store to tell which");
			ret = remove_all_of(volume, NULL, err);
		} else if (find_name(&volume->index, &notes[i].key, name)) {
			ret = remove_all_of(volume, name, err);
		}
	}
	return ret < 0 ? (int)ret : np_volume_delete(volume, NULL, &batch, err);
}
