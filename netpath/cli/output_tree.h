/* SPDX-License-Identifier: MIT */
/* A directory that gets all of a listing's files from one stream, or stays as it was. */
#ifndef NP_OUTPUT_TREE_H
#define NP_OUTPUT_TREE_H

#include "cli/cli.h"
#include "cli/listing.h"
#include "cli/temp_folder.h"

struct output_tree {
	const char *name; /* as the user gave it; NULL unless it is open */
	int base; /* the destination if it was there, else its parent */
	char name_in_base[PATH_MAX];
	bool existed;
	struct listing listing;

	/* The copy is built in here. What it replaces ends up in here too. */
	struct temp_folder folder;
	int folder_fd;
	int copy_fd;

	/* Where a walk through the copy or the destination stands. */
	struct listing_entry entry;
	int levels[LISTING_MAX_DEPTH + 1]; /* the open directory of each depth above @entry */
	u32 nr_levels;

	int file; /* that of @entry while it lacks bytes, else -1 */
	u64 left;
	struct cli_tally done;
	u8 *fates; /* what the commit has done with each entry */
};

/* @name is a directory, or is not there. This forks. Close the tree even if it fails. */
int output_tree_open(struct output_tree *tree, const char *name, struct netpath_error *err);

/* Take a peer's listing. Fail now if it is bad, clashes with what is there, or will not fit. */
int output_tree_reserve(struct output_tree *tree, const void *listing, size_t length,
			struct netpath_error *err);

/* The next bytes of the listed files, end to end. It shows the progress. */
int output_tree_write(struct output_tree *tree, const void *bytes, size_t length,
		      struct netpath_error *err);
int output_tree_commit(struct output_tree *tree, struct netpath_error *err);

/* Removes what was not committed. A zeroed or closed tree may be closed too. */
void output_tree_close(struct output_tree *tree);

#endif
