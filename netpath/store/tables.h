/* SPDX-License-Identifier: MIT */
/*
 * Ordered tables: LMDB, on a file in memory. They are rebuilt from the catalog
 * at each start, since LMDB's own pages have no checksums.
 */
#ifndef NP_TABLES_H
#define NP_TABLES_H

#include <lmdb.h>

#include "store/fair_lock.h"

enum np_table {
	NP_BY_KEY, /* a block's key: its entry */
	NP_BY_AGE, /* when it was last used: its key */
	NP_BY_MODEL, /* its model and its key: nothing */
	NP_BY_PLACE, /* on a device, where one of its pieces ends: its key */
	NP_NOTES, /* a peer and what it has missed: when that was noted */
	NP_HOLES, /* where free space ends: its length */
	NP_HOLES_BY_SIZE, /* its length and its end: nothing */
	NP_NR_TABLES,
};

/* The first failure sticks: from then on changes do nothing, and nothing is found. */
struct np_tables {
	struct np_fair_lock lock;
	int fd;
	MDB_env *env;
	MDB_txn *txn; /* while locked */
	MDB_dbi handles[NP_NR_TABLES];
	u64 free_bytes; /* in the holes */
	u32 steps; /* under this hold of the lock */
	int error; /* LMDB's */
};

/* Close them even if opening fails. */
int np_tables_open(struct np_tables *tables, struct netpath_error *err);
void np_tables_close(struct np_tables *tables);

/* All of the rest go between these. */
void np_tables_lock(struct np_tables *tables);
int np_tables_unlock(struct np_tables *tables, struct netpath_error *err);
/* Between the steps of long work. Now and then it lets the others have the lock. */
void np_tables_step(struct np_tables *tables);

void np_tables_clear(struct np_tables *tables);
void np_table_put(struct np_tables *tables, enum np_table table, MDB_val key, MDB_val value);
/* False, and no change, if there is a row with that key. */
bool np_table_add(struct np_tables *tables, enum np_table table, MDB_val key, MDB_val value);
void np_table_delete(struct np_tables *tables, enum np_table table, MDB_val key);

/* What these find has no alignment, and lasts until the next change. */
bool np_table_get(struct np_tables *tables, enum np_table table, MDB_val key, MDB_val *value);
/* The first row from @key on, whose key replaces it. */
bool np_table_seek(struct np_tables *tables, enum np_table table, MDB_val *key, MDB_val *value);

#define np_val(object) ((MDB_val){ sizeof(object), (void *)&(object) })

/* Numbers in keys are big-endian, so that they sort. */
static inline u64 np_val_number(MDB_val val, size_t index)
{
	u64 number;

	memcpy(&number, (const char *)val.mv_data + index * sizeof(number), sizeof(number));
	return be64toh(number);
}

#endif
