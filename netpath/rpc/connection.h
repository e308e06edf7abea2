/* SPDX-License-Identifier: MIT */
/*
 * An RPC connection to one peer: messages, which travel as a stream of
 * notifications, and the completions of its transfers. The peer's events come to
 * the connection's own queue. One thread at a time uses a connection.
 */
#ifndef NP_RPC_CONNECTION_H
#define NP_RPC_CONNECTION_H

#include "base/bytes.h"
#include "core/queue.h"
#include "session/wire.h"

#define NP_RPC_MAX_MESSAGE MiB

struct np_rpc {
	struct list_head node; /* its user's */
	struct netpath_ctx *ctx;
	struct netpath_peer *peer;
	struct netpath_queue *queue;
	struct list_head completions;
	struct np_bytes inbox;
	size_t consumed; /* of the inbox */
	struct np_bytes outbox;
	bool lost; /* the peer's last event has been taken */
	struct netpath_error failure; /* once its code is set, nothing more is sent or received */
};

/* Both return NULL if they fail; else the connection owns the peer. */
struct np_rpc *np_rpc_connect(struct netpath_ctx *ctx, const char *address,
			      struct netpath_error *err);
struct np_rpc *np_rpc_adopt(struct netpath_peer *peer);

/* Returns once its transfers have ended. */
void np_rpc_close(struct np_rpc *rpc);

/* End the connection. Any thread may call the second, while the connection exists. */
int np_rpc_fail(struct np_rpc *rpc, int code, const char *why);

/* Take in the events that wait. Returns the connection's failure, if it has one. */
int np_rpc_poll(struct np_rpc *rpc, struct netpath_error *err);

/* Start the next message, for the caller to fill in and send. */
struct np_bytes *np_rpc_begin(struct np_rpc *rpc, u8 type);
int np_rpc_send(struct np_rpc *rpc, struct netpath_error *err);

/* An empty notification, which no receive returns. Any thread may send one. */
void np_rpc_ping(struct np_rpc *rpc);

/*
 * -EAGAIN if there was no event at all for @timeout_ms, where -1 is for ever.
 * @message lasts until the next call that takes in events.
 */
int np_rpc_receive(struct np_rpc *rpc, int timeout_ms, struct np_reader *message,
		   struct netpath_error *err);

/* The completion of a transfer with user_data other than 0, for the caller to free. */
struct netpath_event *np_rpc_completion(struct np_rpc *rpc, bool wait);

#endif
