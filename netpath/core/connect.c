// SPDX-License-Identifier: MIT
/* The first connection to a peer. */
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/peer.h"
#include "core/pending.h"
#include "core/resolver.h"
#include "session/blob.h"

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
		np_close(fd);
		np_error_set(&err, -ESTALE, "the peer has restarted; get its new address and keys");
		np_session_fail(&peer->session, &err, false);
	} else if (np_check_user(peer->ctx, fd, false, &err)) {
		np_close(fd);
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

static void connect_control(struct netpath_peer *peer)
{
	struct netpath_error err;

	if (!peer->resolver)
		peer->resolver = np_resolver_start(&peer->name, &peer->step);
	if (!peer->resolver) {
		np_fail_nomem(&err);
		np_session_fail(&peer->session, &err, false);
	} else if (peer->resolver->resolved && list_empty(&peer->pending)) {
		try_next_address(peer);
	}
}

void np_connect_step(struct netpath_peer *peer)
{
	if (!peer->connected && !peer->session.over)
		connect_control(peer);
	if (peer->resolver && (peer->connected || peer->session.over)) {
		np_resolver_drop(peer->resolver);
		peer->resolver = NULL;
	}
}

static int start_connecting(struct netpath_queue *queue, const struct np_peer_address *address,
			    struct netpath_peer **made, struct netpath_error *err)
{
	struct netpath_peer *peer = np_peer_new(queue->ctx, queue, true);

	if (!peer)
		return np_fail_nomem(err);
	*made = peer;
	np_peer_lock(peer);
	peer->name = address->name;
	peer->wanted_instance = address->instance;
	np_work_queue(&peer->step);
	np_peer_unlock(peer);
	return 0;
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
