/* SPDX-License-Identifier: MIT */
/* Which servers a client's addresses stand for, and connections to them. Any thread may call these. */
#ifndef NP_STORE_MEMBERS_H
#define NP_STORE_MEMBERS_H

#include "store/client.h"

struct np_members;
struct np_store_endpoint;

/* The servers that answer, each by one of its addresses. In the order of view.members. */
struct np_membership {
	struct np_view view;
	struct np_store_endpoint *endpoints[NETPATH_STORE_MAX_SERVERS];
	u32 flags[NETPATH_STORE_MAX_SERVERS]; /* of the view, for that server */
};

int np_members_new(struct netpath_ctx *ctx, const char *addresses, struct np_members **members,
		   struct netpath_error *err);
void np_members_free(struct np_members *members);

/*
 * Fails if there is no server. Its endpoints last until it is put. With @fresh, those that
 * refuse at once are tried again first.
 */
int np_members_get(struct np_members *members, bool fresh, struct np_membership *membership,
		   struct netpath_error *err);
void np_members_put(struct np_members *members, struct np_membership *membership);

/* An idle connection to the server with that id, or NULL. */
struct np_client *np_store_endpoint_reuse(struct np_store_endpoint *endpoint, u64 id);
/* A new one. If this fails, later memberships know better. */
int np_store_endpoint_connect(struct np_store_endpoint *endpoint, u64 id, struct np_client **client,
			      struct netpath_error *err);
/*
 * The server is down until it answers a probe, unless @why is only an interrupt. If it was down
 * already, @why becomes the first reason.
 */
void np_store_endpoint_fail(struct np_store_endpoint *endpoint, struct netpath_error *why);
/* Ends the use of a connection, lost or not. */
void np_store_endpoint_release(struct np_store_endpoint *endpoint, struct np_client *client);

#endif
