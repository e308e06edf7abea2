/* SPDX-License-Identifier: MIT */
/*
 * Resolving a name for a loop. That can take long and cannot be interrupted, so each name gets a
 * thread of its own. It knows nothing of the context, which therefore need not wait for it.
 */
#ifndef NP_RESOLVER_H
#define NP_RESOLVER_H

#include "base/address.h"
#include "base/loop.h"

struct np_resolver {
	atomic_uint references; /* its user's, and its thread's */
	struct np_host_port name;
	struct np_watch watch; /* of an eventfd, which the thread writes at its end; or -1 */
	atomic_bool resolved; /* the rest is its user's now */
	int count; /* or a negative errno */
	int next;
	union np_address addresses[NP_MAX_ADDRESSES];
	struct netpath_error error;
};

/* On the thread of @work's loop. Unless it is resolved at once, @work is queued when it is. */
struct np_resolver *np_resolver_start(const struct np_host_port *name, struct np_work *work);
void np_resolver_drop(struct np_resolver *resolver);

#endif
