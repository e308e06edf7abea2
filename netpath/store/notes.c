// SPDX-License-Identifier: MIT
#include "store/notes.h"

struct row {
	u64 id; /* big-endian */
	struct np_note note;
	u8 zero; /* with it, a row sorts just after itself */
};

static MDB_val row_key(struct row *row, u64 id, const struct np_note *note)
{
	*row = (struct row){ htobe64(id), *note };
	return (MDB_val){ offsetof(struct row, zero), row };
}

struct np_store_peer *np_notes_peer(struct np_notes *notes, u64 id)
{
	for (u32 i = 0; i < notes->nr_peers; i++)
		if (notes->peers[i].id == id)
			return &notes->peers[i];
	return NULL;
}

bool np_notes_next(struct np_notes *notes, u64 *id, struct np_note *note)
{
	struct row row;
	MDB_val key = row_key(&row, *id, note), serial;

	key.mv_size++;
	if (!np_table_seek(notes->tables, NP_NOTES, &key, &serial))
		return false;
	memcpy(&row, key.mv_data, key.mv_size);
	*id = be64toh(row.id);
	*note = row.note;
	return true;
}

static void delete_row(struct np_notes *notes, struct np_store_peer *peer,
		       const struct np_note *note)
{
	struct row row;

	np_table_delete(notes->tables, NP_NOTES, row_key(&row, peer->id, note));
	notes->count--;
	peer->nr_notes -= note->kind != NP_NOTE_MET;
	peer->missed_all &= note->kind != NP_NOTE_ALL;
}

/* NP_NOTE_ALL stays, so that whoever gets the lock meanwhile sees a debt. */
static void delete_details(struct np_notes *notes, struct np_store_peer *peer)
{
	struct np_note note = { NP_NOTE_ALL };
	u64 id = peer->id;

	while (np_notes_next(notes, &id, &note) && id == peer->id) {
		delete_row(notes, peer, &note);
		np_tables_step(notes->tables);
	}
}

void np_notes_add(struct np_notes *notes, u64 id, const struct np_note *note)
{
	struct np_store_peer *peer = np_notes_peer(notes, id);
	u64 serial = ++notes->serial;
	struct row row;
	MDB_val key = row_key(&row, id, note);

	if (note->kind == NP_NOTE_SELF) {
		notes->self = id;
		return;
	}
	if (!peer && note->kind == NP_NOTE_MET && notes->nr_peers < NP_MAX_PEERS) {
		peer = &notes->peers[notes->nr_peers++];
		*peer = (struct np_store_peer){ id };
	}
	if (!peer)
		return;
	if (np_table_add(notes->tables, NP_NOTES, key, np_val(serial))) {
		notes->count++;
		peer->nr_notes += note->kind != NP_NOTE_MET;
	} else {
		np_table_put(notes->tables, NP_NOTES, key, np_val(serial));
	}
	if (note->kind == NP_NOTE_ALL) {
		peer->missed_all = true;
		delete_details(notes, peer);
	}
}

bool np_notes_remove(struct np_notes *notes, u64 id, const struct np_note *note, u64 serial)
{
	struct np_store_peer *peer = np_notes_peer(notes, id);
	struct row row;
	MDB_val value;
	u64 added;

	if (!peer || !np_table_get(notes->tables, NP_NOTES, row_key(&row, id, note), &value))
		return false;
	memcpy(&added, value.mv_data, sizeof(added));
	if (added > serial)
		return false;
	delete_row(notes, peer, note);
	if (note->kind != NP_NOTE_MET)
		return true;
	delete_details(notes, peer);
	if (peer->missed_all)
		delete_row(notes, peer, &(struct np_note){ NP_NOTE_ALL });
	memmove(peer, peer + 1, (notes->peers + --notes->nr_peers - peer) * sizeof(*peer));
	return true;
}
