/* SPDX-License-Identifier: MIT */
/*
 * A temporary file that no other user can open, and that vanishes however the process
 * ends. Calls return 0, or -1 with errno set.
 */
#ifndef NP_TEMP_FILE_H
#define NP_TEMP_FILE_H

#include "cli/temp_folder.h"

struct temp_file {
	int fd; /* -1 unless it is open */
	char directory[PATH_MAX];

	/* Only where a file cannot be nameless. */
	struct temp_folder folder;
	char path[TEMP_PATH_MAX + 16];
};

/* It gets the owner, mode and ACL of any new file in @directory. */
int temp_file_open(struct temp_file *temp, const char *directory);

/* Take the owner, mode, ACL and extended attributes of @path; fails if any would differ. */
int temp_file_imitate(struct temp_file *temp, const char *path);

/* Put the temporary file at @path, in its own directory, in one step. It stays open. */
int temp_file_publish(struct temp_file *temp, const char *path);
void temp_file_close(struct temp_file *temp);

#endif
