// SPDX-License-Identifier: MIT
/* Accepting connections, of which nothing is known until their handshake has passed. */
#include <sodium.h>
#include <unistd.h>

#include "base/fork.h"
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
	const struct np_listener *listener = conn_of(handshake)->owner;

	return listener->ctx;
}

static int admit_peer(struct np_handshake *handshake, struct netpath_error *err)
{
	struct netpath_ctx *ctx = ctx_of(handshake);
	bool has_room;

	np_ctx_lock(ctx);
	has_room = ctx->nr_accepted_peers < NETPATH_MAX_PEERS;
	np_ctx_unlock(ctx);
	if (has_room)
		return np_check_user(ctx, conn_of(handshake)->watch.fd, true, err);
	return np_fail(err, -EUSERS,
		       "the listening end has %d peers, its limit; it must close some",
		       NETPATH_MAX_PEERS);
}

/* One with no reference left is on its way off the list. */
static bool try_to_get(struct netpath_peer *peer)
{
	u32 references = peer->references;

	while (references &&
	       !atomic_compare_exchange_weak(&peer->references, &references, references + 1))
		;
	return references;
}

static void unlock_peer(struct netpath_peer *peer)
{
	np_peer_unlock(peer);
	np_peer_put(peer);
}

/* The live peer with that session, locked; or NULL. Only this thread writes the ids. */
static struct netpath_peer *lock_peer(struct netpath_ctx *ctx, const u8 *id)
{
	struct netpath_peer *peer, *found = NULL;

	np_ctx_lock(ctx);
	list_for_each_entry(peer, &ctx->peers, node)
		if (!found && !peer->session.connector &&
		    !sodium_memcmp(peer->credentials.id, id, NP_SESSION_ID_BYTES) &&
		    try_to_get(peer))
			found = peer;
	np_ctx_unlock(ctx);
	if (!found)
		return NULL;
	np_peer_lock(found);
	if (!found->session.over)
		return found;
	unlock_peer(found);
	return NULL;
}

static const struct np_credentials *find_session(struct np_handshake *handshake, const u8 *id)
{
	struct netpath_peer *peer = lock_peer(ctx_of(handshake), id);

	if (!peer)
		return NULL;
	handshake->credentials = peer->credentials;
	unlock_peer(peer);
	return &handshake->credentials;
}

static struct np_lane_slot *slot_of(struct netpath_peer *peer, struct np_lane_name name)
{
	return &peer->slots[name.to_listener ? NP_RX : NP_TX][name.index];
}

static int claim(struct netpath_peer *peer, struct np_lane_name name, struct netpath_error *err)
{
	struct np_lane_slot *slot;

	if (name.index == NP_CONTROL_INDEX) {
		if (name.generation <= peer->resume.generation)
			return np_fail(err, -EALREADY,
				       "a later connection has resumed the session");
		peer->resume.generation = name.generation;
		return 0;
	}
	slot = name.index < peer->session.nr_lanes ? slot_of(peer, name) : NULL;
	if (!slot || slot->claimed || slot->state->generation != name.generation)
		return np_fail(err, -EKEYREJECTED,
			       "that lane does not exist, or has connected before");
	slot->claimed = true;
	return 0;
}

static int admit_lane(struct np_handshake *handshake, struct netpath_error *err)
{
	struct netpath_peer *peer = lock_peer(ctx_of(handshake), handshake->credentials.id);
	int ret;

	if (!peer)
		return np_fail(err, -EKEYREJECTED, "the session has ended");
	ret = claim(peer, handshake->lane, err);
	unlock_peer(peer);
	return ret;
}

static const struct np_handshake_ops handshake_ops = {
	.admit_peer = admit_peer,
	.find_session = find_session,
	.admit_lane = admit_lane,
};

static void join_session(struct netpath_peer *peer, const struct np_pending_conn *conn, int fd)
{
	struct np_lane_name name = conn->handshake.lane;

	if (name.index != NP_CONTROL_INDEX)
		np_peer_add_lane(slot_of(peer, name), name.generation, fd, conn->worker);
	else if (name.generation == peer->resume.generation)
		np_resume_take(peer, fd, name.generation);
	else
		np_close(fd);
}

static void take_connection(struct np_pending_conn *conn, int fd)
{
	struct np_handshake *handshake = &conn->handshake;
	struct np_listener *listener = conn->owner;
	struct netpath_ctx *ctx = listener->ctx;
	struct netpath_peer *peer;

	if (fd < 0) {
		ctx->refused++;
		/* Not a warning, or a stranger could fill the log. */
		np_log(&ctx->transport.log, NETPATH_LOG_INFO, "refused a connection: %s",
		       handshake->error.message);
		return;
	}
	if (!handshake->is_lane && handshake->theirs.features & NP_FEATURE_PROBE) {
		np_close(fd);
		return;
	}
	peer = handshake->is_lane ? lock_peer(ctx, handshake->credentials.id) :
				    np_peer_new(ctx, listener->queue, false);
	if (!peer) {
		np_close(fd);
	} else if (handshake->is_lane) {
		join_session(peer, conn, fd);
		unlock_peer(peer);
	} else {
		np_peer_lock(peer);
		np_peer_established(peer, fd, handshake);
		np_peer_unlock(peer);
	}
}

