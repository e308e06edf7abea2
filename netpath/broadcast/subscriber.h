/* SPDX-License-Identifier: MIT */
/*
 * A subscriber has a thread for each connection that comes to it. That of a publisher takes its
 * offers, and carries out the orders for them (intake.c). That of another subscriber tells it
 * what this one has (relay.c).
 */
#ifndef NP_BROADCAST_SUBSCRIBER_H
#define NP_BROADCAST_SUBSCRIBER_H

#include <pthread.h>

#include "base/list.h"
#include "broadcast/feed.h"
#include "rpc/server.h"

/* An OFFER. It never changes; its source and its intake have a reference each, under the lock. */
struct np_offer {
	u32 references;
	u64 id;
	u64 base; /* of the delta, or 0 */
	struct np_remote_keyring keys;
	u8 *changed;
};

/* The connection of a publisher. */
struct np_source {
	struct list_head node;
	struct netpath_subscriber *subscriber;
	struct np_rpc *rpc;

	/* Under the subscriber's lock. */
	struct np_offer *offer; /* the latest, or NULL */
	struct netpath_offer *untold; /* the same, until the application takes it */
	u64 arrival; /* counts all offers */
	struct np_intake *intake; /* while it has one to carry out */
	u32 nr_answers; /* on their way */

	struct np_reads *reads; /* its thread's: those in flight from the publisher */
};

/*
 * One order, while it is carried out and for as long as it is relayed. Until @finished it
 * belongs to its source's thread, but a feed's checksums and @nr_ready are under the lock.
 */
struct np_intake {
	u64 id; /* of the offer */
	struct np_offer *offer; /* until the receive returns */
	struct np_feed whole;
	struct np_feed delta; /* if that is what it reads */
	const struct np_feed *base; /* what the regions held before, if the delta builds on it */
	bool finished;
	struct netpath_error failure;
	struct netpath_receipt receipt;
};

/* What one call of netpath_subscriber_receive() has brought. Starts out zeroed. */
struct np_holding {
	struct netpath_region **regions;
	struct np_keyring ring;
	struct np_intake *intakes;
	size_t nr_intakes;
};

struct netpath_subscriber {
	struct netpath_ctx *ctx;
	unsigned int generation; /* np_fork_generation() of its process */
	u64 id;
	struct np_rpc_server *server;
	int cancelled; /* the interrupt flag of the intakes */

	pthread_mutex_t call_lock; /* outside @lock; replacing the holding takes both */
	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t
		changed; /* an offer or an answer has arrived; an intake or a relay has ended */
	struct list_head sources;
	struct list_head relays;
	u64 nr_offers;
	struct np_holding holding;
};

/* The user_data of an ANSWER. That of a read is the number of its chunk, plus 1. */
#define NP_ANSWER_SENT (1ULL << 63)

/* subscriber.c, on the source's thread */
void np_source_take_offer(struct np_source *source, struct np_rpc_message *message);

/* intake.c, on the source's thread. The second takes a completion of one of @reads. */
int np_intake_run(struct np_source *source, struct np_intake *intake, struct netpath_error *err);
void np_reads_complete(void *reads, const struct netpath_event *event);

/* relay.c: serve a FOLLOW; and under the lock, have the relays look at the holding again. */
void np_relay_run(struct netpath_subscriber *subscriber, struct np_rpc *rpc,
		  struct np_reader *request);
void np_relays_wake(struct netpath_subscriber *subscriber);

#endif
