/* SPDX-License-Identifier: MIT */
/* For the benchmarks that use the library. They exit on errors. */
#ifndef BENCH_CLIENT_H
#define BENCH_CLIENT_H

#include <err.h>
#include <netpath.h>
#include <stdbool.h>

static struct netpath_error error;

/* For a call that was given &error. */
static inline void check(int64_t result)
{
	if (result < 0)
		errx(1, "%s", error.message);
}

static inline void await_completion(struct netpath_ctx *ctx)
{
	struct netpath_event *event;
	bool completed;

	do {
		netpath_event_wait(ctx, -1, &event);
		if (event->status)
			errx(1, "%s", event->reason);
		completed = event->type == NETPATH_EVENT_COMPLETION;
		netpath_event_free(event);
	} while (!completed);
}

#endif
