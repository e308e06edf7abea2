/* SPDX-License-Identifier: MIT */
/*
 * What the programs of the soak test share. Anything that breaks a guarantee of the library
 * ends them. Signals steer them:
 *
 *	USR1	stop starting rounds, or go on
 *	USR2	print a line of figures
 *	HUP	die by SIGKILL during the next transfer
 *	TERM	clean up and exit
 */
#ifndef SOAK_PROCESS_H
#define SOAK_PROCESS_H

#include <err.h>

#include <netpath.h>

#include "base/util.h"

struct process {
	struct netpath_ctx_opts opts;
	struct netpath_ctx *ctx;
	const char *listen, *connect;
	const char *file;
	u32 silence_ms;
	u32 pause_ms; /* the longest between rounds */
	u64 random;
	u64 slowest_ns; /* of the rounds that succeeded */
	int signals;
	bool resting;
	bool doomed;
};

extern struct process self;
extern struct netpath_error error;

/* Wraps a call that was given &error. */
static inline int64_t check(int64_t result)
{
	if (result < 0)
		errx(1, "%s", error.message);
	return result;
}

static inline void note_round(u64 started)
{
	self.slowest_ns = max_u64(self.slowest_ns, np_now() - started);
}

/* Fills in @self, from the arguments. */
void process_start(int argc, char **argv);
/* False once it is time to exit. @report prints the start of a line of figures. */
bool process_take_signals(void (*report)(void));

#endif
