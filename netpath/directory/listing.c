// SPDX-License-Identifier: MIT
#include <fts.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "directory/listing.h"

#define MAX_OPEN 64

void np_listing_init(struct np_listing *listing)
{
	*listing = (struct np_listing){};
	list_init(&listing->open);
}

static void close_file(struct np_listing *listing, struct np_open_file *open)
{
	np_file_close(&open->file);
	open->entry->open = NULL;
	list_del(&open->node);
	listing->nr_open--;
	free(open);
}

void np_listing_free(struct np_listing *listing)
{
	for (size_t i = 0; i < listing->count; i++) {
		if (listing->entries[i].open)
			close_file(listing, listing->entries[i].open);
		free(listing->entries[i].path);
	}
	free(listing->entries);
}

int np_listing_add(struct np_listing *listing, const char *path, size_t length, size_t name_length,
		   u64 size, const struct stat *status, struct netpath_error *err)
{
	struct np_entry *entries, entry = { .length = size };

	if (listing->count == NETPATH_DIRECTORY_MAX_FILES)
		return np_fail(err, -E2BIG, "there are over %d files; name a directory with fewer",
			       NETPATH_DIRECTORY_MAX_FILES);
	entries = np_grow(listing->entries, &listing->capacity, listing->count + 1, sizeof(entry));
	if (!entries)
		return np_fail_nomem(err);
	listing->entries = entries;
	entry.path = strndup(path, length);
	if (!entry.path)
		return np_fail_nomem(err);
	entry.name = entry.path + length - name_length;
	if (status) {
		entry.inode = status->st_ino;
		entry.modified = status->st_mtim;
	}
	entries[listing->count++] = entry;
	return 0;
}

static int cannot_list(const char *path, int code, struct netpath_error *err)
{
	char name[300];

	np_copy_printable(name, sizeof(name), path, strlen(path));
	return np_fail(err, code, "cannot list %s: %s; check its name and permissions", name,
		       np_strerror(code));
}

static int visit(struct np_listing *listing, FTS *tree, FTSENT *node, struct netpath_error *err)
{
	const bool is_root = node->fts_level == FTS_ROOTLEVEL;
	size_t name_length = node->fts_namelen;
	struct stat status;

	if (!is_root && node->fts_name[0] == '.')
		return fts_set(tree, node, FTS_SKIP);
	/* A disk's lost+found, say, need not keep its other files from being read. */
	if (node->fts_info == FTS_DNR && !is_root)
		return 0;
	if (node->fts_info == FTS_DNR || node->fts_info == FTS_ERR)
		return cannot_list(node->fts_path, -node->fts_errno, err);
	if (node->fts_info == FTS_D || node->fts_info == FTS_DP)
		return 0;
	/* A link may dangle, and a file be removed just now. */
	if (stat(node->fts_path, &status))
		return is_root ? cannot_list(node->fts_path, np_errno(), err) : 0;
	if (!S_ISREG(status.st_mode))
		return is_root ? cannot_list(node->fts_path, -EMEDIUMTYPE, err) : 0;
	for (FTSENT *above = node->fts_parent; above->fts_level > FTS_ROOTLEVEL;
	     above = above->fts_parent)
		name_length += above->fts_namelen + 1;
	return np_listing_add(listing, node->fts_path, node->fts_pathlen, name_length,
			      status.st_size, &status, err);
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

static int scan_path(struct np_listing *listing, char *path, struct netpath_error *err)
{
	FTS *tree = fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR,
			     compare_names);
	FTSENT *node;
	int ret = 0;

	if (!tree)
		return cannot_list(path, np_errno(), err);
	while (!ret && (node = np_without_fork(fts_read(tree))))
		ret = np_interrupted(err) ?: visit(listing, tree, node, err);
	if (!ret && errno)
		ret = cannot_list(path, np_errno(), err);
	fts_close(tree);
	return ret;
}

int np_listing_scan(struct np_listing *listing, char *const *paths, struct netpath_error *err)
{
	int ret = 0;

	while (*paths && !ret)
		ret = scan_path(listing, *paths++, err);
	return ret;
}

int np_listing_check_picks(const struct np_listing *listing, const struct netpath_pick *picks,
			   size_t count, struct netpath_error *err)
{
	for (size_t i = 0; i < count; i++)
		if (picks[i].source >= listing->count ||
		    !np_range_ok(picks[i].source_offset, picks[i].length,
				 listing->entries[picks[i].source].length))
			return np_fail(err, -ERANGE, "pick %zu lies outside the files", i);
	return 0;
}

/* Past the end of a file that has shrunk, np_file_read() gives zeros. */
static int check_file(struct np_open_file *open, struct netpath_error *err)
{
	const struct np_entry *entry = open->entry;
	struct stat now;

	if (!open->unchecked)
		return 0;
	open->unchecked = false;
	if (fstat(open->file.fd, &now))
		return np_file_fail(&open->file, np_errno(), "read", err);
	if (now.st_ino == entry->inode && (u64)now.st_size == entry->length &&
	    now.st_mtim.tv_sec == entry->modified.tv_sec &&
	    now.st_mtim.tv_nsec == entry->modified.tv_nsec)
		return 0;
	return np_fail(
		err, -ESTALE,
		"%s has changed since it was listed; open it again when nothing writes to it",
		open->file.name);
}

int np_listing_check_files(struct np_listing *listing, struct netpath_error *err)
{
	struct np_open_file *open;
	int ret = 0;

	list_for_each_entry(open, &listing->open, node)
		ret = check_file(open, ret ? NULL : err) ?: ret;
	return ret;
}

static int make_room(struct np_listing *listing, struct netpath_error *err)
{
	struct np_open_file *open;

	if (listing->nr_open < MAX_OPEN)
		return 0;
	list_for_each_entry(open, &listing->open, node) {
		if (!open->nr_users) {
			int ret = check_file(open, err);

			close_file(listing, open);
			return ret;
		}
	}
	return -EAGAIN;
}

static int open_file(struct np_listing *listing, struct np_entry *entry, struct netpath_error *err)
{
	struct np_open_file *open;
	int ret = make_room(listing, err);

	if (ret)
		return ret;
	open = malloc(sizeof(*open));
	if (!open)
		return np_fail_nomem(err);
	*open = (struct np_open_file){ .entry = entry, .unchecked = true };
	entry->open = open;
	list_add_tail(&open->node, &listing->open);
	listing->nr_open++;
	/* Not a byte may be read of what has taken its place. */
	ret = np_file_open(&open->file, entry->path, NP_FILE_READ, err) ?: check_file(open, err);
	if (ret)
		close_file(listing, open);
	return ret;
}

int np_listing_get_file(struct np_listing *listing, size_t index, struct np_open_file **file,
			struct netpath_error *err)
{
	struct np_entry *entry = &listing->entries[index];
	int ret = entry->open ? 0 : open_file(listing, entry, err);

	if (ret)
		return ret;
	*file = entry->open;
	(*file)->nr_users++;
	(*file)->unchecked = true;
	list_move_tail(&(*file)->node, &listing->open);
	return 0;
}
