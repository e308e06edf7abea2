/* SPDX-License-Identifier: MIT */
/*
 * Which blocks a store has, where they lie, and when each was last used. Under the
 * lock of the tables. Entries are copies, from malloc(); the caller frees them.
 */
#ifndef NP_INDEX_H
#define NP_INDEX_H

#include <netpath_store.h>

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
	u64 inserted; /* on the index's clock: tells it from an earlier one with its key */
	u64 used;
	u64 damaged; /* a read has found it so */
	struct np_stored_piece pieces[];
};

struct np_index {
	struct np_tables tables;
	u64 clock;
	u64 nr_blocks;
	u64 nr_pieces;
	u64 bytes;
	bool reordered; /* the catalog has another order of use */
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

/* No blocks, and all space free. */
void np_index_clear(struct np_index *index);

/* The entry's space has been taken. It replaces one with the same key. */
void np_index_insert(struct np_index *index, struct np_entry *entry);
/* These take an entry that was found under the same hold of the lock. */
void np_index_remove(struct np_index *index, const struct np_entry *entry);
void np_index_touch(struct np_index *index, struct np_entry *entry);
void np_index_save(struct np_index *index, const struct np_entry *entry);
/* Record that a block's pieces lie where @moved says. Frees no space. */
void np_index_relocate(struct np_index *index, const struct np_entry *moved);

/* Leave a piece of an entry that is not in the index with no place. */
void np_piece_free_space(struct np_index *index, struct np_entry *entry, u64 piece);
/* Free the space of the first @nr_pieces of an entry that is not in the index. */
void np_entry_free_space(struct np_index *index, const struct np_entry *entry, u64 nr_pieces);

#endif
