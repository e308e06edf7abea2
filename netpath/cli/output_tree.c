// SPDX-License-Identifier: MIT
/*
 * The copy is built in a private folder on the destination's file system. Once it is on disk,
 * each file or directory that the destination lacks is renamed into it, and each file that it
 * has is replaced. So a new destination takes one rename. If a step fails, those before it are
 * undone.
 *
 * The destination is reached one component at a time, from open directories, and never through
 * a symbolic link.
 */
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/output_file.h"
#include "cli/output_tree.h"

#define COPY	       "copy" /* its name in the folder */
#define OPEN_DIRECTORY (O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

enum fate {
	UNTOUCHED,
	ADDED,
	REPLACED,
	ENTERED
};

/* Deals with the tree's entry, which is @name in @parent. Returns its fate, or an error. */
typedef int visit_fn(struct output_tree *tree, int parent, const char *name,
		     struct netpath_error *err);

static int explain(const struct output_tree *tree, const char *verb, struct netpath_error *err)
{
	int code = np_errno();
	char text[LISTING_TEXT];

	return output_explain(listing_show(tree->name, tree->entry.path, text), verb, code, err);
}

static int clash(const struct output_tree *tree, int code, const char *what,
		 struct netpath_error *err)
{
	char text[LISTING_TEXT];

	return np_fail(err, code, "%s is %s; move it away, or receive into another directory",
		       listing_show(tree->name, tree->entry.path, text), what);
}

int output_tree_open(struct output_tree *tree, const char *name, struct netpath_error *err)
{
	const char *directory = name;
	char copy[PATH_MAX];
	struct stat status;

	*tree = (struct output_tree){ .name = name,
				      .base = -1,
				      .name_in_base = ".",
				      .folder_fd = -1,
				      .copy_fd = -1,
				      .file = -1 };
	tree->existed = !stat(name, &status);
	if (!tree->existed) {
		if (errno != ENOENT)
			return explain(tree, "create", err);
		snprintf(copy, sizeof(copy), "%s", name);
		snprintf(tree->name_in_base, sizeof(tree->name_in_base), "%s", basename(copy));
		directory = dirname(copy);
	}
	tree->base = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (tree->base < 0 || faccessat(tree->base, ".", W_OK | X_OK, AT_EACCESS) ||
	    temp_folder_prepare(&tree->folder, directory))
		return explain(tree, tree->existed ? "write" : "create", err);
	if (!tree->existed &&
	    !fstatat(tree->base, tree->name_in_base, &status, AT_SYMLINK_NOFOLLOW))
		return clash(tree, -ENOENT, "a symbolic link to nothing", err);
	return 0;
}

static void leave_levels(struct output_tree *tree, u32 keep)
{
	while (tree->nr_levels > keep)
		close(tree->levels[--tree->nr_levels]);
}

static int enter_level(struct output_tree *tree, int parent, const char *name)
{
	int fd = openat(parent, name, O_PATH | OPEN_DIRECTORY);

	if (fd < 0)
		return -1;
	tree->levels[tree->nr_levels++] = fd;
	return 0;
}

static void rewind_walk(struct output_tree *tree)
{
	leave_levels(tree, 0);
	tree->entry = (struct listing_entry){};
}

/* Visit the entries in the destination, but those below a directory only if it is ENTERED. */
static int walk(struct output_tree *tree, visit_fn *visit, struct netpath_error *err)
{
	const struct listing_entry *entry = &tree->entry;
	int ret = 0;

	rewind_walk(tree);
	while (ret >= 0 && listing_next(&tree->listing, &tree->entry)) {
		const char *name = entry->depth ? entry->name : tree->name_in_base;
		int parent;

		if (entry->depth > tree->nr_levels)
			continue;
		leave_levels(tree, entry->depth);
		parent = entry->depth ? tree->levels[entry->depth - 1] : tree->base;
		ret = visit(tree, parent, name, err);
		if (ret == ENTERED && enter_level(tree, parent, name))
			ret = explain(tree, "open", err);
	}
	rewind_walk(tree);
	return ret < 0 ? ret : 0;
}

