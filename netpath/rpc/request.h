/* SPDX-License-Identifier: MIT */
/* Requests and replies on a connection, as Documentation/formats.rst describes them. */
#ifndef NP_RPC_REQUEST_H
#define NP_RPC_REQUEST_H

#include "rpc/connection.h"

/* A service numbers its own requests from NP_FIRST_REQUEST. */
enum {
	NP_REPLY,
	NP_HELLO,
	NP_FIRST_REQUEST,
};

struct np_service {
	const char *name;
	u16 version;
};

/* The two ends of the greeting. Neither waits for longer than the context's timeout. */
int np_service_connect(struct netpath_ctx *ctx, const char *address,
		       const struct np_service *service, struct np_rpc **rpc,
		       struct netpath_error *err);
int np_service_welcome(struct np_rpc *rpc, const struct np_service *service);
/* The client's end alone, on a connection from np_rpc_connect(). */
int np_service_greet(struct np_rpc *rpc, const struct np_service *service, u32 timeout_ms,
		     struct netpath_error *err);
/* Add to a failure of either which service was wanted, and where. */
void np_service_explain(const struct np_service *service, const char *address,
			struct netpath_error *why);

/* Start a reply. @why counts only if @status is not 0. */
struct np_bytes *np_reply_begin(struct np_rpc *rpc, int status, const struct netpath_error *why);
/* The reply to a request from a later version. */
void np_reply_unknown(struct np_rpc *rpc);

/*
 * Wait for the next reply for as long as the peer is alive, and return its status. @body is
 * what follows that, and has @bad set if the connection has failed instead.
 */
int np_await_reply(struct np_rpc *rpc, struct np_reader *body, struct netpath_error *err);
/* Send the message that was begun, and do that. */
int np_request(struct np_rpc *rpc, struct np_reader *body, struct netpath_error *err);
/* One step of a client's wait for anything from the server, which ends if that has stopped. */
void np_rpc_await(struct np_rpc *rpc);

/* The context's timeout. */
int np_patience_ms(const struct netpath_ctx *ctx);
/* For a new connection: that, after its wait for the server to start. */
int np_first_patience_ms(const struct netpath_ctx *ctx);

/* Fail the connection for a message that could not be parsed. */
int np_malformed(struct np_rpc *rpc, struct netpath_error *err);

void np_put_status(struct np_bytes *message, int status);
int np_get_status(struct np_reader *message);

/* A key that cannot be imported is NULL, and sets @bad. */
void np_put_key(struct np_bytes *message, const struct netpath_key *key);
struct netpath_remote_key *np_get_key(struct np_reader *message);

#endif
