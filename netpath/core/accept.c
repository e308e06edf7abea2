// SPDX-License-Identifier: MIT
/* Accepting connections, of which nothing is known until their handshake has passed. */
#include <sodium.h>
#include <unistd.h>

#include "base/socket.h"
#include "core/listener.h"
#include "core/peer.h"
#include "core/pending.h"

#define HANDSHAKE_MS 3000
#define MAX_PENDING  512
#define ACCEPT_BATCH 32
#define RETRY_MS     100

static struct np_pending_conn *conn_of(struct np_handshake *handshake)
{
	return container_of(handshake, struct np_pending_conn, handshake);
}

static struct netpath_ctx *ctx_of(struct np_handshake *handshake)
{
	return conn_of(handshake)->owner;
}

static int admit_peer(struct np_handshake *handshake, struct netpath_error *err)
{
	struct netpath_ctx *ctx = ctx_of(handshake);

	if (ctx->nr_accepted_peers < NETPATH_MAX_PEERS)
		return np_check_user(ctx, conn_of(handshake)->watch.fd, true, err);
	return np_fail(err, -EUSERS,
		       "the listening end has %d peers, its limit; it must close some",
		       NETPATH_MAX_PEERS);
}

static struct netpath_peer *find_peer(struct netpath_ctx *ctx, const u8 *id)
{
	struct netpath_peer *peer;

	list_for_each_entry(peer, &ctx->peers, node)
		if (!peer->session.connector && !peer->session.over &&
		    !sodium_memcmp(peer->credentials.id, id, NP_SESSION_ID_BYTES))
			return peer;
	return NULL;
}

static const struct np_credentials *find_session(struct np_handshake *handshake, const u8 *id)
{
	struct netpath_peer *peer = find_peer(ctx_of(handshake), id);

	return peer ? &peer->credentials : NULL;
}

static struct np_lane_slot *find_slot(struct np_handshake *handshake)
{
	struct netpath_peer *peer = find_peer(ctx_of(handshake), handshake->credentials.id);
	struct np_lane_name name = handshake->lane;

	if (!peer || name.index >= peer->session.nr_lanes)
		return NULL;
	return &peer->slots[name.to_listener ? NP_RX : NP_TX][name.index];
}

static int admit_lane(struct np_handshake *handshake, struct netpath_error *err)
{
	struct np_lane_slot *slot = find_slot(handshake);

	if (!slot || slot->claimed)
		return np_fail(err, -EKEYREJECTED,
			       "that lane does not exist, or has connected before");
	slot->claimed = true;
	return 0;
}

static const struct np_handshake_ops handshake_ops = {
	.admit_peer = admit_peer,
	.find_session = find_session,
	.admit_lane = admit_lane,
};

static void take_connection(struct np_pending_conn *conn, int fd)
{
	struct np_handshake *handshake = &conn->handshake;
	struct netpath_ctx *ctx = conn->owner;
	struct netpath_peer *peer = NULL;
	struct np_lane_slot *slot = NULL;

	if (fd < 0) {
		ctx->transport.stats.refused++;
		/* Not a warning, or a stranger could fill the log. */
		np_log(&ctx->transport.log, NETPATH_LOG_INFO, "refused a connection: %s",
		       handshake->error.message);
		return;
	}
	if (handshake->is_lane)
		slot = find_slot(handshake);
	else if (!ctx->closing)
		peer = np_peer_new(ctx, ctx->listener->queue, false);

	if (slot)
		np_peer_add_lane(slot, fd, conn->worker);
	else if (peer)
		np_peer_established(peer, fd, handshake);
	else
		close(fd);
}

/* The selector hears of it last, so that a lane never drops out of its worker's load. */
static void handshake_done(struct np_pending_conn *conn, int fd)
{
	struct np_worker *worker = conn->worker;
	struct netpath_ctx *ctx = conn->owner;

	ctx->nr_pending--;
	if (worker)
		worker->nr_pending--;
	take_connection(conn, fd);
	if (worker)
		np_worker_publish(worker, false);
}

/* An interface that the connection already uses is best reached as the connection was. */
static void offer_endpoints(const struct np_listener *listener, int fd, struct np_hello *hello)
{
	const struct np_transport *transport = &listener->ctx->transport;
	union np_address local;

	np_address_local(fd, &local);
	hello->nr_endpoints = transport->nr_interfaces;
	for (u32 i = 0; i < transport->nr_interfaces; i++) {
		const struct np_interface *interface = &transport->interfaces[i];

		hello->endpoints[i] = listener->endpoints[i];
		for (int subnet = 0; subnet < interface->nr_subnets; subnet++)
			if (np_address_same_ip(&interface->subnets[subnet].address, &local))
				hello->endpoints[i] =
					(union np_address){ .v4.sin_family = AF_INET };
	}
}

