/* SPDX-License-Identifier: MIT */
/* Takes a context's listener, and gives each client a talk and a thread. */
#ifndef NP_SERVER_H
#define NP_SERVER_H

#include "service/request.h"

struct np_server;

/* Runs after the greeting. The talk is closed when it returns. */
typedef void np_serve_fn(struct np_talk *talk, void *data);

/* Returns the port. */
int np_server_start(struct netpath_ctx *ctx, const char *address, const struct np_service *service,
		    np_serve_fn *serve, void *data, struct np_server **server,
		    struct netpath_error *err);

/* Go on listening only until the context is asked to listen for something else. */
void np_server_yield(struct np_server *server);

/* Stop listening, and disconnect the clients. Both take NULL. */
void np_server_stop(struct np_server *server);
/* Then wait for their threads, which a client that hangs holds up for a second. */
void np_server_free(struct np_server *server);

#endif
