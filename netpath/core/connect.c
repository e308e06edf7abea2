// SPDX-License-Identifier: MIT
/* The connecting end: it opens the control connection, and every lane of both directions. */
#include <unistd.h>

#include "base/socket.h"
#include "core/peer.h"
#include "core/pending.h"
#include "session/blob.h"

/* Resolving cannot be interrupted, so a peer that ends meanwhile leaves this behind. */
struct np_resolver {
	struct netpath_peer *peer; /* NULL once left behind */
	struct np_call call;
	struct np_host_port name;
	bool resolved;
	int count;
	int next;
	union np_address addresses[NP_MAX_ADDRESSES];
	struct netpath_error error;
};

static void run_resolver(struct np_call *call)
{
	struct np_resolver *resolver = container_of(call, struct np_resolver, call);

	resolver->count =
		np_host_port_resolve(&resolver->name, resolver->addresses, &resolver->error);
}

static void resolver_done(struct np_call *call)
{
	struct np_resolver *resolver = container_of(call, struct np_resolver, call);

	resolver->resolved = true;
	if (resolver->peer)
		np_work_queue(&resolver->peer->step);
	else
		free(resolver);
}

static void drop_resolver(struct netpath_peer *peer)
{
	if (peer->resolver->resolved)
		free(peer->resolver);
	else
		peer->resolver->peer = NULL;
	peer->resolver = NULL;
}

static const char *advice(int code, const char *otherwise)
{
	return code == -EMFILE ? NP_MORE_FILES : otherwise;
}

static void note_unreachable(struct np_resolver *resolver, int code, const char *reason)
{
	np_error_set(&resolver->error, code, "cannot connect: %s; %s", reason,
		     code == -ECONNREFUSED ?
			     "start the listening end first, and check the port" :
			     advice(code, "check the address, the route and any firewall"));
}

static void control_handshake_done(struct np_pending_conn *conn, int fd)
{
	const struct np_handshake *handshake = &conn->handshake;
	struct netpath_peer *peer = conn->owner;
	struct netpath_error err;

	np_work_queue(&peer->step);
	if (fd < 0 && !conn->heard) {
		if (peer->resolver)
			note_unreachable(peer->resolver, handshake->error.code,
					 handshake->error.message);
	} else if (fd < 0) {
		np_session_fail(&peer->session, &handshake->error, false);
	} else if (peer->session.over ||
		   (peer->wanted_instance && peer->wanted_instance != handshake->theirs.instance)) {
		close(fd);
		np_error_set(&err, -ESTALE, "the peer has restarted; get its new address and keys");
		np_session_fail(&peer->session, &err, false);
	} else if (np_check_user(peer->ctx, fd, false, &err)) {
		close(fd);
		np_session_fail(&peer->session, &err, false);
	} else {
		np_peer_established(peer, fd, handshake);
	}
}

/* The session's own deadline bounds these handshakes. */
static int start_handshake(struct netpath_peer *peer, const union np_address *address, int ifindex,
			   np_pending_done_fn *done, void *owner, struct np_handshake **handshake)
{
	int fd = np_socket_connect(address, ifindex);
	struct np_pending_conn *conn;

	if (fd < 0)
		return fd;
	conn = np_pending_new(peer->step.loop, &peer->pending, fd, 0, done, owner);
	if (!conn)
		return -ENOMEM;
	*handshake = &conn->handshake;
	return 0;
}

static void try_next_address(struct netpath_peer *peer)
{
	struct np_resolver *resolver = peer->resolver;
	struct np_handshake *handshake;

	while (resolver->next < resolver->count) {
		int ret = start_handshake(peer, &resolver->addresses[resolver->next++], 0,
					  control_handshake_done, peer, &handshake);

		if (!ret) {
			np_handshake_connect(handshake, &peer->ctx->secret, &peer->ctx->hello);
			return;
		}
		note_unreachable(resolver, ret, np_strerror(ret));
	}
	np_session_fail(&peer->session, &resolver->error, false);
}

static union np_address lane_endpoint(const struct netpath_peer *peer, u32 index)
{
	const struct np_hello *theirs = &peer->theirs;
	const union np_address *endpoint;

	if (!theirs->nr_endpoints)
		return peer->address;
	endpoint = &theirs->endpoints[index % theirs->nr_endpoints];
	return np_address_is_wildcard(endpoint) ? peer->address : *endpoint;
}

