// SPDX-License-Identifier: MIT
/*
 * A complete temporary file takes the target's place in one step, if nobody could tell it from
 * the old file but by its content. Otherwise it is copied into the old file, which
 * keeps its hard links, its owner and all else.
 */
#include <fcntl.h>
#include <libgen.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <linux/magic.h>

#include "cli/cli.h"
#include "cli/output_file.h"

#define MAX_SYMLINKS 40

static bool is_full(int code)
{
	return code == -ENOSPC || code == -EDQUOT || code == -EFBIG;
}

int output_explain(const char *name, const char *verb, int code, struct netpath_error *err)
{
	const char *advice = "check its name, its directory and their permissions";

	if (code == -EPIPE)
		return np_fail(err, code, "cannot %s %.300s: its reader has gone", verb, name);
	if (is_full(code))
		advice = "free some space, or write to another place";
	else if (code == -EIO)
		advice = "check its disk";
	else if (code == -EBADF)
		advice = "open that descriptor for writing";
	else if (code == -EMFILE)
		advice = "raise the limit with 'ulimit -n'";
	return np_fail(err, code, "cannot %s %.300s: %s; %s", verb, name, np_strerror(code),
		       advice);
}

static int explain(const struct output_file *file, const char *verb, struct netpath_error *err)
{
	return output_explain(file->name, verb, np_errno(), err);
}

static int cannot_take_data(const struct output_file *file, struct netpath_error *err)
{
	if (!file->elsewhere)
		return explain(file, "write", err);
	return np_fail(
		err, np_errno(),
		"cannot keep the data for %.200s in %.100s: %s; set TMPDIR to a directory with room",
		file->name, file->temp.directory, np_strerror(errno));
}

static const char *directory_of(const char *path, char copy[PATH_MAX])
{
	snprintf(copy, PATH_MAX, "%s", path);
	return dirname(copy);
}

/* It stops at a link in /proc, which leads to an open file whatever its text says. */
static int follow_links(const char *name, char target[PATH_MAX])
{
	char link[PATH_MAX], copy[PATH_MAX];
	int length = snprintf(target, PATH_MAX, "%s", name);

	for (int i = 0; i <= MAX_SYMLINKS && length < PATH_MAX; i++) {
		ssize_t count = readlink(target, link, sizeof(link) - 1);
		const char *directory = directory_of(target, copy);
		struct statfs fs;

		if (count < 0 || (!statfs(directory, &fs) && fs.f_type == PROC_SUPER_MAGIC))
			return 0;
		link[count] = '\0';
		length = link[0] == '/' ? snprintf(target, PATH_MAX, "%s", link) :
					  snprintf(target, PATH_MAX, "%s/%s", directory, link);
	}
	errno = length < PATH_MAX ? ELOOP : ENAMETOOLONG;
	return -1;
}

/* Which of our descriptors @name stands for, or -1. */
static int descriptor_of(const char *name)
{
	static const char *const tables[] = { "/proc/self/fd", "/proc/thread-self/fd" };
	char target[PATH_MAX], copy[PATH_MAX], directory[PATH_MAX], table[PATH_MAX];
	const char *slash;
	u64 number;

	if (!strcmp(name, "-") || !strcmp(name, "/dev/stdout"))
		return STDOUT_FILENO;
	if (follow_links(name, target) || !realpath(directory_of(target, copy), directory))
		return -1;
	slash = strrchr(target, '/');
	if (!cli_parse_number(slash ? slash + 1 : target, 0, INT_MAX, &number))
		return -1;
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
		if (realpath(tables[i], table) && !strcmp(directory, table))
			return (int)number;
	return -1;
}

bool output_file_shares(const char *name, int fd)
{
	int descriptor = descriptor_of(name);
	struct stat data, text;

	if (descriptor == fd)
		return true;
	if ((descriptor < 0 ? stat(name, &data) : fstat(descriptor, &data)) || fstat(fd, &text))
		return false;
	/* Nobody reads back what went to a terminal or to /dev/null. */
	return data.st_dev == text.st_dev && data.st_ino == text.st_ino && !S_ISCHR(data.st_mode);
}

