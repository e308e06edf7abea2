/* SPDX-License-Identifier: MIT */
/* A destination that ends up as cp would leave it, or as it was. */
#ifndef NP_OUTPUT_FILE_H
#define NP_OUTPUT_FILE_H

#include "base/error.h"
#include "cli/temp_file.h"

struct output_file {
	const char *name; /* as the user gave it */
	u64 written;

	/* A descriptor, a device or a pipe takes the data as it comes. */
	int stream; /* or -1 */
	off_t undo_to; /* the length of the file behind it before we appended, or -1 */

	/* Anything else gets it from a temporary file, once that is complete. */
	struct temp_file temp;
	char target[PATH_MAX]; /* @name, past its symbolic links */
	bool through_proc; /* the target is a link to what another process has open */
	bool elsewhere; /* the temporary file could not be in the target's directory */
};

/* "-" is standard output. Close the file even if this fails. */
int output_file_open(struct output_file *file, const char *name, struct netpath_error *err);

/* Fail now if @size bytes will not fit, where the file system can tell. */
int output_file_reserve(struct output_file *file, u64 size, struct netpath_error *err);
int output_file_write(struct output_file *file, const void *bytes, size_t length,
		      struct netpath_error *err);
int output_file_commit(struct output_file *file, struct netpath_error *err);

/* Removes what was not committed. It may be called again. */
void output_file_close(struct output_file *file);

/* Whether text that is printed to @fd would mix with the data for @name. */
bool output_file_shares(const char *name, int fd);

/* Fail with @code, "cannot @verb @name" and what to do about it. */
int output_explain(const char *name, const char *verb, int code, struct netpath_error *err);

#endif
