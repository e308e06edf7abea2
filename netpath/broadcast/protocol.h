/* SPDX-License-Identifier: MIT */
/*
 * What the two ends of a broadcast share. Documentation/formats.rst has the messages.
 *
 * Subscribers that take the same feed of bytes form a chain, in the order in which they ask.
 * Each reads from its parent, and the first from the publisher, which keeps that order:
 *
 *   publisher                 subscriber                  its parent
 *   OFFER(keys, delta)   ->
 *                        <-   BEGIN
 *                        <-   JOIN(feed)
 *   PARENT(address)      ->
 *                             FOLLOW(feed)       ->
 *                                                  <-     keys; HAVE(checksums) ...
 *                             reads ...            ->
 *                        <-   ANSWER
 *
 * A subscriber whose parent fails it joins again, and gets the one before that.
 */
#ifndef NP_BROADCAST_PROTOCOL_H
#define NP_BROADCAST_PROTOCOL_H

#include <netpath_broadcast.h>

#include "rpc/keyring.h"

/* On the wire: append only. */
enum np_broadcast_message {
	NP_BROADCAST_ATTACH = NP_FIRST_REQUEST,
	NP_BROADCAST_OFFER,
	NP_BROADCAST_BEGIN,
	NP_BROADCAST_JOIN,
	NP_BROADCAST_PARENT,
	NP_BROADCAST_ANSWER,
	NP_BROADCAST_FOLLOW,
	NP_BROADCAST_HAVE,
};

/* In PARENT, in place of a subscriber's id. */
enum {
	NP_PARENT_NONE,
	NP_PARENT_PUBLISHER,
};

/* How often a thread that waits for a peer looks up. */
#define NP_BROADCAST_TICK_MS 100

extern const struct np_service np_subscriber_service;

/* Random, and above the values that have a meaning. */
u64 np_broadcast_new_id(void);

/* A peer's signs of life. Starts out zeroed. */
struct np_pulse {
	u64 arrivals;
	u64 heard;
	u64 pinged;
};

/* Pings it, and tells whether it has sent nothing for @patience_ms. */
bool np_pulse_has_stopped(struct np_pulse *pulse, struct np_rpc *rpc, u32 patience_ms);

static inline u64 np_pages_of(u64 bytes)
{
	return bytes / NETPATH_BROADCAST_PAGE + !!(bytes % NETPATH_BROADCAST_PAGE);
}

#endif
