/* SPDX-License-Identifier: MIT */
/* A connection in its handshake. Everything here runs on the control loop. */
#ifndef NP_GREETING_H
#define NP_GREETING_H

#include "base/loop.h"
#include "session/handshake.h"

struct np_greeting;

/* On success @fd is the callee's; else it is -1 and handshake.error says why. */
typedef void np_greeted_fn(struct np_greeting *greeting, int fd);

struct np_greeting {
	struct list_head node;
	void *owner;
	np_greeted_fn *done;
	struct np_worker *worker; /* whose socket accepted it, if any */
	bool heard; /* the other end has sent something */
	struct np_watch watch;
	struct np_work work;
	struct np_timer deadline;
	struct np_handshake handshake;
};

/*
 * Takes over @fd, and joins @list. The caller starts the handshake next. The
 * greeting is freed after @done, which is called exactly once unless this
 * returns NULL or the greeting is dropped. @timeout_ms may be 0 for none.
 */
struct np_greeting *np_greeting_new(struct np_loop *loop, struct list_head *list, int fd,
				    u32 timeout_ms, np_greeted_fn *done, void *owner);

/* End it now, with a call of @done. */
void np_greeting_fail(struct np_greeting *greeting, int code, const char *reason);

/* Close all on @list, without a call. */
void np_greetings_drop(struct list_head *list);

#endif
