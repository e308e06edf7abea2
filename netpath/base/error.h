/* SPDX-License-Identifier: MIT */
/* Errors with reasons, and the log. */
#ifndef NP_ERROR_H
#define NP_ERROR_H

#include <netpath.h>

#include "base/util.h"

/* @err may be NULL, and its old message may be among the arguments. */
void np_error_set(struct netpath_error *err, int code, const char *format, ...) NP_PRINTF(3, 4);

/* Record why, and evaluate to @code, a negative errno. */
#define np_fail(err, code, ...)                        \
	({                                             \
		int code_ = (code);                    \
		np_error_set(err, code_, __VA_ARGS__); \
		code_;                                 \
	})

/* The same for a failed system call; the text of errno follows the message. */
#define np_fail_errno(err, format, ...)                                                  \
	({                                                                               \
		int errno_ = np_errno();                                                 \
		np_fail(err, errno_, format ": %s", ##__VA_ARGS__, np_strerror(errno_)); \
	})

#define np_fail_nomem(err) np_fail(err, -ENOMEM, "out of memory")

/* errno after a call that failed, as a negative number. */
static inline int np_errno(void)
{
	int code = -errno;

	return code < 0 ? code : -EIO;
}

const char *np_strerror(int code);

/* Copy text from outside, NUL-terminated, with all but printable ASCII replaced. */
void np_copy_printable(char *to, size_t capacity, const void *from, size_t length);

struct np_log {
	netpath_log_fn *fn;
	void *data;
};

void np_log(const struct np_log *log, enum netpath_log_level level, const char *format, ...)
	NP_PRINTF(3, 4);

#endif