/* Lanes take the named interfaces in turn, preferring one on the endpoint's subnet. */
static int lane_interface(const struct np_transport *transport, const union np_address *endpoint,
			  u32 index)
{
	u32 count = transport->nr_interfaces;

	if (!count || np_address_is_loopback(endpoint))
		return 0;
	for (u32 i = 0; i < count; i++) {
		const struct np_interface *interface = &transport->interfaces[(index + i) % count];

		for (int subnet = 0; subnet < interface->nr_subnets; subnet++)
			if (np_subnet_contains(&interface->subnets[subnet], endpoint))
				return interface->link.ifindex;
	}
	return transport->interfaces[index % count].link.ifindex;
}

static void lane_unreachable(struct np_lane_slot *slot, int code, const char *reason)
{
	union np_address endpoint = lane_endpoint(slot->peer, slot->index);
	char text[NP_ADDRESS_TEXT];
	struct netpath_error err;

	np_error_set(&err, code, "cannot open a data connection to %s: %s; %s",
		     np_address_format(&endpoint, text), reason,
		     advice(code, "check the interfaces of both ends and any firewall"));
	np_peer_lane_broke(slot->peer, &err);
}

static void lane_handshake_done(struct np_pending_conn *conn, int fd)
{
	struct np_lane_slot *slot = conn->owner;

	if (fd < 0)
		lane_unreachable(slot, conn->handshake.error.code, conn->handshake.error.message);
	else
		np_peer_add_lane(slot, fd, NULL);
}

static void open_lane(struct np_lane_slot *slot)
{
	struct np_lane_name name = { slot->direction == NP_TX, slot->index };
	struct netpath_peer *peer = slot->peer;
	union np_address endpoint = lane_endpoint(peer, slot->index);
	int ifindex = lane_interface(&peer->ctx->transport, &endpoint, slot->index);
	struct np_handshake *handshake;
	int ret;

	ret = start_handshake(peer, &endpoint, ifindex, lane_handshake_done, slot, &handshake);
	if (ret)
		lane_unreachable(slot, ret, np_strerror(ret));
	else
		np_handshake_connect_lane(handshake, &peer->credentials, name);
}

void np_connect_step(struct netpath_peer *peer)
{
	if (peer->resolver && peer->resolver->resolved && !peer->connected && !peer->session.over &&
	    list_empty(&peer->pending))
		try_next_address(peer);
	if (peer->resolver && (peer->connected || peer->session.over))
		drop_resolver(peer);

	for (int direction = NP_TX; direction <= NP_RX && !peer->session.over; direction++) {
		for (u32 i = 0; peer->lanes_wanted[direction] && i < peer->session.nr_lanes; i++)
			open_lane(&peer->slots[direction][i]);
		peer->lanes_wanted[direction] = false;
	}
}

static int start_connecting(struct netpath_queue *queue, const struct np_peer_address *address,
			    struct netpath_peer **made, struct netpath_error *err)
{
	struct np_resolver *resolver = calloc(1, sizeof(*resolver));
	struct netpath_ctx *ctx = queue->ctx;
	struct netpath_peer *peer;

	np_lock(ctx);
	peer = resolver ? np_peer_new(ctx, queue, true) : NULL;
	if (peer) {
		peer->name = address->name;
		peer->wanted_instance = address->instance;
		peer->resolver = resolver;
		resolver->peer = peer;
		resolver->name = address->name;
		resolver->call = (struct np_call){ .run = run_resolver, .done = resolver_done };
		np_call_queue(&ctx->transport.service, &resolver->call);
		np_work_queue(&peer->step);
		*made = peer;
	}
	np_unlock(ctx);
	if (peer)
		return 0;
	free(resolver);
	return np_fail_nomem(err);
}

int netpath_queue_connect(struct netpath_queue *queue, const char *text, struct netpath_peer **peer,
			  struct netpath_error *err)
{
	struct np_peer_address address = {};

	return np_host_port_parse(&address.name, text, err) ?:
		       start_connecting(queue, &address, peer, err);
}

int netpath_connect(struct netpath_ctx *ctx, const char *address, struct netpath_peer **peer,
		    struct netpath_error *err)
{
	return netpath_queue_connect(&ctx->queue, address, peer, err);
}

int netpath_connect_blob(struct netpath_ctx *ctx, const void *blob, size_t length,
			 struct netpath_peer **peer, struct netpath_error *err)
{
	struct np_peer_address address;

	return np_address_blob_read(&address, blob, length, err) ?:
		       start_connecting(&ctx->queue, &address, peer, err);
}
