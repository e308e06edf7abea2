/* SPDX-License-Identifier: MIT */
/*
 * The catalog: a log of the blocks that came and went, from which the index is
 * rebuilt. Under the volume's write lock. A store in memory has a catalog with no file,
 * which records nothing.
 *
 * It never names space that is being written: a block is added after its bytes are
 * durable, and its removal is committed before its space is written again.
 */
#ifndef NP_CATALOG_H
#define NP_CATALOG_H

#include "disk/log.h"
#include "store/index.h"
#include "store/lease.h"
#include "store/notes.h"

#define NP_RECORD_BYTES (256 * KiB)
#define NP_MAX_PAYLOAD	(NP_RECORD_BYTES - NP_RECORD_HEADER)

/* These two are on disk. */
enum np_record_type {
	NP_RECORD_CHANGES = 1,
	NP_RECORD_SORTED, /* of full size, before all others, and in the order of the keys */
};

enum np_change {
	NP_CHANGE_PADDING,
	NP_CHANGE_OLD_ADD,
	NP_CHANGE_REMOVE,
	NP_CHANGE_ADD,
	NP_CHANGE_USE,
	NP_CHANGE_MODEL,
	NP_CHANGE_NOTE,
	NP_CHANGE_UNNOTE,
};

struct np_catalog {
	struct np_disk_log log;
	struct np_index *index;
	struct np_notes *notes;
	struct np_lease *lease; /* checked before each write */
	u8 *record;
	struct np_bytes changes; /* that wait for a commit: payloads, each after its u32 length */
	size_t last_payload; /* where that length lies */
	bool outdated; /* the index has changes that only a rewrite can record */
	u64 lost_records;
	u64 sorted_bytes; /* of the log */
	u64 saved_clock; /* the log has the uses up to it */

	/* The next generation, which each commit takes a step further. */
	struct {
		bool running;
		struct np_disk_log log;
		u64 due; /* bytes of the index that it is behind with */
		bool has_key;
		struct netpath_store_key key; /* the last that it has */
		u64 limit; /* of the current log, before it had to leave room */
		bool freeing; /* it is current by now, and the commits free the old one */
		u64 freed;
	} compaction;
};

extern const struct np_disk_log_kind np_catalog_kind;

int np_catalog_init(struct np_catalog *catalog, struct np_index *index, struct np_notes *notes,
		    struct np_lease *lease, struct netpath_error *err);
void np_catalog_free(struct np_catalog *catalog);

/*
 * replay.c: replace what the index holds by what catalog->log says. With @only, that is
 * just this block, and most of the sorted records are not read.
 */
int np_catalog_replay(struct np_catalog *catalog, const struct netpath_store_key *only,
		      struct netpath_error *err);

/* Whether the log's area can hold a catalog of the index. */
bool np_catalog_fits(const struct np_catalog *catalog);

/* Changes for the next commit. Blocks are added before the index has them, after their model. */
void np_catalog_add(struct np_catalog *catalog, const struct np_entry *entry);
void np_catalog_name_model(struct np_catalog *catalog, u32 model);
/* The index has these already. */
void np_catalog_remove(struct np_catalog *catalog, const struct netpath_store_key *key);
void np_catalog_note(struct np_catalog *catalog, enum np_change change, u64 id,
		     const struct np_note *note);

/* The rest take the lock of the index. Call the first before blocks are added. */
int np_catalog_prepare(struct np_catalog *catalog, struct netpath_error *err);
/* After a failure the changes are forgotten. */
int np_catalog_commit(struct np_catalog *catalog, struct netpath_error *err);
/* Commit changes that the index has already, however many. */
int np_catalog_sync(struct np_catalog *catalog, struct netpath_error *err);

/* Replace the log by what the index holds, at once. */
int np_catalog_rewrite(struct np_catalog *catalog, struct netpath_error *err);
/* Save the order of use, and leave the log quick to search. */
void np_catalog_close(struct np_catalog *catalog);
/* For an index that has only this block: record a use, unless that makes the log too long. */
int np_catalog_record_use(struct np_catalog *catalog, const struct netpath_store_key *key);

#endif