static void count_pending(struct np_listener *listener, struct np_worker *worker, int change)
{
	listener->nr_pending += change;
	if (!worker)
		return;
	np_ctx_lock(listener->ctx);
	worker->nr_pending += change;
	np_worker_publish(worker, change > 0);
	np_ctx_unlock(listener->ctx);
}

/* The selector hears of it last, so that a lane never drops out of its worker's load. */
static void handshake_done(struct np_pending_conn *conn, int fd)
{
	take_connection(conn, fd);
	count_pending(conn->owner, conn->worker, -1);
}

/*
 * Where a peer that has connected to @local should reach a named interface. The wildcard says
 * "as you did", which is best for the interface that it already uses.
 */
static union np_address endpoint_for(const struct np_listener *listener, u32 index,
				     const union np_address *local)
{
	const struct np_interface *interface = &listener->ctx->transport.interfaces[index];
	const union np_address as_before = { .v4.sin_family = AF_INET };
	const struct np_subnet *subnets = interface->subnets;
	struct np_subnet late[NP_MAX_ADDRESSES];
	int count = interface->nr_subnets;

	if (np_address_scope(local) == interface->link.ifindex)
		return as_before;
	if (!count) {
		subnets = late;
		count = np_link_subnets(interface->link.ifindex, late);
	}
	for (int i = 0; i < count; i++)
		if (np_address_same_ip(&subnets[i].address, local))
			return as_before;
	/* The peer may have no route in the other family. */
	for (int i = 0; i < count; i++) {
		union np_address address = subnets[i].address;

		np_address_set_port(&address, np_address_port(listener->addresses));
		if (address.any.sa_family == local->any.sa_family &&
		    np_listener_takes(listener, &address))
			return address;
	}
	return interface->nr_subnets ? listener->endpoints[index] : as_before;
}

static void offer_endpoints(const struct np_listener *listener, int fd, struct np_hello *hello)
{
	union np_address local;

	np_address_local(fd, &local);
	hello->nr_endpoints = listener->ctx->transport.nr_interfaces;
	for (u32 i = 0; i < hello->nr_endpoints; i++)
		hello->endpoints[i] = endpoint_for(listener, i, &local);
}

static bool evict_oldest(struct np_listener *listener)
{
	struct np_pending_conn *oldest =
		list_first(&listener->pending, struct np_pending_conn, node);

	if (oldest)
		np_pending_fail(oldest, -EUSERS, "too many connections were in their handshake");
	return oldest;
}

static void start_handshake(struct np_listener *listener, int fd, struct np_worker *worker)
{
	struct netpath_ctx *ctx = listener->ctx;
	struct np_hello hello = ctx->hello;
	struct np_pending_conn *conn;

	if (listener->nr_pending == MAX_PENDING)
		evict_oldest(listener);
	offer_endpoints(listener, fd, &hello);
	conn = np_pending_new(listener->work.loop, &listener->pending, fd, HANDSHAKE_MS,
			      handshake_done, listener);
	if (!conn)
		return;
	conn->worker = worker;
	count_pending(listener, worker, 1);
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
	np_timer_cancel(&listener->retry);
	np_pinning_stop(listener);
	while (listener->nr_watched)
		np_watch_remove(&listener->watches[--listener->nr_watched]);
	np_pending_drop_all(&listener->pending);
}

static void listener_step(struct np_work *work)
{
	struct np_listener *listener = container_of(work, struct np_listener, work);

	if (listener->closing) {
		shut_down(listener);
		return;
	}
	if (np_pinning_start(listener))
		np_timer_start(&listener->retry, work->loop, RETRY_MS);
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

int np_listener_start(struct np_listener *listener, struct netpath_error *err)
{
	int ret = np_loop_start(&listener->loop, "netpath-listen", false, err);

	if (ret)
		return ret;
	listener->queue->users++;
	list_init(&listener->pending);
	np_work_init(&listener->work, &listener->loop, listener_step);
	np_timer_init(&listener->retry, retry);
	np_selection_start(listener);
	pthread_mutex_lock(&listener->loop.lock);
	np_work_queue(&listener->work);
	pthread_mutex_unlock(&listener->loop.lock);
	return 0;
}

void np_listener_close(struct netpath_ctx *ctx)
{
	struct np_listener *listener = ctx->listener;

	if (!listener)
		return;
	pthread_mutex_lock(&listener->loop.lock);
	listener->closing = true;
	np_work_queue(&listener->work);
	pthread_mutex_unlock(&listener->loop.lock);
	np_loop_stop(&listener->loop);
	np_loop_free(&listener->loop);
	np_selection_stop(listener);
	listener->queue->users--;
	ctx->listener = NULL;
	np_listener_free(listener);
}
