/* SPDX-License-Identifier: MIT */
/* The terminal on stdout, taken over for a live view and left as it was found. */
#ifndef NP_STAT_SCREEN_H
#define NP_STAT_SCREEN_H

#include <termios.h>

#include "base/util.h"

struct screen {
	bool reads_keys;
	struct termios found;
	size_t width, height; /* as of the last screen_measure() */
};

/* False if stdout is no terminal that can do it. */
bool screen_open(struct screen *screen);
void screen_close(struct screen *screen);

void screen_measure(struct screen *screen);
/* Replace what it shows with the lines of @text, cut to its size. */
void screen_show(const struct screen *screen, const char *text);

/* Waits until @deadline, a key or a signal. Returns whether the user asked to quit. */
bool screen_wait(struct screen *screen, u64 deadline);

#endif
