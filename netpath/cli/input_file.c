// SPDX-License-Identifier: MIT
/*
 * A new size or mtime means that the file has changed. But the mtime can be put back,
 * and a write may not move it at all. The ctime cannot be put back, but also moves for a
 * rename or a chmod. So unless the ctime proves that nothing happened, the file is
 * read a second time and must give the same bytes.
 */
#include <fcntl.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <linux/magic.h>

#include "cli/cli.h"
#include "cli/input_file.h"

/* Above the coarsest timestamps, which are FAT's. */
#define TICK_SECONDS 3
/* Up to this size, a second read costs less than a wait for the disk. */
#define SMALL_FILE (256 * KiB)

static int cannot_read(const struct input_file *file, struct netpath_error *err)
{
	return np_fail_errno(err, "cannot read %.300s", file->name);
}

static int changed(const struct input_file *file, const char *how, struct netpath_error *err)
{
	return np_fail(err, -ESTALE,
		       "%.300s %s while it was being read; try again when nothing writes to it",
		       file->name, how);
}

static int examine(const struct input_file *file, int flags, struct statx *status)
{
	return statx(file->fd, "", AT_EMPTY_PATH | flags, STATX_BASIC_STATS, status);
}

static bool same_time(struct statx_timestamp a, struct statx_timestamp b)
{
	return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* Without writeback, no store through a mapping faults. An overlay may lie on such. */
static bool may_live_in_memory(const struct statfs *fs)
{
	u32 type = fs->f_type;

	return type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC ||
	       type == OVERLAYFS_SUPER_MAGIC;
}

static bool can_trust_ctime(const struct input_file *file, const struct statfs *fs)
{
	if (!S_ISREG(file->opened.stx_mode) || may_live_in_memory(fs) || file->size <= SMALL_FILE ||
	    time(NULL) - file->opened.stx_ctime.tv_sec <= TICK_SECONDS)
		return false;
	/* A store through a mapping moves the times only if its page was clean. */
	return !sync_file_range(file->fd, 0, 0, SYNC_FILE_RANGE_WRITE_AND_WAIT);
}

/* Takes @fd, which is -1 with errno set if the file did not open. */
static int adopt(struct input_file *file, int fd, const char *name, struct netpath_error *err)
{
	struct statfs fs;
	off_t start, end;
	mode_t mode;

	*file = (struct input_file){ .name = name, .fd = fd };
	if (file->fd < 0 || examine(file, AT_STATX_FORCE_SYNC, &file->opened))
		return np_fail(err, np_errno(),
			       "cannot open %.300s: %s; check its name and permissions", name,
			       np_strerror(errno));
	mode = file->opened.stx_mode;
	if (S_ISDIR(mode))
		return np_fail(err, -EISDIR,
			       "%.300s is a directory; name one file, or a tar archive", name);
	if (!S_ISREG(mode) && !S_ISBLK(mode))
		return 0;
	if (fstatfs(file->fd, &fs))
		return cannot_read(file, err);

	/* /proc, /sys and their like make a file up at each read, and its size means nothing. */
	start = lseek(file->fd, 0, SEEK_CUR);
	if (start < 0 ||
	    (S_ISREG(mode) && !fs.f_blocks && !may_live_in_memory(&fs) && !file->opened.stx_blocks))
		return 0;

	end = S_ISBLK(mode) ? lseek(file->fd, 0, SEEK_END) : (off_t)file->opened.stx_size;
	if (end < 0 || lseek(file->fd, start, SEEK_SET) < 0)
		return cannot_read(file, err);
	file->start = start;
	file->size = end > start ? end - start : 0;
	file->trust_ctime = can_trust_ctime(file, &fs);
	file->hash = XXH3_createState();
	if (!file->hash)
		return np_fail_nomem(err);
	XXH3_128bits_reset(file->hash);
	return 0;
}

int input_file_open(struct input_file *file, const char *name, struct netpath_error *err)
{
	int fd = strcmp(name, "-") ? open(name, O_RDONLY | O_NOCTTY | O_CLOEXEC) :
				     fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);

	return adopt(file, fd, name, err);
}

int input_file_open_at(struct input_file *file, int directory, const char *path, const char *name,
		       struct netpath_error *err)
{
	int fd = openat(directory, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	return adopt(file, fd, name, err);
}

static int read_again(struct input_file *file, struct netpath_error *err)
{
	XXH128_hash_t first = XXH3_128bits_digest(file->hash);
	static char piece[256 * KiB];

	XXH3_128bits_reset(file->hash);
	for (u64 done = 0; done < file->size;) {
		ssize_t count = pread(file->fd, piece, min_u64(sizeof(piece), file->size - done),
				      (off_t)(file->start + done));

		if (count < 0)
			return cannot_read(file, err);
		if (!count)
			return changed(file, "shrank", err);
		if (cli_check_interrupted(err))
			return -EINTR;
		XXH3_128bits_update(file->hash, piece, count);
		done += count;
	}
	return XXH128_isEqual(first, XXH3_128bits_digest(file->hash)) ?
		       0 :
		       changed(file, "changed", err);
}

static int check_unchanged(struct input_file *file, bool at_end, struct netpath_error *err)
{
	const struct statx *opened = &file->opened;
	struct statx now;

	/* Only the last look is worth asking a file server. */
	if (examine(file, at_end ? AT_STATX_FORCE_SYNC : AT_STATX_DONT_SYNC, &now))
		return cannot_read(file, err);
	if (now.stx_size > opened->stx_size || file->done > file->size)
		return changed(file, "grew", err);
	if (now.stx_size < opened->stx_size || (at_end && file->done < file->size))
		return changed(file, "shrank", err);
	if (!same_time(now.stx_mtime, opened->stx_mtime))
		return changed(file, "changed", err);
	if (!at_end || (file->trust_ctime && same_time(now.stx_ctime, opened->stx_ctime)))
		return 0;
	return read_again(file, err);
}

ssize_t input_file_read(struct input_file *file, void *bytes, size_t capacity,
			struct netpath_error *err)
{
	ssize_t count = read(file->fd, bytes, capacity);

	if (count < 0)
		return cannot_read(file, err);
	if (!file->hash)
		return count;
	XXH3_128bits_update(file->hash, bytes, count);
	file->done += count;
	return check_unchanged(file, !count, err) ?: count;
}

void input_file_close(struct input_file *file)
{
	XXH3_freeState(file->hash);
	if (file->fd >= 0)
		close(file->fd);
	file->hash = NULL;
	file->fd = -1;
}
