// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "store/tables.h"

/* Only address space: room for some 50 million blocks. */
#define MAP_BYTES (16384 * MiB)

int np_tables_open(struct np_tables *tables, struct netpath_error *err)
{
	static const char *const names[NP_NR_TABLES] = { "keys", "ages", "holes", "sizes" };
	char path[32];
	int reopened;

	*tables = (struct np_tables){ .lock = PTHREAD_MUTEX_INITIALIZER };
	tables->fd = memfd_create("netpath-index", MFD_CLOEXEC);
	if (tables->fd < 0)
		return np_fail_errno(err, "cannot make the store's index");
	snprintf(path, sizeof(path), "/proc/self/fd/%d", tables->fd);
	tables->error = mdb_env_create(&tables->env);
	if (!tables->error)
		tables->error = mdb_env_set_mapsize(tables->env, MAP_BYTES) ?:
					mdb_env_set_maxdbs(tables->env, NP_NR_TABLES);
	if (!tables->error)
		tables->error = mdb_env_open(tables->env, path,
					     MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOSYNC, 0600);
	/* LMDB lets programs inherit the descriptor that it opens. */
	if (!tables->error && !mdb_env_get_fd(tables->env, &reopened))
		fcntl(reopened, F_SETFD, FD_CLOEXEC);

	np_tables_lock(tables);
	for (int i = 0; i < NP_NR_TABLES && !tables->error; i++)
		tables->error =
			mdb_dbi_open(tables->txn, names[i], MDB_CREATE, &tables->handles[i]);
	return np_tables_unlock(tables, err);
}

void np_tables_close(struct np_tables *tables)
{
	if (tables->env)
		mdb_env_close(tables->env);
	if (tables->fd >= 0)
		close(tables->fd);
}

void np_tables_lock(struct np_tables *tables)
{
	pthread_mutex_lock(&tables->lock);
	if (!tables->error)
		tables->error = mdb_txn_begin(tables->env, NULL, 0, &tables->txn);
}

int np_tables_unlock(struct np_tables *tables, struct netpath_error *err)
{
	int error;

	if (!tables->error)
		tables->error = mdb_txn_commit(tables->txn);
	else if (tables->txn)
		mdb_txn_abort(tables->txn);
	tables->txn = NULL;
	error = tables->error;
	pthread_mutex_unlock(&tables->lock);
	if (!error)
		return 0;
	return np_fail(
		err, -ENOMEM,
		"the store's index failed: %s; it needs /proc, memory and 16 GiB of address space, so provide those and open the store again",
		mdb_strerror(error));
}

void np_tables_clear(struct np_tables *tables)
{
	for (int i = 0; i < NP_NR_TABLES && !tables->error; i++)
		tables->error = mdb_drop(tables->txn, tables->handles[i], 0);
}

void np_table_put(struct np_tables *tables, enum np_table table, MDB_val key, MDB_val value)
{
	if (!tables->error)
		tables->error = mdb_put(tables->txn, tables->handles[table], &key, &value, 0);
}

void np_table_delete(struct np_tables *tables, enum np_table table, MDB_val key)
{
	if (!tables->error)
		tables->error = mdb_del(tables->txn, tables->handles[table], &key, NULL);
}

static bool was_found(struct np_tables *tables, int result)
{
	if (result != MDB_NOTFOUND)
		tables->error = result;
	return !result;
}

bool np_table_get(struct np_tables *tables, enum np_table table, MDB_val key, MDB_val *value)
{
	return !tables->error &&
	       was_found(tables, mdb_get(tables->txn, tables->handles[table], &key, value));
}

bool np_table_seek(struct np_tables *tables, enum np_table table, MDB_val *key, MDB_val *value)
{
	MDB_cursor *cursor;
	bool found;

	if (tables->error ||
	    !was_found(tables, mdb_cursor_open(tables->txn, tables->handles[table], &cursor)))
		return false;
	found = was_found(tables, mdb_cursor_get(cursor, key, value, MDB_SET_RANGE));
	mdb_cursor_close(cursor);
	return found;
}
