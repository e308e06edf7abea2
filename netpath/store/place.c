// SPDX-License-Identifier: MIT
/* Where a volume lies: in two files of a directory, on a block device, or in memory. */
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "store/volume.h"

#define MIN_DEVICE	 (16 * MiB)
#define MIN_CATALOG_AREA (4 * MiB)
#define CATALOG_SHARE	 64 /* of a device, one part in so many */
#define MAX_CAPACITY	 (1ULL << 60)

/* The rest of the settings is the holder, which lease.c looks after. */
void np_volume_set_capacity(struct np_volume *volume, u64 capacity)
{
	u8 *at = volume->catalog.log.settings;

	volume->saved_capacity = capacity;
	np_put(&at, capacity, 8);
	np_put(&at, volume->data_start, 8);
}

static int load(struct np_volume *volume, struct netpath_error *err)
{
	struct np_reader settings = { volume->catalog.log.settings, NP_HOLDER_AT };
	int ret = np_disk_log_load(&volume->catalog.log, volume->files, &np_catalog_kind, err);

	if (ret)
		return ret;
	volume->saved_capacity = np_get(&settings, 8);
	volume->data_start = np_get(&settings, 8);
	if (volume->saved_capacity > MAX_CAPACITY || volume->data_start > MAX_CAPACITY ||
	    (volume->data->is_device && volume->data_start < MIN_CATALOG_AREA))
		return np_fail(err, -EBADMSG, "%s is damaged: its sizes are impossible",
			       volume->files->name);
	return 0;
}

static void create(struct np_volume *volume, u64 data_start, u64 default_capacity)
{
	np_disk_log_create(&volume->catalog.log, volume->files, &np_catalog_kind);
	volume->data_start = data_start;
	np_volume_set_capacity(volume,
			       volume->opts.capacity ?: default_capacity / NP_SECTOR * NP_SECTOR);
}

static int load_device(struct np_volume *volume, struct netpath_error *err)
{
	u32 flags = volume->opts.flags;
	int ret = load(volume, err);

	if (!ret && !np_volume_is_read_only(volume))
		return np_lease_ask(&volume->lease, &volume->catalog.log, volume->data_start,
				    flags & NETPATH_STORE_TAKE_OVER, err);
	/* A format erases anything but a store that another host has open. */
	if (flags & NETPATH_STORE_FORMAT)
		return 0;
	if (ret == -EMEDIUMTYPE)
		return np_fail(
			err, ret,
			"%s holds no store, and was left alone; to erase it and make one, run 'netpath store format' (NETPATH_STORE_FORMAT)",
			volume->data->name);
	return ret;
}

static enum np_file_mode mode_of(const struct np_volume *volume)
{
	if (np_volume_is_read_only(volume))
		return NP_FILE_READ;
	return volume->only ? NP_FILE_WRITE_NOW : NP_FILE_WRITE;
}

static int attach_device(struct np_volume *volume, const char *path, struct netpath_error *err)
{
	struct np_file *device = volume->data = volume->files;
	u64 area, room, capacity;
	int ret;

	ret = np_file_open(device, path, mode_of(volume), err);
	if (ret)
		return ret;
	if (device->size < MIN_DEVICE)
		return np_fail(err, -EINVAL, "%s has %llu bytes; a store needs a device of 16 MiB",
			       device->name, device->size);
	volume->index.maps_places = true;
	np_lease_init(&volume->lease, device, &np_catalog_kind);
	ret = load_device(volume, err);
	if (ret)
		return ret;
	area = round_up_u64(max_u64(device->size / CATALOG_SHARE, MIN_CATALOG_AREA), MiB);
	room = device->size - area;
	/* The default leaves spare room for the largest put. */
	if (volume->opts.flags & NETPATH_STORE_FORMAT)
		create(volume, area, room - min_u64(room / 2, NP_BATCH_BYTES));
	volume->catalog.log.limit = np_pulse_at(volume->data_start);
	volume->room =
		(device->size - min_u64(device->size, volume->data_start)) / NP_SECTOR * NP_SECTOR;
	capacity = volume->opts.capacity ?: volume->saved_capacity;
	if (capacity > volume->room)
		return np_fail(err, -EINVAL,
			       "%s has no room for a capacity of %llu bytes; ask for at most %llu",
			       device->name, capacity, volume->room);
	return 0;
}

