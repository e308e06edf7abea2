// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fork.h"
#include "store/tables.h"

/* Only address space: room for some 50 million blocks. */
#define MAP_BYTES (16384 * MiB)

#define STEPS_AT_ONCE 256

#define NAME	  "netpath-index"
#define LINK_TEXT "/memfd:" NAME

/* LMDB opens the file twice more and maps it, and tells of only one descriptor. */
static void for_each_fd(const struct np_tables *tables, void (*fn)(int fd))
{
	DIR *fds = np_without_fork(opendir("/proc/self/fd"));
	struct stat ours = {}, status;
	char link[sizeof(LINK_TEXT) - 1];
	struct dirent *entry;

	fstat(tables->fd, &ours);
	while (fds && (entry = readdir(fds))) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		/* By name first, since fstat() could wait for the application's file server. */
		if (readlinkat(dirfd(fds), entry->d_name, link, sizeof(link)) == sizeof(link) &&
		    !memcmp(link, LINK_TEXT, sizeof(link)) && !fstat(fd, &status) &&
		    status.st_ino == ours.st_ino)
			fn(fd);
	}
	if (fds)
		np_without_fork(closedir(fds));
}

static void own_fd(int fd)
{
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	np_fd_add(fd);
}

static void own_mapping(const struct np_tables *tables)
{
	FILE *maps = np_fopen("/proc/self/maps");
	char *line = NULL, inode[32];
	struct stat ours = {};
	size_t capacity = 0;

	fstat(tables->fd, &ours);
	snprintf(inode, sizeof(inode), " %llu ", (u64)ours.st_ino);
	while (maps && getline(&line, &capacity, maps) > 0) {
		if (strstr(line, LINK_TEXT) && strstr(line, inode))
			/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
			madvise((void *)strtoul(line, NULL, 16), MAP_BYTES, MADV_DONTFORK);
	}
	free(line);
	if (maps)
		np_fclose(maps);
}

static int open_env(struct np_tables *tables)
{
	char path[32];
	int error;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", tables->fd);
	np_fork_block();
	error = mdb_env_open(tables->env, path, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOSYNC, 0600);
	if (!error) {
		for_each_fd(tables, own_fd);
		own_mapping(tables);
	} else {
		mdb_env_close(tables->env);
		tables->env = NULL;
	}
	np_fork_unblock();
	return error;
}

int np_tables_open(struct np_tables *tables, struct netpath_error *err)
{
	static const char *const names[NP_NR_TABLES] = { "keys",  "ages",  "models", "places",
							 "notes", "holes", "sizes" };

	*tables = (struct np_tables){};
	np_fair_lock_init(&tables->lock);
	tables->fd = np_fd_own(memfd_create(NAME, MFD_CLOEXEC));
	if (tables->fd < 0)
		return np_fail_errno(err, "cannot make the store's index");
	tables->error = mdb_env_create(&tables->env);
	if (!tables->error)
		tables->error = mdb_env_set_mapsize(tables->env, MAP_BYTES) ?:
					mdb_env_set_maxdbs(tables->env, NP_NR_TABLES);
	if (!tables->error)
		tables->error = open_env(tables);

	np_tables_lock(tables);
	for (int i = 0; i < NP_NR_TABLES && !tables->error; i++)
		tables->error =
			mdb_dbi_open(tables->txn, names[i], MDB_CREATE, &tables->handles[i]);
	return np_tables_unlock(tables, err);
}

void np_tables_close(struct np_tables *tables)
{
	np_fork_block();
	if (tables->env) {
		for_each_fd(tables, np_fd_remove);
		mdb_env_close(tables->env);
	}
	if (tables->fd >= 0)
		np_close(tables->fd);
	np_fork_unblock();
}

void np_tables_lock(struct np_tables *tables)
{
	np_fair_lock(&tables->lock);
	tables->steps = 0;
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
	np_fair_unlock(&tables->lock);
	if (!error)
		return 0;
	return np_fail(
		err, -ENOMEM,
		"the store's index failed: %s; it needs /proc, memory and 16 GiB of address space, so provide those and open the store again",
		mdb_strerror(error));
}

void np_tables_step(struct np_tables *tables)
{
	if (++tables->steps < STEPS_AT_ONCE)
		return;
	np_tables_unlock(tables, NULL);
	np_tables_lock(tables);
}

void np_tables_clear(struct np_tables *tables)
{
	tables->free_bytes = 0;
	for (int i = 0; i < NP_NR_TABLES && !tables->error; i++)
		tables->error = mdb_drop(tables->txn, tables->handles[i], 0);
}

void np_table_put(struct np_tables *tables, enum np_table table, MDB_val key, MDB_val value)
{
	if (!tables->error)
		tables->error = mdb_put(tables->txn, tables->handles[table], &key, &value, 0);
}

bool np_table_add(struct np_tables *tables, enum np_table table, MDB_val key, MDB_val value)
{
	int result =
		tables->error ?:
			mdb_put(tables->txn, tables->handles[table], &key, &value, MDB_NOOVERWRITE);

	if (result != MDB_KEYEXIST)
		tables->error = result;
	return result != MDB_KEYEXIST;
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
