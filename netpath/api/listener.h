/* SPDX-License-Identifier: MIT */
/* The listening end: its sockets, and the connections that they accept. */
#ifndef NP_LISTENER_H
#define NP_LISTENER_H

#include "api/context.h"

#define NP_MAX_SOCKETS (1 + NETPATH_MAX_INTERFACES)

struct np_listener {
	struct netpath_ctx *ctx;
	union np_address address;
	/* Where lanes reach each named interface. */
	union np_address endpoints[NETPATH_MAX_INTERFACES];
	u32 nr_sockets;
	u32 nr_watched;
	int fds[NP_MAX_SOCKETS];
	struct np_watch watches[NP_MAX_SOCKETS];
	struct np_work work;
	struct np_timer retry;
	int warned_of;
};

/* Under the lock, once ctx->closing is set. ctx->listener turns NULL when it is done. */
void np_listener_close(struct netpath_ctx *ctx);

/* accept.c: the listener's work, on the control loop. */
void np_listener_start(struct np_listener *listener);
void np_listener_free(struct np_listener *listener);

#endif