static bool evict_oldest(struct netpath_ctx *ctx)
{
	struct np_pending_conn *oldest = list_first(&ctx->pending, struct np_pending_conn, node);

	if (oldest)
		np_pending_fail(oldest, -EUSERS, "too many connections were in their handshake");
	return oldest;
}

static void start_handshake(struct np_listener *listener, int fd, struct np_worker *worker)
{
	struct netpath_ctx *ctx = listener->ctx;
	struct np_hello hello = ctx->hello;
	struct np_pending_conn *conn;

	if (ctx->nr_pending == MAX_PENDING)
		evict_oldest(ctx);
	offer_endpoints(listener, fd, &hello);
	conn = np_pending_new(listener->work.loop, &ctx->pending, fd, HANDSHAKE_MS, handshake_done,
			      ctx);
	if (!conn)
		return;
	ctx->nr_pending++;
	conn->worker = worker;
	if (worker) {
		worker->nr_pending++;
		np_worker_publish(worker, true);
	}
	np_handshake_listen(&conn->handshake, &handshake_ops, &ctx->secret, &hello);
}

/* Whoever waits for the connection only sees that nothing happens. */
static void warn_once(struct np_listener *listener, int code)
{
	if (listener->warned_of == code)
		return;
	listener->warned_of = code;
	np_log(&listener->ctx->transport.log, NETPATH_LOG_WARNING,
	       "cannot accept connections: %s%s", np_strerror(code),
	       code == -EMFILE ? "; " NP_MORE_FILES : "");
}

static void accept_batch(struct np_listener *listener, u32 index)
{
	u32 delay_ms = 0;

	for (int i = 0; i < ACCEPT_BATCH; i++) {
		int fd = np_socket_accept(listener->fds[index]);

		if (fd == -EAGAIN) {
			listener->watches[index].events = 0;
			return;
		}
		if (fd >= 0) {
			start_handshake(listener, fd, listener->workers[index]);
		} else if (fd != -ECONNABORTED) {
			warn_once(listener, fd);
			delay_ms = RETRY_MS;
			break;
		}
	}
	/* No new edge will come for what is still waiting. */
	np_timer_start(&listener->retry, listener->work.loop, delay_ms);
}

static void shut_down(struct np_listener *listener)
{
	struct netpath_ctx *ctx = listener->ctx;

	np_timer_cancel(&listener->retry);
	while (listener->nr_watched)
		np_watch_remove(&listener->watches[--listener->nr_watched]);
	np_pending_drop_all(&ctx->pending);
	ctx->nr_pending = 0;
	np_selection_stop(listener);
	ctx->listener = NULL;
	listener->queue->users--;
	np_listener_free(listener);
	pthread_cond_broadcast(&ctx->quieter);
}

static void step(struct np_work *work)
{
	struct np_listener *listener = container_of(work, struct np_listener, work);

	if (listener->closing) {
		shut_down(listener);
		return;
	}
	for (u32 i = listener->nr_watched; i < listener->nr_sockets; i++) {
		if (np_watch_add(&listener->watches[i], listener->fds[i], work)) {
			np_timer_start(&listener->retry, work->loop, RETRY_MS);
			break;
		}
		listener->nr_watched++;
	}
	for (u32 i = 0; i < listener->nr_sockets; i++)
		if (i >= listener->nr_watched || listener->watches[i].events)
			accept_batch(listener, i);
}

static void retry(struct np_timer *timer)
{
	np_work_queue(&container_of(timer, struct np_listener, retry)->work);
}

void np_listener_start(struct np_listener *listener)
{
	np_work_init(&listener->work, np_control_loop(&listener->ctx->transport), step);
	np_timer_init(&listener->retry, retry);
	np_selection_start(listener);
	np_work_queue(&listener->work);
}

void np_listener_close(struct netpath_ctx *ctx)
{
	if (!ctx->listener)
		return;
	ctx->listener->closing = true;
	np_work_queue(&ctx->listener->work);
	while (ctx->listener)
		pthread_cond_wait(&ctx->quieter, &ctx->transport.lock);
}
