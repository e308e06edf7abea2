/* SPDX-License-Identifier: MIT */
/*
 * The listening end: its sockets, and the connections that they accept. It has a thread of its
 * own, so that neither a crowd of handshakes nor a stranger takes a worker's time.
 */
#ifndef NP_LISTENER_H
#define NP_LISTENER_H

#include "core/context.h"

#define NP_MAX_LISTEN_ADDRESSES (NP_MAX_NAME_ADDRESSES + NETPATH_MAX_INTERFACES)
#define NP_MAX_SOCKETS		(NP_MAX_LISTEN_ADDRESSES + (size_t)NP_SELECT_GROUPS * NP_MAX_WORKERS)

struct np_listener {
	struct netpath_ctx *ctx;
	struct netpath_queue *queue; /* of the peers that it accepts */
	bool yields; /* the next netpath_listen() closes it; under the context's listen_lock */
	/* Those of its name, on one port. A wildcard is alone. */
	u32 nr_addresses;
	union np_address addresses[NP_MAX_NAME_ADDRESSES];
	bool dual_stack; /* the wildcard is IPv6's, and takes IPv4 too */
	/* Where lanes reach each named interface. */
	union np_address endpoints[NETPATH_MAX_INTERFACES];
	u32 nr_sockets;
	u32 nr_watched;
	int fds[NP_MAX_SOCKETS];
	struct np_worker *workers[NP_MAX_SOCKETS]; /* NULL for a socket that serves them all */
	struct np_watch watches[NP_MAX_SOCKETS];
	struct np_pinning *pinning; /* NULL if no socket is bound to a NIC */
	struct np_selection *selection; /* NULL if there is no selector */
	struct np_selector selector;
	struct np_loop loop;
	bool closing;
	struct list_head pending; /* connections in their handshake, oldest first */
	u32 nr_pending;
	struct np_work work;
	struct np_timer retry;
	int warned_of;
};

/* Close the context's listener, if it has one. The caller serialises this with listening. */
void np_listener_close(struct netpath_ctx *ctx);

/* Whether a connection to @address, at the listener's port, reaches it. */
bool np_listener_takes(const struct np_listener *listener, const union np_address *address);

/* pinned.c: give NICs that share a subnet sockets of their own. Opening says whether it did. */
bool np_pinning_open(struct np_listener *listener);
void np_pinning_close(struct np_listener *listener);
/* On the listener's thread. Between them those follow the routes. Either may be repeated. */
int np_pinning_start(struct np_listener *listener);
void np_pinning_stop(struct np_listener *listener);

/* accept.c: the listener's thread. */
int np_listener_start(struct np_listener *listener, struct netpath_error *err);
void np_listener_free(struct np_listener *listener);

/*
 * selection.c: a socket for each worker, where that is of use and allowed. Opening
 * blocks. If it fails, the sockets are no longer exclusive and must be closed.
 */
int np_selection_open(struct np_listener *listener);
void np_selection_close(struct np_listener *listener);
/* These take the transport's lock. Between them the workers publish their loads. */
void np_selection_start(struct np_listener *listener);
void np_selection_stop(struct np_listener *listener);

#endif
