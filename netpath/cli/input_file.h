/* SPDX-License-Identifier: MIT */
/* A file that is read to its end as one version, or fails. */
#ifndef NP_INPUT_FILE_H
#define NP_INPUT_FILE_H

#include <sys/stat.h>
#include <xxhash.h>

#include "base/error.h"

struct input_file {
	const char *name; /* as the user gave it */
	int fd;
	u64 size; /* what will be read; 0 if that is not known */

	struct statx opened;
	bool trust_ctime; /* no write can leave it as it was */
	XXH3_state_t *hash; /* of what was read; NULL if that cannot be read again */
	u64 start;
	u64 done;
};

/* "-" is standard input. Close the file even if this fails. */
int input_file_open(struct input_file *file, const char *name, struct netpath_error *err);

/* The same for @path in @directory, which messages call @name. It does not wait for a pipe. */
int input_file_open_at(struct input_file *file, int directory, const char *path, const char *name,
		       struct netpath_error *err);

/*
 * Like read(), with a negative errno. It returns 0 only once it has made sure that the
 * file did not change, and fails with -ESTALE if it did.
 */
ssize_t input_file_read(struct input_file *file, void *bytes, size_t capacity,
			struct netpath_error *err);
void input_file_close(struct input_file *file);

#endif
