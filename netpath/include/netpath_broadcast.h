/* SPDX-License-Identifier: MIT */
/*
 * libnetpath's broadcast: a publisher offers regions to a list of subscribers, and each takes the
 * ranges that it wants. Those that take the same ranges relay them to each other, so the publisher
 * sends them about once.
 *
 * The library gives the bytes no meaning. An offer has a description, in which the application
 * says what they are. The conventions of netpath.h hold.
 */
#ifndef NETPATH_BROADCAST_H
#define NETPATH_BROADCAST_H

#include <netpath_device.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define NETPATH_BROADCAST_MAX_MEMBERS	  1024 /* of one publisher */
#define NETPATH_BROADCAST_MAX_DESCRIPTION (1 << 28) /* bytes */
#define NETPATH_BROADCAST_PAGE		  4096 /* bytes in the unit of a delta */

struct netpath_publisher;
struct netpath_subscriber;

/* Publishers */

/* Keep a copy of each publication, so that members which have it take only the changed pages. */
#define NETPATH_PUBLISHER_DELTAS (1U << 0)

/**
 * netpath_publisher_create() - start connecting to subscribers
 * @ctx: the context, which need not listen
 * @members: their addresses, as they also reach each other; copied by the call
 * @count: entries in @members, from 1 to NETPATH_BROADCAST_MAX_MEMBERS
 * @flags: NETPATH_PUBLISHER_*
 * @publisher: receives the handle, which the caller frees with netpath_publisher_destroy()
 * @err: receives the reason for a failure
 *
 * A thread for each member connects, and does so again whenever the member is down.
 *
 * Context: Any thread; does not block.
 * Return: 0; -EINVAL, also for a malformed address; -E2BIG; -ENOMEM.
 */
int netpath_publisher_create(struct netpath_ctx *ctx, const char *const *members, size_t count,
			     uint32_t flags, struct netpath_publisher **publisher,
			     struct netpath_error *err);

/**
 * netpath_publisher_destroy() - disconnect the members, and free a publisher
 * @publisher: the publisher, or NULL
 *
 * Context: Any thread, while no other uses the publisher; blocks briefly.
 */
void netpath_publisher_destroy(struct netpath_publisher *publisher);

/**
 * struct netpath_publication - what to publish
 * @size: sizeof this struct
 * @regions: the memory, which must not change during the call
 * @nr_regions: entries in @regions, at most NETPATH_MAX_REGION_LIST
 * @description: for the subscribers; copied by the call
 * @description_length: its bytes, at most NETPATH_BROADCAST_MAX_DESCRIPTION
 * @wait_ms: how long a member may take to begin; by default the context's timeout
 */
struct netpath_publication {
	size_t size;
	struct netpath_region *const *regions;
	size_t nr_regions;
	const void *description;
	size_t description_length;
	uint64_t wait_ms;
};

/**
 * netpath_publish() - offer regions to all members, and wait until they have answered
 * @publisher: the publisher
 * @publication: what to offer
 * @outcomes: receives, for each member, a code of 0 if it has confirmed the offer, or else
 *	why not. That is -ECANCELED with its own words if it has refused
 * @err: receives the reason for a failure
 *
 * It does not wait for a member that has been silent for 5 s. One that is down gets @wait_ms to
 * start only in the first publication, or while no member has begun.
 *
 * Afterwards nothing reads the regions. The offer stands until the next, and a member that comes
 * late takes it from one that has it.
 *
 * Context: Any thread, one at a time; blocks.
 * Return: How many members have confirmed; -EINTR; -E2BIG; -EINVAL; -ENOMEM; or the error of
 * a scan for changed pages.
 */
int netpath_publish(struct netpath_publisher *publisher,
		    const struct netpath_publication *publication, struct netpath_error *outcomes,
		    struct netpath_error *err);

/* Subscribers */

/**
 * netpath_subscriber_create() - listen for publishers, and for subscribers that want a relay
 * @ctx: the context, whose listener it takes
 * @address: as for netpath_listen()
 * @subscriber: receives the handle, which the caller frees with netpath_subscriber_destroy()
 * @err: receives the reason for a failure
 *
 * Context: Any thread in the context's network namespace; blocks as netpath_listen() does.
 * Return: As netpath_listen().
 */
int netpath_subscriber_create(struct netpath_ctx *ctx, const char *address,
			      struct netpath_subscriber **subscriber, struct netpath_error *err);

