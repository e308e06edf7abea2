// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/region_file.h"

static char piece[MiB];

static int too_long(const char *name, u64 limit, struct netpath_error *err)
{
	char text[CLI_SIZE_TEXT];

	return np_fail(err, -E2BIG, "%s exceeds the limit of %s; split it", name,
		       cli_format_size(limit, text));
}

/* The length of a pipe is known only at its end. */
static int spool(int from, int to, const char *name, u64 limit, struct netpath_error *err)
{
	u64 length = 0;
	ssize_t got;

	while ((got = read(from, piece, sizeof(piece))) > 0) {
		length += got;
		if (length > limit)
			return too_long(name, limit, err);
		if (write(to, piece, got) != got)
			return np_fail_nomem(err);
	}
	return got ? cli_check_interrupted(err) ?: np_fail_errno(err, "cannot read %s", name) : 0;
}

static int fill(struct netpath_ctx *ctx, int fd, const char *name, u64 limit,
		struct netpath_region **region, struct netpath_error *err)
{
	u64 length = lseek(fd, 0, SEEK_END);
	int ret = length > limit ? too_long(name, limit, err) : 0;

	if (!ret && length)
		ret = netpath_region_alloc(ctx, length, 0, region, err);
	for (u64 at = 0; at < length && !ret; at += sizeof(piece)) {
		size_t size = min_u64(length - at, sizeof(piece));
		ssize_t got = pread(fd, piece, size, (off_t)at);

		if (got < 0)
			return np_fail_errno(err, "cannot read %s", name);
		if ((size_t)got < size)
			return np_fail(err, -EIO, "%s shrank while it was read; try again", name);
		ret = cli_check_interrupted(err) ?:
						   netpath_region_put(*region, at, piece, size, err);
	}
	return ret;
}

int region_file_load(struct netpath_ctx *ctx, const char *name, u64 limit,
		     struct netpath_region **region, struct netpath_error *err)
{
	bool is_stdin = !strcmp(name, "-");
	int fd = is_stdin ? dup(STDIN_FILENO) : open(name, O_RDONLY | O_CLOEXEC);
	struct stat status;
	int copy, ret;

	*region = NULL;
	if (fd < 0)
		return np_fail_errno(err, "cannot open %s", name);
	/* Files in /proc claim to be empty, and those in /sys to fill a page. */
	if (!is_stdin && !fstat(fd, &status) && S_ISREG(status.st_mode) &&
	    status.st_size > sysconf(_SC_PAGESIZE)) {
		ret = fill(ctx, fd, name, limit, region, err);
	} else {
		copy = memfd_create("netpath-input", MFD_CLOEXEC);
		ret = copy < 0 ? np_fail_errno(err, "cannot make a file in memory") :
				 spool(fd, copy, name, limit, err);
		if (!ret)
			ret = fill(ctx, copy, name, limit, region, err);
		if (copy >= 0)
			close(copy);
	}
	close(fd);
	return ret;
}

int region_file_save(struct netpath_region *region, struct output_file *file,
		     struct netpath_error *err)
{
	u64 length = region ? netpath_region_length(region) : 0;
	int ret = output_file_reserve(file, length, err);

	for (u64 at = 0; at < length && !ret; at += sizeof(piece)) {
		size_t size = min_u64(length - at, sizeof(piece));

		ret = cli_check_interrupted(err) ?:
						   netpath_region_get(region, at, piece, size, err);
		if (!ret)
			ret = output_file_write(file, piece, size, err);
	}
	return ret ?: output_file_commit(file, err);
}

bool is_same_file(const char *name, const char *other)
{
	struct stat a, b;

	return !stat(name, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}
