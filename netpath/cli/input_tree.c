// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/input_tree.h"

/* Not fts or nftw(), which take a failed readdir() for the end of the directory. */
struct scan {
	struct input_tree *tree;
	char path[PATH_MAX + NAME_MAX + 1]; /* from the tree's directory */
	struct stat above[LISTING_MAX_DEPTH + 1];
	char text[LISTING_TEXT];
};

static int list_entry(struct scan *scan, u32 depth, const char *name, struct netpath_error *err);

static const char *shown(struct scan *scan)
{
	return listing_show(scan->tree->name, scan->path, scan->text);
}

static int cannot_read(struct scan *scan, struct netpath_error *err)
{
	int code = np_errno();
	struct stat link;

	if (code == -ELOOP)
		return np_fail(err, code, "%s is a loop of symbolic links; remove it", shown(scan));
	if ((code == -ENOENT || code == -ENOTDIR) &&
	    !fstatat(scan->tree->fd, scan->path, &link, AT_SYMLINK_NOFOLLOW))
		return np_fail(err, code,
			       "%s is a symbolic link to nothing; remove it, or restore its target",
			       shown(scan));
	return np_fail(err, code, "cannot read %s: %s; check its permissions, or move it away",
		       shown(scan), np_strerror(code));
}

static int is_listed(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static int by_bytes(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

static int list_directory(struct scan *scan, u32 depth, struct netpath_error *err)
{
	char *end = scan->path + strlen(scan->path);
	const struct stat *self = &scan->above[depth];
	struct dirent **names;
	int count, ret = 0;

	for (u32 i = 0; i < depth; i++)
		if (scan->above[i].st_dev == self->st_dev && scan->above[i].st_ino == self->st_ino)
			return np_fail(
				err, -ELOOP,
				"%s leads back to a directory that holds it; remove the symbolic link that makes this loop",
				shown(scan));
	count = scandirat(scan->tree->fd, depth ? scan->path : ".", &names, is_listed, by_bytes);
	if (count < 0)
		return cannot_read(scan, err);
	for (int i = 0; i < count; i++) {
		if (!ret) {
			snprintf(end, NAME_MAX + 2, "%s%.255s", depth ? "/" : "", names[i]->d_name);
			ret = list_entry(scan, depth + 1, names[i]->d_name, err);
		}
		free(names[i]);
	}
	free(names);
	return ret;
}

static int check_limits(struct scan *scan, u32 depth, const char *name, struct netpath_error *err)
{
	const char *advice = "send it in parts, or as a tar archive";

	if (scan->tree->listing.entries > LISTING_MAX_ENTRIES)
		return np_fail(err, -E2BIG, "%s holds more than %d files and directories; %s",
			       listing_show(scan->tree->name, "", scan->text), LISTING_MAX_ENTRIES,
			       advice);
	if (depth > LISTING_MAX_DEPTH)
		return np_fail(err, -ENAMETOOLONG, "%s lies more than %d levels deep; %s",
			       shown(scan), LISTING_MAX_DEPTH, advice);
	if (strlen(name) > NAME_MAX || strlen(scan->path) >= PATH_MAX)
		return np_fail(err, -ENAMETOOLONG, "%s has too long a name; %s", shown(scan),
			       advice);
	return cli_check_interrupted(err);
}

/* @name ends the scan's path. */
static int list_entry(struct scan *scan, u32 depth, const char *name, struct netpath_error *err)
{
	struct input_tree *tree = scan->tree;
	int ret = check_limits(scan, depth, name, err);
	struct stat *status;
	mode_t mode;

	if (ret)
		return ret;
	status = &scan->above[depth];
	if (fstatat(tree->fd, scan->path, status, AT_EMPTY_PATH))
		return cannot_read(scan, err);
	mode = status->st_mode;
	if (S_ISDIR(mode))
		return listing_add(&tree->listing, depth, mode, 0, name, err) ?:
			       list_directory(scan, depth, err);
	if (!S_ISREG(mode))
		return np_fail(err, -EINVAL,
			       "%s is a %s, which cannot be sent in a directory; move it away",
			       shown(scan),
			       S_ISSOCK(mode) ? "socket" :
			       S_ISFIFO(mode) ? "pipe" :
						"device");
	if (faccessat(tree->fd, scan->path, R_OK, AT_EACCESS))
		return cannot_read(scan, err);
	return listing_add(&tree->listing, depth, mode, status->st_size, name, err);
}

int input_tree_open(struct input_tree *tree, const char *name, struct netpath_error *err)
{
	struct scan scan = { .tree = tree };

	*tree = (struct input_tree){ .name = name, .file.fd = -1 };
	tree->fd = open(name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return tree->fd < 0 ? cannot_read(&scan, err) : list_entry(&scan, 0, "", err);
}

static int differs_from_listing(const struct input_tree *tree, struct netpath_error *err)
{
	return np_fail(
		err, -ESTALE,
		"%s changed while its directory was being read; try again when nothing writes to it",
		tree->file.name);
}

static int open_file(struct input_tree *tree, struct netpath_error *err)
{
	const char *name = listing_show(tree->name, tree->entry.path, tree->file_name);
	const struct statx *opened = &tree->file.opened;
	int ret = input_file_open_at(&tree->file, tree->fd, tree->entry.path, name, err);

	tree->left = tree->entry.size;
	if (ret == -ENOENT || ret == -EISDIR ||
	    (!ret && (!S_ISREG(opened->stx_mode) || opened->stx_size != tree->left)))
		return differs_from_listing(tree, err);
	return ret;
}

/* Returns 0 at the file's end, and closes it. */
static ssize_t read_file(struct input_tree *tree, void *bytes, size_t capacity,
			 struct netpath_error *err)
{
	ssize_t count = input_file_read(&tree->file, bytes, capacity, err);

	if (count < 0)
		return count;
	/* The sizes in /proc and /sys are made up, and the stream has no room for another. */
	if (count ? (u64)count > tree->left : tree->left)
		return np_fail(err, -ESTALE,
			       "%s is not as long as its size says; send it by itself",
			       tree->file.name);
	tree->left -= count;
	tree->done.bytes += count;
	if (!count) {
		input_file_close(&tree->file);
		tree->done.files++;
	}
	cli_progress_files(tree->done,
			   (struct cli_tally){ tree->listing.size, tree->listing.files });
	return count;
}

ssize_t input_tree_read(struct input_tree *tree, void *bytes, size_t capacity,
			struct netpath_error *err)
{
	ssize_t length = 0;

	while ((size_t)length < capacity) {
		ssize_t count = cli_check_interrupted(err);

		if (count)
			return count;
		if (tree->file.fd >= 0)
			count = read_file(tree, (char *)bytes + length, capacity - length, err);
		else if (!listing_next(&tree->listing, &tree->entry))
			break;
		else if (S_ISREG(tree->entry.mode))
			count = open_file(tree, err);
		if (count < 0)
			return count;
		length += count;
	}
	return length;
}

void input_tree_close(struct input_tree *tree)
{
	input_file_close(&tree->file);
	listing_free(&tree->listing);
	if (tree->fd >= 0)
		close(tree->fd);
}
