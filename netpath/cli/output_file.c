// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/output_file.h"

static int explain(const struct output_file *file, const char *verb, struct netpath_error *err)
{
	int code = np_errno();
	bool full = code == -ENOSPC || code == -EDQUOT || code == -EFBIG;

	if (code == -EPIPE)
		return np_fail(err, code, "cannot %s %.300s: its reader has gone", verb,
			       file->name);
	return np_fail(err, code, "cannot %s %.300s: %s; %s", verb, file->name, np_strerror(code),
		       full ? "free some space, or receive to another place" :
			      "check its name, its directory and their permissions");
}

static const char *directory_of(const struct output_file *file, char copy[PATH_MAX])
{
	return dirname(memcpy(copy, file->target, PATH_MAX));
}

static const char *name_draft(struct output_file *file)
{
	char copy[PATH_MAX];
	u64 unique;

	if (getrandom(&unique, sizeof(unique), 0) != sizeof(unique))
		unique = np_now();
	snprintf(file->draft, sizeof(file->draft), "%s/.netpath-%016llx", directory_of(file, copy),
		 unique);
	return file->draft;
}

static int open_draft(struct output_file *file)
{
	char copy[PATH_MAX];
	int fd;

	/* A file with no name leaves nothing behind even if we are killed. */
	fd = open(directory_of(file, copy), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
	if (fd >= 0 && !access("/proc/self/fd", F_OK))
		return fd;
	if (fd >= 0)
		close(fd);
	return open(name_draft(file), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
}

int output_file_open(struct output_file *file, const char *name, struct netpath_error *err)
{
	struct stat old;
	bool exists;

	*file = (struct output_file){ .name = name, .fd = -1, .in_place = true };
	if (!strcmp(name, "-")) {
		file->fd = dup(STDOUT_FILENO);
		return file->fd < 0 ? explain(file, "write", err) : 0;
	}
	exists = !stat(name, &old);
	if (!exists && (errno != ENOENT || !*name || name[strlen(name) - 1] == '/'))
		return explain(file, "create", err);
	if (exists && !S_ISREG(old.st_mode)) {
		file->fd = open(name, O_WRONLY | O_CLOEXEC);
		return file->fd < 0 ? explain(file, "write", err) : 0;
	}

	/* Replace what a symbolic link points to, not the link. */
	file->in_place = false;
	if (!realpath(name, file->target))
		snprintf(file->target, sizeof(file->target), "%s", name);
	file->fd = open_draft(file);
	if (file->fd < 0)
		return explain(file, "create", err);
	if (exists)
		fchmod(file->fd, old.st_mode & 0777);
	return 0;
}

int output_file_reserve(struct output_file *file, u64 size, struct netpath_error *err)
{
	if (file->in_place || !size || !fallocate(file->fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size))
		return 0;
	return errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? explain(file, "write", err) :
								      0;
}

int output_file_write(struct output_file *file, const void *bytes, size_t length,
		      struct netpath_error *err)
{
	const char *at = bytes;
	int ret = 0;

	while (length && !ret) {
		ssize_t count = write(file->fd, at, length);

		if (count < 0 && errno != EINTR)
			return explain(file, "write", err);
		at += count > 0 ? count : 0;
		length -= count > 0 ? count : 0;
		ret = cli_check_interrupted(err);
	}
	return ret;
}

static void sync_directory(const struct output_file *file)
{
	char copy[PATH_MAX];
	int fd = open(directory_of(file, copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (fd < 0)
		return;
	fsync(fd);
	close(fd);
}

int output_file_commit(struct output_file *file, struct netpath_error *err)
{
	char self[32];

	if (file->in_place)
		return 0;
	/* Some file systems report a full disk only here. */
	if (fsync(file->fd))
		return explain(file, "write", err);
	snprintf(self, sizeof(self), "/proc/self/fd/%d", file->fd);
	if (!file->draft[0] &&
	    linkat(AT_FDCWD, self, AT_FDCWD, name_draft(file), AT_SYMLINK_FOLLOW))
		return explain(file, "create", err);
	if (rename(file->draft, file->target))
		return explain(file, "create", err);
	file->draft[0] = '\0';
	sync_directory(file);
	return 0;
}

void output_file_close(struct output_file *file)
{
	if (file->fd < 0)
		return;
	close(file->fd);
	if (file->draft[0])
		unlink(file->draft);
}
