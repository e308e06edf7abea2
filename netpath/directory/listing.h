/* SPDX-License-Identifier: MIT */
/* The files under some paths as they were at one time, and the descriptors of those in use. */
#ifndef NP_DIRECTORY_LISTING_H
#define NP_DIRECTORY_LISTING_H

#include <netpath_directory.h>
#include <sys/stat.h>

#include "base/list.h"
#include "disk/file.h"

struct np_entry {
	char *path; /* of a peer's file, only the name */
	const char *name; /* the end of @path */
	u64 length;
	ino_t inode;
	struct timespec modified;
	struct np_open_file *open; /* or NULL */
};

struct np_open_file {
	struct np_file file;
	struct np_entry *entry;
	struct list_head node;
	u32 nr_users;
	bool unchecked; /* it has been read since it was last compared with its entry */
};

/* One thread at a time uses it, but names and lengths never change. */
struct np_listing {
	struct np_entry *entries;
	size_t count;
	size_t capacity;
	struct list_head open; /* least recently used first */
	u32 nr_open;
};

void np_listing_init(struct np_listing *listing);
void np_listing_free(struct np_listing *listing);

/* The last @name_length of the @length bytes of @path are its name. @status may be NULL. */
int np_listing_add(struct np_listing *listing, const char *path, size_t length, size_t name_length,
		   u64 size, const struct stat *status, struct netpath_error *err);
/* @paths ends with NULL. */
int np_listing_scan(struct np_listing *listing, char *const *paths, struct netpath_error *err);

int np_listing_check_picks(const struct np_listing *listing, const struct netpath_pick *picks,
			   size_t count, struct netpath_error *err);

/* The caller lowers @nr_users again. -EAGAIN asks it to do so for some file first. */
int np_listing_get_file(struct np_listing *listing, size_t index, struct np_open_file **file,
			struct netpath_error *err);
/* Fail if a file that was got has changed since it was listed. */
int np_listing_check_files(struct np_listing *listing, struct netpath_error *err);

#endif
