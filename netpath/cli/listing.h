/* SPDX-License-Identifier: MIT */
/*
 * What a directory holds, in the form in which it travels. Each entry is
 *
 *   depth (1 byte), st_mode (2), size (8), length of the name (2), name
 *
 * The directory itself comes first, with depth 0 and no name. Every directory is followed by
 * what it holds, in the order of strcmp(), so that no name can come twice. A name is one
 * component, never a path.
 */
#ifndef NP_LISTING_H
#define NP_LISTING_H

#include <limits.h>
#include <sys/stat.h>

#include "base/error.h"

/* Not counting the directory itself. With the longest names, they still fit one message. */
#define LISTING_MAX_ENTRIES 2000000
/* The receiver holds a descriptor for each level. */
#define LISTING_MAX_DEPTH 64

struct listing {
	u8 *bytes;
	size_t length;
	size_t capacity;

	u64 entries;
	u64 files;
	u64 size; /* of all files */
};

/* A place in a listing. A zeroed one is before the first entry. */
struct listing_entry {
	u64 number; /* from 1 */
	u32 depth;
	mode_t mode;
	u64 size;
	const char *name; /* the end of @path */
	char path[PATH_MAX]; /* from the listed directory */

	size_t next;
	u16 ends[LISTING_MAX_DEPTH + 1]; /* of each component in @path */
};

int listing_add(struct listing *listing, u32 depth, mode_t mode, u64 size, const char *name,
		struct netpath_error *err);

/* Copy a peer's listing, and refuse it unless it keeps every rule and limit. */
int listing_import(struct listing *listing, const void *bytes, size_t length,
		   struct netpath_error *err);

/* Step to the next entry; false at the end. */
bool listing_next(const struct listing *listing, struct listing_entry *entry);
void listing_free(struct listing *listing);

/* @path under @root, for a message: in printable ASCII, and without its head if it is long. */
#define LISTING_TEXT 200
const char *listing_show(const char *root, const char *path, char text[LISTING_TEXT]);

#endif
