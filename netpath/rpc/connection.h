/* SPDX-License-Identifier: MIT */
/*
 * An RPC connection: a peer with a queue of its own, and the first thing that went wrong
 * with it. A message's tag is its type. One thread at a time uses a connection.
 */
#ifndef NP_RPC_CONNECTION_H
#define NP_RPC_CONNECTION_H

#include "base/bytes.h"
#include "base/codec.h"
#include "base/error.h"

#define NP_RPC_MAX_MESSAGE MiB
/*
 * Messages that may wait to be received. A peer that sends more is cut off. Their bytes count
 * against the transport's window for messages until they are freed.
 */
#define NP_RPC_MAX_WAITING 128

struct np_rpc {
	struct netpath_ctx *ctx;
	struct netpath_peer *peer;
	struct netpath_queue *queue;

	/*
	 * Its user's, and optional. Any call that takes in events calls it for each notification
	 * with bytes, and for each completion with user_data.
	 */
	void (*handle)(void *data, const struct netpath_event *event);
	void *data;
	u64 max_message; /* NP_RPC_MAX_MESSAGE, unless its user raises it */

	struct netpath_event *waiting[NP_RPC_MAX_WAITING]; /* a ring of messages */
	u32 first_waiting;
	u32 nr_waiting;
	struct netpath_event *received; /* the last one, whose bytes are still in use */
	u64 type; /* of the outbox */
	struct np_bytes outbox;
	u64 round_trip; /* in ns: the least that a message has taken, relays included; or 0 */
	bool interrupted;
	bool lost; /* the peer's last event has been taken */
	bool orderly; /* and said that one end closed it on purpose */
	struct netpath_error failure; /* once its code is set, nothing more is sent or arrives */
};

struct np_rpc_message {
	u64 type;
	struct np_reader body;
};

/* Both return NULL if they fail; else the connection owns the peer. */
struct np_rpc *np_rpc_connect(struct netpath_ctx *ctx, const char *address,
			      struct netpath_error *err);
struct np_rpc *np_rpc_adopt(struct netpath_ctx *ctx, struct netpath_peer *peer);

/* Disconnect, and wait until its transfers have ended. The second also frees it, and takes NULL. */
void np_rpc_shutdown(struct np_rpc *rpc);
void np_rpc_close(struct np_rpc *rpc);

/* Disconnect for a reason. Returns the first failure. */
int np_rpc_fail(struct np_rpc *rpc, int code, const char *why);
/* The same, for a transfer that could not start. */
int np_rpc_fail_to_start(struct np_rpc *rpc, const struct netpath_error *why);

/* Take in some events. False if none came in @timeout_ms, where -1 is for ever, or none can. */
bool np_rpc_wait(struct np_rpc *rpc, int timeout_ms);
/* Take in the events that wait. Returns the failure, if there is one. */
int np_rpc_poll(struct np_rpc *rpc, struct netpath_error *err);

/* Start the next message, for the caller to fill in and send. */
struct np_bytes *np_rpc_begin(struct np_rpc *rpc, u64 type);
int np_rpc_send(struct np_rpc *rpc, struct netpath_error *err);

/* An empty notification, which nobody has to read. Any thread may send one. */
void np_rpc_ping(struct np_rpc *rpc);

/* Whether the next message has been taken in, and is of @type. */
static inline bool np_rpc_next_is(const struct np_rpc *rpc, u64 type)
{
	return rpc->nr_waiting && rpc->waiting[rpc->first_waiting]->tag == type;
}

/* -EAGAIN if there was no event at all for @timeout_ms. @message lasts until the next call. */
int np_rpc_receive(struct np_rpc *rpc, int timeout_ms, struct np_rpc_message *message,
		   struct netpath_error *err);
/* End its life sooner. One of 4 MiB or more keeps the next from arriving until then. */
void np_rpc_release(struct np_rpc *rpc);

#endif
