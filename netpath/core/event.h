/* SPDX-License-Identifier: MIT */
/*
 * Queues of events. A context has one for the application; the store and the
 * checkpoints have their own, for their peers. Under the context's lock.
 */
#ifndef NP_EVENT_H
#define NP_EVENT_H

#include <pthread.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/list.h"

/* The start of an allocation from malloc(), which freeing the event frees. */
struct np_event {
	struct netpath_event public;
	struct list_head node;
	struct np_loan *loan;
	u32 unread_bytes; /* what it counts against its peer's limit */
};

struct np_events {
	struct list_head queue;
	pthread_cond_t posted;
	int fd;
	bool interrupted; /* nobody waits any more */
	bool fd_wanted; /* until someone asks for it, it costs no system calls */
	_Atomic u64 expected_until; /* or 0; waiters read it without the lock */
};

int np_events_init(struct np_events *events, struct netpath_error *err);
void np_events_discard(struct np_events *events);
void np_events_free(struct np_events *events);

/* An event is one round trip away, so a waiter should poll for a moment before it sleeps. */
void np_events_expect(struct np_events *events);

/* Queue an event about @peer, on which it takes a reference. */
void np_event_post(struct np_event *event, enum netpath_event_type type, struct netpath_peer *peer);

/* These take the lock. The first is netpath_event_wait() for any queue. */
int np_events_wait(struct netpath_ctx *ctx, struct np_events *events, int timeout_ms,
		   struct netpath_event **taken);
void np_events_interrupt(struct netpath_ctx *ctx, struct np_events *events);
/* Move the events of @peer, waiting and future, to a queue that lasts until it is lost. */
void np_events_divert(struct netpath_peer *peer, struct np_events *to);

#endif
