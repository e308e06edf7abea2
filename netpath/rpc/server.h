/* SPDX-License-Identifier: MIT */
/* Takes a context's listener, and gives each client a connection and a thread. */
#ifndef NP_RPC_SERVER_H
#define NP_RPC_SERVER_H

#include "rpc/request.h"

struct np_rpc_server;

/* Runs after the greeting. The connection is closed when it returns. */
typedef void np_serve_fn(struct np_rpc *rpc, void *data);

/* Returns the port. */
int np_rpc_server_start(struct netpath_ctx *ctx, const char *address,
			const struct np_service *service, np_serve_fn *serve, void *data,
			struct np_rpc_server **server, struct netpath_error *err);

/* Go on listening only until the context is asked to listen for something else. */
void np_rpc_server_yield(struct np_rpc_server *server);

/* Stop listening, and disconnect the clients. Both take NULL. */
void np_rpc_server_stop(struct np_rpc_server *server);
/* Then wait for their threads, which a client that hangs holds up for a second. */
void np_rpc_server_free(struct np_rpc_server *server);

#endif
