/* SPDX-License-Identifier: MIT */
/*
 * Finding the addresses to try. Resolving a name can take long and cannot be interrupted, so
 * each gets a thread of its own. It knows nothing of the context, which need not wait for it.
 */
#ifndef NP_RESOLVER_H
#define NP_RESOLVER_H

#include "path/transport.h"
#include "session/blob.h"

#define NP_MAX_CANDIDATES 64

struct np_resolver {
	atomic_uint references; /* its user's, and its thread's */
	struct np_peer_address target;
	int named[NETPATH_MAX_INTERFACES]; /* the context's interfaces, then zeros */
	int fd; /* an eventfd, which the thread writes at its end; or -1 if it needs none */
	atomic_bool resolved; /* the rest is its user's now */
	int count; /* at least 1, or a negative errno */
	/* A link-local address without a scope comes once for each link, the named ones first. */
	union np_address addresses[NP_MAX_CANDIDATES];
	struct netpath_error error;
};

/* Returns NULL only if there is no memory. */
struct np_resolver *np_resolver_start(const struct np_peer_address *given,
				      const struct np_transport *transport);
/* Takes NULL. */
void np_resolver_put(struct np_resolver *resolver);

#endif
