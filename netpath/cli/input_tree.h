/* SPDX-License-Identifier: MIT */
/* A directory that is listed, and then read as one stream: its files, end to end. */
#ifndef NP_INPUT_TREE_H
#define NP_INPUT_TREE_H

#include "cli/cli.h"
#include "cli/input_file.h"
#include "cli/listing.h"

struct input_tree {
	const char *name; /* as the user gave it */
	int fd;
	struct listing listing;

	struct listing_entry entry;
	struct input_file file; /* that of @entry; its fd is -1 between files */
	char file_name[LISTING_TEXT];
	u64 left; /* of that file */
	struct cli_tally done;
};

/* Follows symbolic links, and refuses what cannot be sent. Close the tree even if this fails. */
int input_tree_open(struct input_tree *tree, const char *name, struct netpath_error *err);

/* Like input_file_read(), whose promise holds for each file. It shows the progress. */
ssize_t input_tree_read(struct input_tree *tree, void *bytes, size_t capacity,
			struct netpath_error *err);
void input_tree_close(struct input_tree *tree);

#endif