static int open_in(struct np_file *file, const char *directory, const char *name,
		   enum np_file_mode mode, struct netpath_error *err)
{
	char path[PATH_MAX];

	if (snprintf(path, sizeof(path), "%s/%s", directory, name) >= (int)sizeof(path))
		return np_fail(err, -ENAMETOOLONG, "the name of the store's directory is too long");
	return np_file_open(file, path, mode, err);
}

static int make_directory(const char *path, struct netpath_error *err)
{
	char prefix[PATH_MAX];

	for (size_t end = 1; end < sizeof(prefix) && path[end - 1]; end++) {
		if (path[end] && path[end] != '/')
			continue;
		snprintf(prefix, sizeof(prefix), "%.*s", (int)end, path);
		if (!mkdir(prefix, 0777))
			np_sync_parent(prefix);
		else if (errno != EEXIST)
			return np_fail_errno(err, "cannot make the directory %.200s", prefix);
	}
	return 0;
}

static int start_in_directory(struct np_volume *volume, struct netpath_error *err)
{
	struct statvfs disk;

	if (fstatvfs(volume->data->fd, &disk))
		return np_fail_errno(err, "cannot tell the room for %s", volume->data->name);
	/* What a format erases counts as free. */
	create(volume, 0,
	       max_u64((disk.f_bavail * disk.f_frsize + np_file_usage(volume->data)) / 2, MiB));
	return 0;
}

/* The lock on the catalog stands for the store, so that is opened first. */
static int attach_directory(struct np_volume *volume, const char *path, struct netpath_error *err)
{
	bool may_create =
		!(volume->opts.flags & (NETPATH_STORE_READ_ONLY | NETPATH_STORE_EXISTING));
	enum np_file_mode mode = mode_of(volume);
	struct np_file *catalog = volume->files;
	int ret = may_create ? make_directory(path, err) : 0;

	volume->data = &volume->files[1];
	volume->room = NP_SPACE_END;
	mode = may_create ? NP_FILE_CREATE : mode;
	if (!ret)
		ret = open_in(catalog, path, NP_CATALOG_FILE, mode, err);
	if (!ret)
		ret = open_in(volume->data, path, NP_BLOCKS_FILE, mode, err);
	if (!may_create && (ret ? ret == -ENOENT : !volume->data->size) && !catalog->size)
		return np_fail(err, -ENOENT,
			       "there is no store in %.200s, since " NP_CATALOG_FILE
			       " is missing or empty; check the name",
			       path);
	if (ret)
		return ret;
	if (volume->opts.flags & NETPATH_STORE_FORMAT || (!catalog->size && !volume->data->size))
		return start_in_directory(volume, err);
	if (!catalog->size)
		return np_fail(err, -EBADMSG,
			       "%s is damaged: it is empty; 'netpath store format' starts afresh",
			       catalog->name);
	return load(volume, err);
}

static int attach_memory(struct np_volume *volume, struct netpath_error *err)
{
	u64 host = (u64)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
	const struct netpath_store_opts *opts = &volume->opts;

	if (opts->flags & (NETPATH_STORE_READ_ONLY | NETPATH_STORE_EXISTING) || opts->dram)
		return np_fail(
			err, -EINVAL,
			"a store in memory starts empty and needs no DRAM tier; name a directory or a device, or drop those options");
	if (!opts->capacity)
		return np_fail(
			err, -EINVAL,
			"a store needs the name of a directory or a device, or a capacity to live in memory");
	if (opts->capacity > host)
		return np_fail(
			err, -EINVAL,
			"a store in memory cannot hold %llu bytes, since this host has %llu; ask for less",
			(u64)opts->capacity, host);
	volume->data = volume->files;
	volume->room = NP_SPACE_END;
	volume->saved_capacity = opts->capacity;
	return np_file_open(volume->data, NULL, NP_FILE_CREATE, err);
}

