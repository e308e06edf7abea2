/* SPDX-License-Identifier: MIT */
/* Network namespaces other than our own. */
#ifndef NP_NETNS_H
#define NP_NETNS_H

#include "base/error.h"

typedef int np_netns_fn(void *data, struct netpath_error *err);

/*
 * Call @fn in the namespace that the descriptor @netns names, and wait for its
 * result. Sockets that it opens stay there. Needs CAP_SYS_ADMIN.
 */
int np_netns_run(int netns, np_netns_fn *fn, void *data, struct netpath_error *err);

/* A cookie names a namespace without keeping it alive, and is never reused. */
int np_netns_cookie(int netns, u64 *cookie, struct netpath_error *err);
int np_netns_own_cookie(u64 *cookie, struct netpath_error *err);
/* Zero if @fd is no socket. */
u64 np_netns_cookie_of_socket(int fd);

/* Returns a descriptor of the socket's namespace. Needs CAP_NET_ADMIN. */
int np_netns_of_socket(int fd, struct netpath_error *err);

#endif
