// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "disk/file.h"

/* Where the library has them, this picks the widest vectors of the CPU at hand. */
#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>)
#include <xxh_x86dispatch.h>
#endif

/* A killed writer keeps its lock until its last write has left the device. */
#define LOCK_WAIT_MS 1000

void np_disk_warn(const struct netpath_ctx *ctx, const char *format, ...)
{
	char message[NETPATH_MAX_TEXT];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	netpath_ctx_log(ctx, NETPATH_LOG_WARNING, message);
}

u64 np_checksum(const void *bytes, size_t length, u64 seed)
{
	return XXH3_64bits_withSeed(bytes, length, seed);
}

/* O_EXCL claims a block device under all its names, and also against a mount. */
static int try_open(const char *path, enum np_file_mode mode, bool is_device)
{
	int flags = O_CLOEXEC | (mode == NP_FILE_READ ? O_RDONLY : O_RDWR);
	int fd, ret;

	if (is_device && mode != NP_FILE_READ)
		flags |= O_EXCL;
	else if (mode == NP_FILE_CREATE)
		flags |= O_CREAT;
	/* It holds what users said to a model. */
	fd = np_fd_own(open(path, flags, 0600));
	if (fd < 0)
		return np_errno();
	if (mode == NP_FILE_READ || is_device || !flock(fd, LOCK_EX | LOCK_NB))
		return fd;
	ret = errno == EWOULDBLOCK ? -EBUSY : np_errno();
	np_close(fd);
	return ret;
}

static int open_path(struct np_file *file, const char *path, enum np_file_mode mode,
		     struct netpath_error *err)
{
	u64 deadline = mode == NP_FILE_WRITE_NOW ? 0 : np_now() + LOCK_WAIT_MS * NSEC_PER_MSEC;
	struct stat status = { .st_mode = S_IFREG };
	bool is_new = stat(path, &status);
	int fd;

	file->is_device = S_ISBLK(status.st_mode);
	if (!file->is_device && !S_ISREG(status.st_mode))
		return np_fail(err, -EMEDIUMTYPE, "%s is not a regular file; name another",
			       file->name);
	do
		fd = try_open(path, mode, file->is_device);
	while (fd == -EBUSY && !np_interrupted(NULL) && np_retry_until(deadline));
	if (fd == -EBUSY)
		return np_fail(err, fd, "%s %shas another writer; stop that first", file->name,
			       file->is_device ? "is mounted or " : "");
	if (fd < 0)
		return np_fail(err, fd, "cannot open %s: %s", file->name, np_strerror(fd));
	file->fd = fd;
	file->size = np_file_size(file);
	file->direct = !fcntl(fd, F_SETFL, O_DIRECT);
	if (is_new)
		np_sync_parent(path);
	return 0;
}

int np_file_open(struct np_file *file, const char *path, enum np_file_mode mode,
		 struct netpath_error *err)
{
	const char *name = path ?: "the file in memory";

	*file = (struct np_file){ .fd = -1, .in_memory = !path };
	np_copy_printable(file->name, sizeof(file->name), name, strlen(name));
	if (path)
		return open_path(file, path, mode, err);
	file->fd = np_fd_own(memfd_create("netpath-file", MFD_CLOEXEC));
	return file->fd < 0 ? np_fail_errno(err, "cannot make a file in memory") : 0;
}

void np_file_close(struct np_file *file)
{
	if (file->fd >= 0)
		np_close(file->fd);
	file->fd = -1;
}

u64 np_file_size(const struct np_file *file)
{
	return lseek(file->fd, 0, SEEK_END);
}

u64 np_file_usage(const struct np_file *file)
{
	struct stat status;

	return fstat(file->fd, &status) ? 0 : (u64)status.st_blocks * 512;
}

bool np_file_was_removed(const struct np_file *file)
{
	struct stat status;

	return !file->is_device && !file->in_memory && !fstat(file->fd, &status) &&
	       !status.st_nlink;
}

void np_sync_parent(const char *path)
{
	char *copy = strdup(path);
	int fd = copy ? np_fd_own(open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) : -1;

	if (fd >= 0) {
		fsync(fd);
		np_close(fd);
	}
	free(copy);
}

void np_file_begin_wait(struct np_file *file, bool write)
{
	if (!file->waiting[write].nr_threads)
		file->waiting[write].since = np_now();
	file->waiting[write].nr_threads++;
}

void np_file_end_wait(struct np_file *file, bool write)
{
	file->waiting[write].since = np_now();
	file->waiting[write].nr_threads--;
}

u64 np_file_stalled_ms(const struct np_file *file)
{
	u64 now = np_now(), since = now;

	for (size_t i = 0; i < ARRAY_SIZE(file->waiting); i++)
		if (file->waiting[i].nr_threads)
			since = min_u64(since, file->waiting[i].since);
	return (now - since) / NSEC_PER_MSEC;
}

/* Evaluates to @call, and keeps errno. */
#define waited_for(file, write, call)            \
	({                                       \
		ssize_t result_;                 \
		np_file_begin_wait(file, write); \
		result_ = (call);                \
		np_file_end_wait(file, write);   \
		result_;                         \
	})

/* O_DIRECT can be accepted and then fail, for this alignment or for a driver's memory. */
static bool should_retry(struct np_file *file, bool was_direct)
{
	if (errno == EINTR)
		return true;
	if (!was_direct || (errno != EINVAL && errno != EFAULT) || fcntl(file->fd, F_SETFL, 0))
		return false;
	file->direct = false;
	return true;
}

int np_file_read(struct np_file *file, void *buffer, u64 length, u64 offset)
{
	for (u64 done = 0; done < length;) {
		bool direct = file->direct;
		ssize_t got = waited_for(file, false,
					 pread(file->fd, (char *)buffer + done, length - done,
					       (off_t)(offset + done)));

		if (got < 0 && should_retry(file, direct))
			continue;
		if (got < 0)
			return np_errno();
		done += got;
		if (!got || done % NP_SECTOR) {
			memset((char *)buffer + done, 0, length - done);
			break;
		}
	}
	return 0;
}

int np_file_write(struct np_file *file, const void *buffer, u64 length, u64 offset)
{
	for (u64 done = 0; done < length;) {
		bool direct = file->direct;
		ssize_t put = waited_for(file, true,
					 pwrite(file->fd, (const char *)buffer + done,
						length - done, (off_t)(offset + done)));

		if (put < 0 && should_retry(file, direct))
			continue;
		/* To the caller, a quota or a size limit is a full disk too. */
		if (put <= 0)
			return !put || errno == EDQUOT || errno == EFBIG ? -ENOSPC : np_errno();
		done += put;
	}
	return 0;
}

int np_file_sync(struct np_file *file)
{
	return waited_for(file, true, fdatasync(file->fd)) ? np_errno() : 0;
}

void np_file_discard(struct np_file *file, u64 offset, u64 length)
{
	/* A device would write zeros. */
	if (!file->is_device && length)
		fallocate(file->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset,
			  (off_t)length);
}

void np_file_shorten(struct np_file *file, u64 size)
{
	u64 now = file->is_device ? 0 : np_file_size(file);

	if (now > size && ftruncate(file->fd, (off_t)size))
		np_file_discard(file, size, now - size);
}

int np_file_fail(const struct np_file *file, int code, const char *verb, struct netpath_error *err)
{
	if (code == -ENOSPC)
		return np_fail(
			err, code,
			"cannot write %s: the disk is full, or a quota is used up; make room there",
			file->name);
	return np_fail(err, code, "cannot %s %s: %s; check the disk and the kernel's log", verb,
		       file->name, np_strerror(code));
}