static bool is_mounted(int parent, const struct statx *status)
{
	struct statx above;

	if (status->stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return true;
	/* No rename crosses into a subvolume either. */
	return S_ISDIR(status->stx_mode) && !statx(parent, "", AT_EMPTY_PATH, 0, &above) &&
	       (above.stx_dev_major != status->stx_dev_major ||
		above.stx_dev_minor != status->stx_dev_minor);
}

/* The fate that the entry would have. It changes nothing. */
static int foresee(struct output_tree *tree, int parent, const char *name,
		   struct netpath_error *err)
{
	struct statx old;
	bool exists = !statx(parent, name, AT_SYMLINK_NOFOLLOW, STATX_TYPE, &old);

	if (!exists && errno != ENOENT)
		return explain(tree, "create", err);
	if (exists && tree->entry.depth && is_mounted(parent, &old))
		return clash(tree, -EXDEV, "a mount point", err);
	if (exists && S_ISDIR(tree->entry.mode)) {
		if (S_ISDIR(old.stx_mode))
			return ENTERED;
		return clash(tree, -ENOTDIR,
			     S_ISLNK(old.stx_mode) ?
				     "a symbolic link, where the sender has a directory" :
				     "a file, where the sender has a directory",
			     err);
	}
	if (exists && S_ISDIR(old.stx_mode))
		return clash(tree, -EISDIR, "a directory, where the sender has a file", err);
	if (exists && !S_ISREG(old.stx_mode) && !S_ISLNK(old.stx_mode))
		return clash(tree, -EEXIST, "a pipe, socket or device, where the sender has a file",
			     err);
	if (faccessat(parent, ".", W_OK, AT_EACCESS) ||
	    (exists && S_ISREG(old.stx_mode) && faccessat(parent, name, W_OK, AT_EACCESS)))
		return explain(tree, "write", err);
	return exists ? REPLACED : ADDED;
}

static int check_room(const struct output_tree *tree)
{
	struct statvfs fs;

	/* One that reports no size cannot tell. */
	if (fstatvfs(tree->base, &fs) || !fs.f_blocks || !fs.f_frsize)
		return 0;
	errno = ENOSPC;
	return tree->listing.size / fs.f_frsize > fs.f_bfree ? -1 : 0;
}

/*
 * It is made inside the destination, to inherit from it, and then moved out of sight. That
 * fails wherever the way back would, as for a mount point, and then it stays.
 */
static int make_folder(struct output_tree *tree)
{
	struct stat before;

	if (fstat(tree->base, &before) || temp_folder_create(&tree->folder))
		return -1;
	tree->folder_fd = open(tree->folder.path, O_RDONLY | OPEN_DIRECTORY);
	if (tree->folder_fd < 0)
		return -1;
	if (tree->existed && !temp_folder_move_out(&tree->folder))
		utimensat(tree->base, ".", (struct timespec[]){ before.st_atim, before.st_mtim },
			  0);
	return 0;
}

int output_tree_reserve(struct output_tree *tree, const void *listing, size_t length,
			struct netpath_error *err)
{
	int ret = listing_import(&tree->listing, listing, length, err) ?: walk(tree, foresee, err);

	if (ret)
		return ret;
	tree->fates = calloc(tree->listing.entries + 1, 1);
	if (!tree->fates)
		return np_fail_nomem(err);
	return check_room(tree) || make_folder(tree) ? explain(tree, "write", err) : 0;
}

static int create_entry(struct output_tree *tree)
{
	const struct listing_entry *entry = &tree->entry;
	int parent = entry->depth ? tree->levels[entry->depth - 1] : tree->folder_fd;
	const char *name = entry->depth ? entry->name : COPY;
	mode_t mode = entry->mode & ACCESSPERMS;

	/* The owner may always write, to fill the copy and to update it another day. */
	leave_levels(tree, entry->depth);
	if (S_ISDIR(entry->mode))
		return mkdirat(parent, name, mode | S_IRWXU) ?: enter_level(tree, parent, name);
	tree->left = entry->size;
	tree->file = openat(parent, name, O_WRONLY | O_CREAT | O_EXCL | O_NOFOLLOW | O_CLOEXEC,
			    mode | S_IRUSR | S_IWUSR);
	return tree->file < 0 ? -1 : 0;
}

/* Go on to the next file that lacks bytes, or to the end, creating all on the way. */
static int advance(struct output_tree *tree, struct netpath_error *err)
{
	const struct cli_tally total = { tree->listing.size, tree->listing.files };

	for (;;) {
		int fd = tree->file;

		if (fd >= 0 && !tree->left) {
			tree->file = -1;
			if (close(fd))
				return explain(tree, "write", err);
			tree->done.files++;
		}
		cli_progress_files(tree->done, total);
		if (cli_check_interrupted(err))
			return -EINTR;
		if (tree->left || !listing_next(&tree->listing, &tree->entry))
			return 0;
		if (create_entry(tree))
			return explain(tree, "create", err);
	}
}

int output_tree_write(struct output_tree *tree, const void *bytes, size_t length,
		      struct netpath_error *err)
{
	const char *at = bytes;

	while (length) {
		int ret = advance(tree, err);
		ssize_t count;

		if (ret)
			return ret;
		if (!tree->left)
			return np_fail(err, -EPROTO, "the sender sent more bytes than it listed");
		count = write(tree->file, at, min_u64(length, tree->left));
		if (count < 0 && errno == EINTR)
			continue;
		if (count < 0)
			return explain(tree, "write", err);
		at += count;
		length -= count;
		tree->left -= count;
		tree->done.bytes += count;
	}
	return 0;
}

/* The name in the folder for what leaves the destination. */
static const char *spare_name(const struct output_tree *tree, char name[24])
{
	snprintf(name, 24, "%llu", tree->entry.number);
	return name;
}

static int publish(struct output_tree *tree, int parent, const char *name,
		   struct netpath_error *err)
{
	/* The copy holds only what create_entry() made, so a path is safe in there. */
	const char *path = tree->entry.depth ? tree->entry.path : COPY;
	int from = tree->entry.depth ? tree->copy_fd : tree->folder_fd;
	int fate = foresee(tree, parent, name, err);
	char spare[24];

	if (fate < 0)
		return fate;
	/* NFS takes no flags. */
	if (fate == ADDED && renameat2(from, path, parent, name, RENAME_NOREPLACE) &&
	    (errno != EINVAL || renameat(from, path, parent, name)))
		return explain(tree, "create", err);
	/* With a second link, the name is never missing; but not every file can have one. */
	if (fate == REPLACED && linkat(parent, name, tree->folder_fd, spare_name(tree, spare), 0) &&
	    renameat(parent, name, tree->folder_fd, spare))
		return explain(tree, "replace", err);
	tree->fates[tree->entry.number] = fate;
	if (fate == REPLACED && renameat(from, path, parent, name))
		return explain(tree, "replace", err);
	return fate;
}

static int take_back(struct output_tree *tree, int parent, const char *name,
		     struct netpath_error *err)
{
	int fate = tree->fates[tree->entry.number];
	char spare[24];

	spare_name(tree, spare);
	if ((fate == ADDED && renameat(parent, name, tree->folder_fd, spare)) ||
	    (fate == REPLACED && renameat(tree->folder_fd, spare, parent, name)))
		return np_errno();
	return fate;
}

static int sync_names(struct output_tree *tree, struct netpath_error *err)
{
	int fd = openat(tree->base, ".", O_RDONLY | OPEN_DIRECTORY), ret = 0;
	bool merged = tree->fates[1] == ENTERED;

	/* A directory may be writable and not readable. */
	if (((merged || fd < 0) && syncfs(tree->folder_fd)) ||
	    (fd >= 0 && fsync(fd) && errno != EINVAL))
		ret = explain(tree, "write", err);
	if (fd >= 0)
		close(fd);
	return ret;
}

int output_tree_commit(struct output_tree *tree, struct netpath_error *err)
{
	int ret = advance(tree, err);
	sigset_t all, before;

	if (ret)
		return ret;
	if (tree->left)
		return np_fail(err, -EPROTO, "the sender sent fewer bytes than it listed");
	rewind_walk(tree);
	tree->copy_fd = openat(tree->folder_fd, COPY, O_PATH | OPEN_DIRECTORY);
	if (tree->copy_fd < 0 || syncfs(tree->folder_fd))
		return explain(tree, "write", err);
	/* The destination is looked at anew, since the wait for the data may have been long. */
	ret = walk(tree, foresee, err) ?: cli_check_interrupted(err);
	if (ret)
		return ret;

	/* Stopping halfway would leave a mix. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	ret = walk(tree, publish, err) ?: sync_names(tree, err);
	if (ret && walk(tree, take_back, NULL))
		np_error_set(err, ret, "%s; some files were replaced, so send them again",
			     err->message);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	temp_folder_remove(&tree->folder);
	return ret;
}

void output_tree_close(struct output_tree *tree)
{
	const int fds[] = { tree->file, tree->copy_fd, tree->folder_fd, tree->base };

	if (!tree->name)
		return;
	leave_levels(tree, 0);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		if (fds[i] >= 0)
			close(fds[i]);
	temp_folder_remove(&tree->folder);
	listing_free(&tree->listing);
	free(tree->fates);
	tree->name = NULL;
}
