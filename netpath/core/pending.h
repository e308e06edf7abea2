/* SPDX-License-Identifier: MIT */
/* A connection in its handshake. It runs on its peer's loop, or on the listener's. */
#ifndef NP_PENDING_H
#define NP_PENDING_H

#include "base/loop.h"
#include "session/handshake.h"

struct np_pending_conn;

/* On success @fd is the callee's; else it is -1 and handshake.error says why. */
typedef void np_pending_done_fn(struct np_pending_conn *conn, int fd);

struct np_pending_conn {
	struct list_head node;
	void *owner;
	np_pending_done_fn *done;
	/* Optional. While it says no, nothing is sent once @heard; queue @work to ask again. */
	bool (*may_answer)(struct np_pending_conn *conn);
	struct np_worker *worker; /* whose socket accepted it, if any */
	bool heard; /* the other end has sent something */
	u32 once_connected_ms; /* or 0: a new deadline for when TCP has connected */
	struct np_watch watch;
	struct np_work work;
	struct np_timer deadline;
	struct np_handshake handshake;
};

/*
 * Takes over @fd, and joins @list. The caller starts the handshake next. The
 * pending connection is freed after @done, which is called exactly once unless this
 * returns NULL or the pending connection is dropped. @timeout_ms may be 0 for none.
 */
struct np_pending_conn *np_pending_new(struct np_loop *loop, struct list_head *list, int fd,
				       u32 timeout_ms, np_pending_done_fn *done, void *owner);

/* End it now, with a call of @done. */
void np_pending_fail(struct np_pending_conn *conn, int code, const char *reason);

/* Close all on @list, without a call. */
void np_pending_drop_all(struct list_head *list);

#endif
