// SPDX-License-Identifier: MIT
/* Where a volume lies: in two files of a directory, or on a block device. */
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

/* What the head of the catalog says of the store. */
struct settings {
	u64 capacity;
	u64 data_start;
	char holder[HOST_NAME_MAX + 1]; /* the host that has a device open for writing */
};

static struct settings read_settings(const struct np_volume *volume)
{
	struct np_reader reader = { volume->catalog.log.settings, NP_LOG_SETTINGS };
	struct settings settings;
	size_t length;

	settings.capacity = np_get(&reader, 8);
	settings.data_start = np_get(&reader, 8);
	length = np_get(&reader, 1);
	np_copy_printable(settings.holder, sizeof(settings.holder), reader.at,
			  min_u64(length, HOST_NAME_MAX));
	return settings;
}

static void write_settings(struct np_volume *volume, const char *holder)
{
	u8 *at = memset(volume->catalog.log.settings, 0, NP_LOG_SETTINGS);

	np_put(&at, volume->opts.capacity, 8);
	np_put(&at, volume->data_start, 8);
	np_put_string(&at, holder);
}

static int load(struct np_volume *volume, struct netpath_error *err)
{
	struct settings settings;
	int ret = np_disk_log_load(&volume->catalog.log, volume->files, &np_catalog_kind, err);

	if (ret)
		return ret;
	settings = read_settings(volume);
	volume->data_start = settings.data_start;
	if (!volume->opts.capacity || np_volume_is_read_only(volume))
		volume->opts.capacity = settings.capacity;
	volume->catalog.outdated = volume->opts.capacity != settings.capacity;
	if (settings.capacity > MAX_CAPACITY || settings.data_start > MAX_CAPACITY)
		return np_fail(err, -EBADMSG, "%s is damaged: its sizes are impossible",
			       volume->files->name);
	return 0;
}

static void create(struct np_volume *volume, u64 data_start, u64 default_capacity)
{
	np_disk_log_create(&volume->catalog.log, volume->files, &np_catalog_kind);
	volume->data_start = data_start;
	volume->opts.capacity = volume->opts.capacity ?: default_capacity / NP_SECTOR * NP_SECTOR;
	volume->catalog.outdated = true;
}

static void own_host_name(char name[HOST_NAME_MAX + 1])
{
	char raw[HOST_NAME_MAX + 1] = "?";

	gethostname(raw, HOST_NAME_MAX);
	np_copy_printable(name, HOST_NAME_MAX + 1, raw, strlen(raw));
}

/* No lock spans the hosts that share an NVMe-oF namespace. */
static int check_holder(const struct np_volume *volume, struct netpath_error *err)
{
	struct settings settings = read_settings(volume);
	char host[HOST_NAME_MAX + 1];

	own_host_name(host);
	if (!*settings.holder || !strcmp(settings.holder, host) ||
	    volume->opts.flags & (NETPATH_STORE_READ_ONLY | NETPATH_STORE_TAKE_OVER))
		return 0;
	return np_fail(
		err, -EBUSY,
		"%s has another writer, on host %s; stop that, or if it is dead use --take-over (NETPATH_STORE_TAKE_OVER)",
		volume->files->name, settings.holder);
}

static int attach_device(struct np_volume *volume, const char *path, struct netpath_error *err)
{
	struct np_file *device = volume->data = volume->files;
	u64 area;
	int ret;

	ret = np_file_open(device, path,
			   np_volume_is_read_only(volume) ? NP_FILE_READ : NP_FILE_WRITE, err);
	if (ret)
		return ret;
	if (device->size < MIN_DEVICE)
		return np_fail(err, -EINVAL, "%s has %llu bytes; a store needs a device of 16 MiB",
			       device->name, device->size);
	area = round_up_u64(max_u64(device->size / CATALOG_SHARE, MIN_CATALOG_AREA), MiB);
	if (volume->opts.flags & NETPATH_STORE_FORMAT)
		create(volume, area, device->size - area);
	else
		ret = load(volume, err) ?: check_holder(volume, err);
	if (ret == -EMEDIUMTYPE)
		return np_fail(
			err, ret,
			"%s holds no store, and was left alone; to erase it and make one, run 'netpath store format' (NETPATH_STORE_FORMAT)",
			device->name);
	if (ret)
		return ret;
	volume->catalog.log.limit = volume->data_start;
	if (volume->data_start < MIN_CATALOG_AREA ||
	    !np_range_ok(volume->data_start, volume->opts.capacity, device->size))
		return np_fail(err, -EINVAL,
			       "%s has no room for a capacity of %llu bytes; ask for at most %llu",
			       device->name, (u64)volume->opts.capacity,
			       device->size - min_u64(device->size, volume->data_start));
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
	create(volume, 0, max_u64(disk.f_bavail * disk.f_frsize / 2, MiB));
	return 0;
}