int np_volume_attach(struct np_volume *volume, const char *path, struct netpath_error *err)
{
	struct stat status = { .st_mode = S_IFDIR };
	u64 capacity = volume->opts.capacity;
	int ret;

	if (path && !*path)
		return np_fail(err, -EINVAL, "a store needs the name of a directory or a device");
	if (capacity && (capacity < NP_SECTOR || capacity > MAX_CAPACITY))
		return np_fail(err, -EINVAL, "a capacity is 4096 to 2^60 bytes, not %llu",
			       capacity);
	volume->opts.capacity = np_volume_is_read_only(volume) ? 0 :
								 capacity / NP_SECTOR * NP_SECTOR;
	if (!path)
		return attach_memory(volume, err);
	/* A mistyped device must not become a directory in memory. */
	if (stat(path, &status) && !strncmp(path, "/dev/", 5) && strncmp(path, "/dev/shm/", 9) != 0)
		return np_fail_errno(err, "cannot find the device %.200s", path);
	if (!S_ISBLK(status.st_mode) && !S_ISDIR(status.st_mode))
		return np_fail(err, -EMEDIUMTYPE,
			       "%.200s is neither a directory nor a block device", path);
	ret = S_ISBLK(status.st_mode) ? attach_device(volume, path, err) :
					attach_directory(volume, path, err);
	volume->opts.capacity = volume->opts.capacity ?: volume->saved_capacity;
	return ret;
}

static int claim(struct np_volume *volume, struct netpath_error *err)
{
	struct np_catalog *catalog = &volume->catalog;
	bool is_new = !catalog->log.commits;
	int ret = 0;

	/* A new log gets its head before any record, so that it is never a stranger's file. */
	if (volume->data->is_device)
		ret = np_lease_take(&volume->lease, &catalog->log, volume->data_start, err);
	else if (is_new && catalog->log.file)
		ret = np_disk_log_commit(&catalog->log, err);
	if (ret)
		return ret;
	volume->claimed = true;
	if (!catalog->log.file || volume->only)
		return 0;
	np_disk_log_abort(&catalog->log);
	if (catalog->outdated)
		ret = np_catalog_rewrite(catalog, err);
	if (is_new)
		np_room_give_back(volume);
	/* A put that was killed has left its pieces. */
	np_room_tidy(volume);
	/* On a full disk, gets work and deletes make room. */
	return ret == -ENOSPC ? 0 : ret;
}

int np_volume_check_files(struct np_volume *volume, struct netpath_error *err)
{
	/* The catalog may then name space that the index has as free. */
	if (volume->failed)
		return np_fail(err, -EIO,
			       "a write to %s has failed; check the disk and open it again",
			       volume->files->name);
	if (np_file_was_removed(volume->files) || np_file_was_removed(volume->data))
		return np_fail(err, -ESTALE,
			       "%s or its catalog was removed while in use; open the store again",
			       volume->data->name);
	return 0;
}

int np_volume_check_write(struct np_volume *volume, struct netpath_error *err)
{
	int ret;

	if (np_volume_is_read_only(volume))
		return np_fail(err, -EROFS, "the store was opened only for reading");
	if (volume->catalog.log.broken)
		volume->failed = true;
	ret = np_volume_check_files(volume, err);
	return ret ?: volume->claimed ? np_lease_check(&volume->lease, err) : claim(volume, err);
}

int np_volume_begin_write(struct np_volume *volume, struct netpath_error *err)
{
	int ret = np_fair_lock_interruptibly(&volume->write_lock, err);

	if (ret)
		return ret;
	ret = np_volume_check_write(volume, err);
	if (ret)
		np_volume_end_write(volume);
	return ret;
}

void np_volume_end_write(struct np_volume *volume)
{
	if (volume->catalog.log.broken)
		volume->failed = true;
	np_fair_unlock(&volume->write_lock);
}

/* The kernel tells only one caller of a write that was lost, which may be another put's. */
int np_volume_flush(struct np_volume *volume)
{
	int ret;

	np_fair_lock(&volume->flush_lock);
	ret = volume->failed ? -EIO : np_file_sync(volume->data);
	if (ret)
		volume->failed = true;
	np_fair_unlock(&volume->flush_lock);
	return ret;
}

void np_volume_release(struct np_volume *volume)
{
	if (volume->claimed && !volume->only && !np_volume_check_write(volume, NULL)) {
		np_catalog_close(&volume->catalog);
		np_room_tidy(volume);
	}
	np_lease_release(&volume->lease, &volume->catalog.log);
}