/* Opening it anew would lose its offset and O_APPEND, and cannot be done for a socket. */
static int share_descriptor(int fd)
{
	/* One that closes on exec is our own, not the user's. */
	if (!fcntl(fd, F_GETFD) && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
		return fcntl(fd, F_DUPFD_CLOEXEC, 0);
	errno = EBADF;
	return -1;
}

static int open_temp(struct output_file *file, bool exists, struct netpath_error *err)
{
	const char *temporary = getenv("TMPDIR");
	char copy[PATH_MAX];
	struct stat link;

	if (!exists && !lstat(file->name, &link))
		return np_fail(
			err, -ENOENT,
			"%.300s is a symbolic link to nothing; remove it, or name its target",
			file->name);
	if (exists && faccessat(AT_FDCWD, file->name, W_OK, AT_EACCESS))
		return explain(file, "write", err);
	if (follow_links(file->name, file->target))
		return explain(file, "create", err);
	file->through_proc = !lstat(file->target, &link) && S_ISLNK(link.st_mode);
	if (!temp_file_open(&file->temp, directory_of(file->target, copy)))
		return 0;
	if (!exists)
		return explain(file, "create", err);

	/* /tmp is often memory. */
	file->elsewhere = true;
	if (temporary && *temporary ?
		    temp_file_open(&file->temp, temporary) :
		    temp_file_open(&file->temp, "/var/tmp") && temp_file_open(&file->temp, "/tmp"))
		return cannot_take_data(file, err);
	return 0;
}

int output_file_open(struct output_file *file, const char *name, struct netpath_error *err)
{
	int descriptor = descriptor_of(name);
	struct stat old;

	*file = (struct output_file){ .name = name, .stream = -1, .undo_to = -1, .temp.fd = -1 };
	if (descriptor >= 0) {
		file->stream = share_descriptor(descriptor);
	} else if (stat(name, &old)) {
		if (errno != ENOENT || !*name || name[strlen(name) - 1] == '/')
			return explain(file, "create", err);
		return open_temp(file, false, err);
	} else if (S_ISREG(old.st_mode)) {
		return open_temp(file, true, err);
	} else {
		file->stream = open(name, O_WRONLY | O_NOCTTY | O_CLOEXEC);
	}
	return file->stream < 0 ? explain(file, "write", err) : 0;
}

static int allocate(int fd, u64 size)
{
	return size && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) && is_full(-errno) ? -1 :
											       0;
}

static int check_device_holds(int fd, u64 size)
{
	struct stat status;
	off_t at, end;

	if (fstat(fd, &status) || !S_ISBLK(status.st_mode))
		return 0;
	at = lseek(fd, 0, SEEK_CUR);
	end = lseek(fd, 0, SEEK_END);
	if (at < 0 || end < 0 || lseek(fd, at, SEEK_SET) < 0)
		return -1;
	errno = ENOSPC;
	return np_range_ok(at, size, end) ? 0 : -1;
}

int output_file_reserve(struct output_file *file, u64 size, struct netpath_error *err)
{
	if (file->stream < 0 ? allocate(file->temp.fd, size) :
			       check_device_holds(file->stream, size))
		return cannot_take_data(file, err);
	return 0;
}

/* The length of the regular file to whose end @fd writes, or -1. */
static off_t length_if_appending(int fd)
{
	struct stat status;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return -1;
	if (fcntl(fd, F_GETFL) & O_APPEND || lseek(fd, 0, SEEK_CUR) == status.st_size)
		return status.st_size;
	return -1;
}

int output_file_write(struct output_file *file, const void *bytes, size_t length,
		      struct netpath_error *err)
{
	struct pollfd out = { file->stream < 0 ? file->temp.fd : file->stream, POLLOUT };
	const char *at = bytes;
	int ret = cli_check_interrupted(err);

	if (file->stream >= 0 && !file->written)
		file->undo_to = length_if_appending(file->stream);
	while (length && !ret) {
		ssize_t count = write(out.fd, at, length);

		if (count >= 0) {
			at += count;
			length -= count;
			file->written += count;
		} else if (errno == EAGAIN) {
			poll(&out, 1, 100);
		} else if (errno != EINTR) {
			return cannot_take_data(file, err);
		}
		ret = cli_check_interrupted(err);
	}
	return ret;
}

