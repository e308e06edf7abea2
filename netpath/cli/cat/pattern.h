/* SPDX-License-Identifier: MIT */
/* What -v expects: the bytes 1 to period - 1 and a newline, over and over. */
#ifndef NP_CAT_PATTERN_H
#define NP_CAT_PATTERN_H

#include "base/error.h"

#define PATTERN_MAX_PERIOD 256
#define PATTERN_RUN	   (8 * KiB)

struct pattern {
	u32 period;
	u64 offset; /* in the stream */
	/* A run that starts at any phase is here, ready for memcmp(). */
	u8 bytes[PATTERN_MAX_PERIOD + PATTERN_RUN];
};

void pattern_init(struct pattern *pattern, u32 period);

/* Check the next @length bytes of the stream. */
int pattern_check(struct pattern *pattern, const u8 *data, size_t length,
		  struct netpath_error *err);

#endif