/**
 * netpath_subscriber_destroy() - stop listening, let go of the regions, and free a subscriber
 * @subscriber: the subscriber, or NULL
 *
 * Context: Any thread, while no other uses the subscriber; blocks as
 * netpath_subscriber_release() does.
 */
void netpath_subscriber_destroy(struct netpath_subscriber *subscriber);

/**
 * struct netpath_offer - a publication, as a subscriber hears of it
 * @size: sizeof this struct in the library
 * @id: names it in the other calls
 * @description: what its publisher gave it
 * @description_length: its bytes
 */
struct netpath_offer {
	size_t size;
	uint64_t id;
	const void *description;
	size_t description_length;
};

/**
 * netpath_subscriber_poll() - take the oldest offer that is new
 * @subscriber: the subscriber
 * @timeout_ms: how long to wait for one: 0 not at all, -1 for ever
 * @offer: receives it, with all that it points to; the caller frees it with free()
 * @err: receives the reason for a failure
 *
 * Only a publisher's latest offer stands. It comes again if their connection is replaced before
 * it was confirmed.
 *
 * Context: Any thread; blocks.
 * Return: 0; -EAGAIN if none came in time; -EINTR.
 */
int netpath_subscriber_poll(struct netpath_subscriber *subscriber, int timeout_ms,
			    struct netpath_offer **offer, struct netpath_error *err);

/**
 * struct netpath_order - what to take of one offer
 * @offer: its id
 * @picks: ranges of its regions; copied by the call. Subscribers relay to each other if these are equal
 * @nr_picks: entries in @picks
 */
struct netpath_order {
	uint64_t offer;
	const struct netpath_pick *picks;
	size_t nr_picks;
};

/**
 * struct netpath_receipt - what netpath_subscriber_receive() has done, also if it failed
 * @size: sizeof this struct
 * @bytes: payload that has landed
 * @relayed_bytes: of that, what came from other subscribers
 * @delta: 1 if only changed pages were taken of every offer
 * @touched: 1 unless the regions are certain to be as they were
 */
struct netpath_receipt {
	size_t size;
	uint64_t bytes;
	uint64_t relayed_bytes;
	uint32_t delta;
	uint32_t touched;
};

/**
 * netpath_subscriber_receive() - take ranges of offers, and relay them
 * @subscriber: the subscriber
 * @regions: where they go
 * @nr_regions: entries in @regions, at most NETPATH_MAX_REGION_LIST
 * @orders: one for each offer, all of which are taken at once. No two picks may overlap
 * @nr_orders: entries in @orders
 * @receipt: the caller's struct, with its size set
 * @err: receives the reason for a failure
 *
 * Success means that every byte has landed. The publishers then wait for
 * netpath_subscriber_answer(), so call that whatever the result.
 *
 * After a success the subscriber goes on relaying from the regions, which cannot be destroyed
 * until the next call, or netpath_subscriber_release(). The application may change them: relayed
 * bytes are checksummed, and so is the base of a delta.
 *
 * Context: Any thread, one at a time; blocks.
 * Return: 0; -ESTALE if an offer no longer stands, or nobody has its bytes any more; the error of
 * a lost publisher; -ERANGE; -EINTR; -E2BIG; -EINVAL; -ENOMEM.
 */
int netpath_subscriber_receive(struct netpath_subscriber *subscriber,
			       struct netpath_region *const *regions, size_t nr_regions,
			       const struct netpath_order *orders, size_t nr_orders,
			       struct netpath_receipt *receipt, struct netpath_error *err);

/**
 * netpath_subscriber_answer() - confirm or refuse offers, so that their publishers stop waiting
 * @subscriber: the subscriber
 * @offers: their ids. Those that no longer stand are ignored
 * @count: entries in @offers
 * @refusal: NULL to confirm, or else one line that says why not. The offers still stand
 *
 * Context: Any thread; blocks until the publishers have heard, for a second at most.
 */
void netpath_subscriber_answer(struct netpath_subscriber *subscriber, const uint64_t *offers,
			       size_t count, const char *refusal);

/**
 * netpath_subscriber_release() - stop relaying, and let go of the regions
 * @subscriber: the subscriber
 *
 * Context: Any thread; blocks for a netpath_subscriber_receive() in progress, and gives
 * subscribers that read from this one a second to finish.
 */
void netpath_subscriber_release(struct netpath_subscriber *subscriber);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* NETPATH_BROADCAST_H */
