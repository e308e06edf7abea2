/* SPDX-License-Identifier: MIT */
/*
 * The catalog: a log of the blocks that came and went, from which the index is
 * rebuilt. Under the volume's write lock.
 *
 * It never names space that is being written: a block is added after its bytes are
 * durable, and its removal is committed before its space is written again.
 */
#ifndef NP_CATALOG_H
#define NP_CATALOG_H

#include "disk/log.h"
#include "store/index.h"
#include "store/lease.h"

struct np_catalog {
	struct np_disk_log log;
	struct np_index *index;
	struct np_lease *lease; /* checked before each write */
	u8 *record; /* the changes that wait for a commit */
	u32 length;
	bool outdated; /* the index has changes that only a rewrite can record */
	u64 lost_records;
};

extern const struct np_disk_log_kind np_catalog_kind;

int np_catalog_init(struct np_catalog *catalog, struct np_index *index, struct np_lease *lease,
		    struct netpath_error *err);
void np_catalog_free(struct np_catalog *catalog);

/* Replace what the index holds by what catalog->log says. */
int np_catalog_replay(struct np_catalog *catalog, struct netpath_error *err);

/* Whether the log's area can hold a catalog of that many. */
bool np_catalog_fits(const struct np_catalog *catalog, u64 nr_blocks, u64 nr_pieces);

/* Before a batch of changes that the index does not have yet. Takes its lock. */
int np_catalog_prepare(struct np_catalog *catalog, struct netpath_error *err);
void np_catalog_add(struct np_catalog *catalog, const struct np_entry *entry);
void np_catalog_remove(struct np_catalog *catalog, const struct netpath_store_key *key);
/* After a failure they are forgotten. */
int np_catalog_commit(struct np_catalog *catalog, struct netpath_error *err);

/* Commit removals that the index has already, however many. Takes its lock. */
int np_catalog_commit_removals(struct np_catalog *catalog, struct netpath_error *err);

/* Replace the log by what the index holds, oldest first. Takes its lock. */
int np_catalog_rewrite(struct np_catalog *catalog, struct netpath_error *err);

#endif
