/* SPDX-License-Identifier: MIT */
/*
 * What a store knows of the others in its cluster: that they exist, and what each has missed.
 * Under the lock of the tables; a change needs the volume's write lock too.
 */
#ifndef NP_NOTES_H
#define NP_NOTES_H

#include "store/store.h"
#include "store/tables.h"

/* Beyond it, the store forgets one that has been away for long. */
#define NP_MAX_PEERS 1024

struct np_store_peer {
	u64 id;
	u64 nr_notes; /* of what it has missed */
	bool missed_all;
};

struct np_notes {
	struct np_tables *tables;
	u64 self; /* the id that is on disk, or 0 */
	u64 serial; /* of the last note */
	u64 count;
	u32 nr_peers;
	struct np_store_peer peers[NP_MAX_PEERS];
};

struct np_store_peer *np_notes_peer(struct np_notes *notes, u64 id);

/* NP_NOTE_ALL replaces the peer's other notes. One for a peer that was never met is ignored. */
void np_notes_add(struct np_notes *notes, u64 id, const struct np_note *note);
/* Only if it was last added by @serial. Without its NP_NOTE_MET, a peer is forgotten. */
bool np_notes_remove(struct np_notes *notes, u64 id, const struct np_note *note, u64 serial);

/* The next by peer and kind, in place of both. */
bool np_notes_next(struct np_notes *notes, u64 *id, struct np_note *note);

#endif