/* The lock on the catalog stands for the store, so that is opened first. */
static int attach_directory(struct np_volume *volume, const char *path, struct netpath_error *err)
{
	bool may_create =
		!(volume->opts.flags & (NETPATH_STORE_READ_ONLY | NETPATH_STORE_EXISTING));
	enum np_file_mode mode = np_volume_is_read_only(volume) ? NP_FILE_READ : NP_FILE_WRITE;
	struct np_file *catalog = volume->files;
	int ret = may_create ? make_directory(path, err) : 0;

	volume->data = &volume->files[1];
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

int np_volume_attach(struct np_volume *volume, const char *path, struct netpath_error *err)
{
	struct stat status = { .st_mode = S_IFDIR };
	u64 capacity = volume->opts.capacity;

	if (!path || !*path)
		return np_fail(err, -EINVAL, "a store needs the name of a directory or a device");
	if (capacity && (capacity < NP_SECTOR || capacity > MAX_CAPACITY))
		return np_fail(err, -EINVAL, "a capacity is 4096 to 2^60 bytes, not %llu",
			       capacity);
	volume->opts.capacity = capacity / NP_SECTOR * NP_SECTOR;
	/* A mistyped device must not become a directory in memory. */
	if (stat(path, &status) && !strncmp(path, "/dev/", 5) && strncmp(path, "/dev/shm/", 9) != 0)
		return np_fail_errno(err, "cannot find the device %.200s", path);
	if (S_ISBLK(status.st_mode))
		return attach_device(volume, path, err);
	if (S_ISDIR(status.st_mode))
		return attach_directory(volume, path, err);
	return np_fail(err, -EMEDIUMTYPE, "%.200s is neither a directory nor a block device", path);
}

int np_volume_claim(struct np_volume *volume, struct netpath_error *err)
{
	struct np_catalog *catalog = &volume->catalog;
	char host[HOST_NAME_MAX + 1] = "";
	int ret = 0;

	if (volume->data->is_device)
		own_host_name(host);
	write_settings(volume, host);
	/* A new log gets its head before any record, so that it is never a stranger's file. */
	if (*host || !catalog->log.commits)
		ret = np_disk_log_commit(&catalog->log, err);
	if (ret)
		return ret;
	np_disk_log_abort(&catalog->log);
	if (catalog->outdated)
		ret = np_catalog_rewrite(catalog, err);
	if (!ret)
		np_file_shorten(volume->data, volume->index.nr_blocks ? volume->opts.capacity : 0);
	/* On a full disk, gets work and deletes make room. */
	return ret == -ENOSPC ? 0 : ret;
}

int np_volume_check_writer(struct np_volume *volume, struct netpath_error *err)
{
	if (np_volume_is_read_only(volume))
		return np_fail(err, -EROFS, "the store was opened only for reading");
	if (volume->data->is_device && np_disk_log_was_committed(&volume->catalog.log))
		return np_fail(err, -ESTALE, "another host has taken over %s; close the store here",
			       volume->data->name);
	return 0;
}

void np_volume_release(struct np_volume *volume)
{
	struct np_catalog *catalog = &volume->catalog;

	if (np_volume_check_writer(volume, NULL))
		return;
	if (volume->index.reordered || catalog->outdated)
		np_catalog_rewrite(catalog, NULL);
	write_settings(volume, "");
	if (volume->data->is_device)
		np_disk_log_commit(&catalog->log, NULL);
}