/* Some file systems report a full disk only at fsync(), and some only at each close(). */
static int flush(int fd)
{
	int copy;

	if (fsync(fd) && errno != EINVAL)
		return -1;
	copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return copy < 0 ? -1 : close(copy);
}

static int copy_range(int from, int to, u64 at, u64 end)
{
	static char piece[256 * KiB];

	while (at < end) {
		ssize_t count = pread(from, piece, min_u64(sizeof(piece), end - at), (off_t)at);

		if (count > 0)
			count = pwrite(to, piece, count, (off_t)at);
		if (!count)
			errno = EIO;
		if (count <= 0)
			return -1;
		at += count;
	}
	return 0;
}

static int overwrite(struct output_file *file, int fd, struct netpath_error *err)
{
	u64 size = file->written, overlap;
	struct stat old;
	int ret;

	if (fstat(fd, &old))
		return explain(file, "write", err);
	overlap = min_u64(old.st_size, size);

	/* First all that takes more space, which can be undone. */
	if (allocate(fd, size) || copy_range(file->temp.fd, fd, overlap, size) || flush(fd)) {
		ret = explain(file, "write", err);
		if (!ftruncate(fd, old.st_size))
			futimens(fd, (struct timespec[]){ old.st_atim, old.st_mtim });
		return ret;
	}
	if (copy_range(file->temp.fd, fd, 0, overlap) || ftruncate(fd, (off_t)size) || flush(fd))
		return np_fail(
			err, np_errno(),
			"cannot write %.300s: %s; it is partly overwritten, so write it again",
			file->name, np_strerror(errno));
	return 0;
}

static int sync_directory(const struct output_file *file, struct netpath_error *err)
{
	int fd = open(file->temp.directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC), ret = 0;

	/* A directory may be writable and not readable. */
	if (fd < 0)
		return 0;
	if (fsync(fd) && errno != EINVAL)
		ret = explain(file, "sync the directory of", err);
	close(fd);
	return ret;
}

/* The target is looked at anew, since the wait for the data may have been long. */
static int commit_temp(struct output_file *file, struct netpath_error *err)
{
	bool exists, replaces;
	sigset_t all, before;
	struct stat old;
	int fd, ret;

	exists = !lstat(file->target, &old);
	if (exists ? faccessat(AT_FDCWD, file->target, W_OK, AT_EACCESS) : errno != ENOENT)
		return explain(file, "write", err);
	replaces = !file->elsewhere && (!exists || (S_ISREG(old.st_mode) && old.st_nlink == 1 &&
						    !temp_file_imitate(&file->temp, file->target)));
	if (flush(file->temp.fd))
		return cannot_take_data(file, err);
	if (replaces && !temp_file_publish(&file->temp, file->target))
		return sync_directory(file, err);
	if (replaces && !exists)
		return explain(file, "create", err);

	if (exists && !S_ISREG(old.st_mode) && !file->through_proc)
		return np_fail(err, -EEXIST,
			       "%.300s is no longer a regular file; look at it and try again",
			       file->name);
	fd = open(file->target, O_WRONLY | O_CLOEXEC | (file->through_proc ? 0 : O_NOFOLLOW));
	if (fd < 0)
		return explain(file, "write", err);
	/* Stopping halfway would leave a mix. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	ret = overwrite(file, fd, err);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	close(fd);
	return ret;
}

int output_file_commit(struct output_file *file, struct netpath_error *err)
{
	if (file->stream < 0)
		return commit_temp(file, err);
	if (flush(file->stream))
		return explain(file, "write", err);
	file->undo_to = -1;
	return 0;
}

void output_file_close(struct output_file *file)
{
	temp_file_close(&file->temp);
	if (file->stream < 0)
		return;
	/* Not if someone else has appended too. */
	if (file->undo_to >= 0 &&
	    length_if_appending(file->stream) == file->undo_to + (off_t)file->written &&
	    !ftruncate(file->stream, file->undo_to))
		lseek(file->stream, file->undo_to, SEEK_SET);
	close(file->stream);
	file->stream = -1;
}
