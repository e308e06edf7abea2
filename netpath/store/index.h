/* SPDX-License-Identifier: MIT */
/*
 * Which blocks a store has, where they lie, and when each was last used. Under the
 * lock of the tables. Entries are copies, from malloc(); the caller frees them.
 */
#ifndef NP_INDEX_H
#define NP_INDEX_H

#include <netpath_store.h>
#include <stdatomic.h>

#include "disk/file.h"
#include "store/space.h"

/* A block is cut into pieces, each with a place and a checksum of its own. */
#define NP_PIECE MiB

/* The offset of a new piece that has no place yet. */
#define NP_NOWHERE UINT64_MAX

struct np_stored_piece {
	u64 offset; /* among the blocks */
	u64 checksum;
};

struct np_entry {
	struct netpath_store_key key;
	u64 length;
	u64 inserted; /* counts up: tells it from an earlier one with its key */
	u64 used; /* on the index's clock; no two have the same */
	u32 model; /* among the index's; 0 for none */
	u32 damaged; /* a read has found it so */
	struct np_stored_piece pieces[];
};

/* One that has no blocks is free for another name. */
struct np_model {
	char *name;
	u64 nr_blocks;
	u64 bytes;
};

struct np_index {
	struct np_tables tables;
	bool maps_places; /* for np_index_find_piece() */
	_Atomic u64 clock; /* needs no lock */
	u64 insertions;
	u64 nr_blocks;
	u64 nr_pieces;
	u64 bytes;
	bool reordered; /* the catalog has another order of use */
	u32 last_model; /* that has had a name */
	u64 name_bytes; /* of the models that have blocks, with 4 for each */
	struct np_model models[NETPATH_STORE_MAX_MODELS + 1];
};

static inline u64 np_nr_pieces(const struct np_entry *entry)
{
	return DIV_ROUND_UP(entry->length, NP_PIECE);
}

static inline u64 np_piece_length(const struct np_entry *entry, u64 piece)
{
	return min_u64(entry->length - piece * NP_PIECE, NP_PIECE);
}

static inline u64 np_piece_space(const struct np_entry *entry, u64 piece)
{
	return np_whole_sectors(np_piece_length(entry, piece));
}

/* Running out of memory makes these NULL, and the tables fail. */
struct np_entry *np_entry_new(struct np_index *index, const struct netpath_store_key *key,
			      u64 length);
struct np_entry *np_index_find(struct np_index *index, const struct netpath_store_key *key);
/* The next by key, from the first if @key is NULL; and the next by use, from 0. */
struct np_entry *np_index_after(struct np_index *index, const struct netpath_store_key *key);
struct np_entry *np_index_used_after(struct np_index *index, u64 used);
/* The block that has a piece at @offset, and which one that is. */
struct np_entry *np_index_find_piece(struct np_index *index, u64 offset, u64 *piece);
/* The next key of a model's blocks, in place of @key; with @first, the first. */
bool np_index_next_of_model(struct np_index *index, u32 model, struct netpath_store_key *key,
			    bool first);

/* The model with that name, or 0; the second gives a new name a free one, if there is any. */
u32 np_index_find_model(const struct np_index *index, const char *name);
u32 np_index_add_model(struct np_index *index, const char *name);
void np_index_name_model(struct np_index *index, u32 model, const char *name);

/* No blocks, and all space free. */
void np_index_clear(struct np_index *index);
/* Needs no lock. */
void np_index_free(struct np_index *index);

/* The entry's space has been taken, and its time of use set. It replaces one with its key. */
void np_index_insert(struct np_index *index, struct np_entry *entry);
/* These take an entry that was found under the same hold of the lock. */
void np_index_remove(struct np_index *index, const struct np_entry *entry);
void np_index_touch(struct np_index *index, struct np_entry *entry, u64 used);
void np_index_save(struct np_index *index, const struct np_entry *entry);
/* Record that a block's pieces lie where @moved says. Frees no space. */
void np_index_relocate(struct np_index *index, const struct np_entry *moved);

/* Leave a piece of an entry that is not in the index with no place. */
void np_piece_free_space(struct np_index *index, struct np_entry *entry, u64 piece);
/* Free the space of the first @nr_pieces of an entry that is not in the index. */
void np_entry_free_space(struct np_index *index, const struct np_entry *entry, u64 nr_pieces);

#endif
