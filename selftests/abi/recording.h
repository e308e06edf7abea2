/* SPDX-License-Identifier: MIT */
/* Recorded bytes. A line of a recording is a scene, a sender, a channel and hex digits. */
#ifndef RECORDING_H
#define RECORDING_H

#include "lib/patience.h"
#include "base/error.h"

#define LINE_BYTES 2048

#define require(condition, ...) ((condition) ? (void)0 : give_up(__VA_ARGS__))

enum role {
	CONNECTOR,
	LISTENER
};

struct line {
	u32 number;
	enum role sender;
	char scene[32];
	char channel[32];
	size_t length;
	u8 bytes[LINE_BYTES];
};

_Noreturn void give_up(const char *format, ...) NP_PRINTF(1, 2);

void recording_load(const char *path);
/* The line of @scene after @previous, or its first if that is NULL. NULL at the end. */
struct line *recording_next(const char *scene, struct line *previous);
struct line *recording_find(const char *scene, enum role sender, const char *channel);

/* Wherever the recording has the random u64 at @recorded, give it the one at @live. */
void recording_substitute(const u8 *recorded, const u8 *live);

/* Give up unless @live has the bytes of @line; if it is @extensible, more may follow. */
void line_compare(const struct line *line, const u8 *live, size_t length, bool extensible);

#endif
