/* SPDX-License-Identifier: MIT */
/* A file that appears under its name only once it is complete. */
#ifndef NP_OUTPUT_FILE_H
#define NP_OUTPUT_FILE_H

#include <limits.h>

#include "system/error.h"

struct output_file {
	const char *name; /* as the user gave it */
	int fd;
	bool in_place; /* a device or a pipe, which cannot be replaced */
	char target[PATH_MAX];
	char draft[PATH_MAX + 32]; /* empty while the file has no name */
};

/* "-" is standard output. Close the file even if this fails. */
int output_file_open(struct output_file *file, const char *name, struct netpath_error *err);

/* Fail now if @size bytes will not fit, where the file system can tell. */
int output_file_reserve(struct output_file *file, u64 size, struct netpath_error *err);
int output_file_write(struct output_file *file, const void *bytes, size_t length,
		      struct netpath_error *err);
int output_file_commit(struct output_file *file, struct netpath_error *err);

/* Removes what was not committed. */
void output_file_close(struct output_file *file);

#endif
