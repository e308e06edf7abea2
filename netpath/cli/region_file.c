// SPDX-License-Identifier: MIT
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/input_file.h"
#include "cli/region_file.h"

static char piece[MiB];

static int too_long(const char *name, u64 limit, struct netpath_error *err)
{
	char text[CLI_SIZE_TEXT];

	return np_fail(err, -E2BIG, "%s exceeds the limit of %s; split it", name,
		       cli_format_size(limit, text));
}

static ssize_t read_piece(struct input_file *file, struct netpath_error *err)
{
	struct pollfd input = { .fd = file->fd, .events = POLLIN };
	ssize_t count;

	while ((count = input_file_read(file, piece, sizeof(piece), err)) == -EAGAIN &&
	       !cli_check_interrupted(err))
		poll(&input, 1, 100);
	return cli_check_interrupted(err) ?: count;
}

/* @file has a size, and so never gives more than that. */
static int fill(struct netpath_ctx *ctx, struct input_file *file, struct netpath_region **region,
		struct netpath_error *err)
{
	int ret = netpath_region_alloc(ctx, file->size, 0, region, err);
	ssize_t count = 0;

	for (u64 at = 0; !ret && (count = read_piece(file, err)) > 0; at += count)
		ret = netpath_region_put(*region, at, piece, count, err);
	return ret ?: (int)count;
}

/* The length of a pipe is known only at its end. */
static int spool(struct netpath_ctx *ctx, struct input_file *file, u64 limit,
		 struct netpath_region **region, struct netpath_error *err)
{
	size_t length = 0, capacity = 0;
	char *bytes = NULL, *grown;
	ssize_t count;
	int ret;

	while ((count = read_piece(file, err)) > 0 && length + count <= limit) {
		grown = np_grow(bytes, &capacity, length + count, 1);
		if (!grown) {
			count = np_fail_nomem(err);
			break;
		}
		bytes = grown;
		memcpy(bytes + length, piece, count);
		length += count;
	}
	ret = count > 0 ? too_long(file->name, limit, err) : (int)count;
	if (!ret)
		ret = netpath_region_alloc(ctx, length, 0, region, err) ?:
			      netpath_region_put(*region, 0, bytes, length, err);
	free(bytes);
	return ret;
}

int region_file_load(struct netpath_ctx *ctx, const char *name, u64 limit,
		     struct netpath_region **region, struct netpath_error *err)
{
	struct input_file file;
	int ret = input_file_open(&file, name, err);

	*region = NULL;
	if (!ret && file.size > limit)
		ret = too_long(name, limit, err);
	if (!ret)
		ret = file.size ? fill(ctx, &file, region, err) :
				  spool(ctx, &file, limit, region, err);
	input_file_close(&file);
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

	if (strcmp(name, "-") ? stat(name, &a) : fstat(STDOUT_FILENO, &a))
		return false;
	return !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}
