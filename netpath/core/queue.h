/* SPDX-License-Identifier: MIT */
/* Events and their queues. Posting takes no lock, so workers never meet here. */
#ifndef NP_QUEUE_H
#define NP_QUEUE_H

#include <pthread.h>

#include "base/error.h"
#include "base/llist.h"

/* The start of an allocation from malloc(), which freeing the event frees. */
struct np_event {
	struct netpath_event public;
	struct list_head node;
	struct np_loan *loan;
	u32 unread_bytes; /* what a notification counts against its peer's limit */
	bool pinned; /* its transfer named the queue */
};

struct netpath_queue {
	struct netpath_ctx *ctx;
	struct list_head node; /* on the context's list, under the transport's lock */
	int fd; /* or -1; set before @fd_wanted */
	atomic_bool fd_wanted; /* until someone asks for it, it costs no system calls */

	atomic_long users; /* the listener, peers and transfers that will yet post */
	atomic_uint posters; /* threads that are in the middle of that */
	struct llist_head posted;
	atomic_uint sequence; /* the futex that consumers sleep on */
	atomic_uint sleepers;
	atomic_uint wakes; /* waits that should end without an event */
	struct netpath_peer *_Atomic expected; /* or NULL; with a reference */
	_Atomic u64 expected_until;

	pthread_mutex_t lock; /* among consumers; nests inside a worker's */
	struct list_head ready; /* older than all that is @posted */
};

void np_queue_init(struct netpath_queue *queue, struct netpath_ctx *ctx);
/* Under its lock, or before anybody has the queue. */
int np_queue_open_fd(struct netpath_queue *queue, struct netpath_error *err);
/* Free its events. Takes locks of workers. */
void np_queue_discard(struct netpath_queue *queue);
void np_queue_free(struct netpath_queue *queue);

/* An answer from @peer is one round trip away, so a consumer should poll before it sleeps. */
void np_queue_expect(struct netpath_queue *queue, struct netpath_peer *peer, u64 until);

/*
 * Queue an event about @peer, on which it takes a reference. The peer's lock is held,
 * which keeps its events in order.
 */
void np_event_post(struct np_event *event, enum netpath_event_type type, struct netpath_peer *peer);
/* The same for a transfer that named @queue, and then is its user no more. */
void np_event_post_to(struct np_event *event, struct netpath_peer *peer,
		      struct netpath_queue *queue);

#endif
