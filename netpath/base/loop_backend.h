/* SPDX-License-Identifier: MIT */
/* What the event loop needs from io_uring or epoll. All on the loop's thread. */
#ifndef NP_LOOP_BACKEND_H
#define NP_LOOP_BACKEND_H

#include "base/loop.h"

#define NP_WATCH_EVENTS (EPOLLIN | EPOLLOUT | EPOLLRDHUP)
#define NP_FOREVER	(~0ULL)

struct np_backend {
	int (*open)(struct np_loop *loop);
	void (*close)(struct np_loop *loop);
	int (*add)(struct np_loop *loop, struct np_watch *watch);
	void (*remove)(struct np_loop *loop, struct np_watch *watch);
	/* Unlocked: do @ios, and wait up to @timeout ns for anything to report. */
	void (*run)(struct np_loop *loop, struct list_head *ios, u64 timeout);
	/* Locked: report edges, and empty @ios by calling their done callbacks. */
	void (*report)(struct np_loop *loop, struct list_head *ios);
};

extern const struct np_backend np_backend_uring;
extern const struct np_backend np_backend_epoll;

void np_watch_report(struct np_watch *watch, u32 events);

#endif
