// SPDX-License-Identifier: MIT
/*
 * The first connection to a peer, which is made in rounds.
 *
 * A round resolves the name, and races its addresses as in RFC 8305: the next attempt starts when
 * none is left, or after STAGGER_MS. A listener accepts a peer when that proves itself, so only
 * one attempt at a time may do so, and the others leave nothing behind.
 *
 * A round ends when all of its attempts have failed. Silent ones are left to the session's
 * deadline, unless there is something better to do: to try again, or to report what another
 * address has answered. Then they are dropped after SILENCE_MS.
 *
 * While the context's connect_wait_ms lasts, a round that nobody answered is followed by a pause
 * and another. The session's deadline does not run meanwhile.
 */
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/peer.h"
#include "core/pending.h"
#include "core/resolver.h"

#define STAGGER_MS 250
/* Between the links on which one link-local address may be. */
#define LINK_STAGGER_MS 25
#define SILENCE_MS	2000
#define MIN_PAUSE_MS	20
#define MAX_PAUSE_MS	500

/* How much a failure tells. The first of the best kind is reported. */
enum failure {
	NO_FAILURE,
	UNREACHABLE,
	REFUSED,
	ANSWERED
};

struct np_connecting {
	struct netpath_peer *peer;
	struct np_peer_address target;
	u64 wait_until;
	u32 pause_ms;
	struct np_timer timer;
	u64 due; /* the next round or the next attempt; else the end of the silent ones */

	struct np_resolver *resolver; /* NULL between rounds */
	struct np_watch watch; /* of the resolver, if it has a work */
	int next;
	struct list_head attempts;
	struct np_pending_conn *prover;
	enum failure failure;
	struct netpath_error error;
};

static u64 after_ms(u32 delay_ms)
{
	return np_now() + delay_ms * NSEC_PER_MSEC;
}

bool np_connect_is_waiting(const struct netpath_peer *peer)
{
	const struct np_connecting *connecting = peer->connecting;

	return connecting && connecting->failure != ANSWERED && np_now() < connecting->wait_until;
}

static void note_failure(struct np_connecting *connecting, enum failure failure,
			 const struct netpath_error *err)
{
	if (failure <= connecting->failure)
		return;
	connecting->failure = failure;
	connecting->error = *err;
}

static void note_unreachable(struct np_connecting *connecting, int code, const char *reason)
{
	const char *advice = "check the address, the route and any firewall";
	struct netpath_error err;

	if (code == -ECONNREFUSED)
		advice =
			"start the listening end first, and check the port, or give it time with --wait (connect_wait)";
	else if (code == -EMFILE)
		advice = NP_MORE_FILES;
	np_error_set(&err, code, "cannot connect: %s; %s", reason, advice);
	note_failure(connecting, code == -ECONNREFUSED || code == -EMFILE ? REFUSED : UNREACHABLE,
		     &err);
}

static bool is_on_named_subnet(const struct np_transport *transport,
			       const union np_address *address)
{
	for (u32 i = 0; i < transport->nr_interfaces; i++)
		if (np_interface_subnet(&transport->interfaces[i], address))
			return true;
	return false;
}

/* The next named interface that has only a link-local address, and is not @taken; or 0. */
static int next_link(const struct np_transport *transport, u32 *next, int taken)
{
	while (*next < transport->nr_interfaces) {
		int scope = np_address_scope(&transport->interfaces[(*next)++].subnets[0].address);

		if (scope && scope != taken)
			return scope;
	}
	return 0;
}

/*
 * Put the listener's endpoints in this host's terms. The link-local ones pair up with our
 * interfaces in order. Those of a listener that advertises another address may be private, so
 * they count only on a subnet that we share. The others give way to the control address.
 */
static void adopt_endpoints(const struct np_transport *transport, int fd, struct np_hello *theirs)
{
	union np_address control;
	u32 next = 0;

	np_address_remote(fd, &control);
	for (u32 i = 0; i < theirs->nr_endpoints; i++) {
		union np_address *endpoint = &theirs->endpoints[i];
		bool usable = !theirs->advertises || is_on_named_subnet(transport, endpoint);

		if (np_address_is_link_local(endpoint)) {
			np_address_set_scope(endpoint, next_link(transport, &next,
								 np_address_scope(&control)));
			usable = np_address_scope(endpoint);
		}
		if (!usable)
			np_address_init(endpoint, AF_INET, &in6addr_any, 0);
	}
}

static void establish(struct netpath_peer *peer, int fd, struct np_handshake *handshake)
{
	struct netpath_error err;
	union np_address address;

	if (peer->session.over) {
		np_close(fd);
	} else if (np_check_user(peer->ctx, fd, false, &err)) {
		np_close(fd);
		np_session_fail(&peer->session, &err, false);
	} else {
		if (peer->connecting->target.nr_addresses && !np_address_remote(fd, &address))
			np_address_name(&address, &peer->name);
		adopt_endpoints(&peer->ctx->transport, fd, &handshake->theirs);
		np_peer_established(peer, fd, handshake);
	}
}

static bool attempt_may_answer(struct np_pending_conn *conn)
{
	struct np_connecting *connecting = conn->owner;

	connecting->prover = connecting->prover ?: conn;
	return connecting->prover == conn;
}

static void attempt_done(struct np_pending_conn *conn, int fd)
{
	struct netpath_error *err = &conn->handshake.error;
	struct np_connecting *connecting = conn->owner;
	struct np_pending_conn *other;

	np_work_queue(&connecting->peer->step);
	if (fd >= 0) {
		np_pending_drop_all(&connecting->attempts);
		establish(connecting->peer, fd, &conn->handshake);
		return;
	}
	if (err->code == -ESTALE)
		np_error_set(err, -ESTALE, "%s", np_status_text(-ESTALE));
	if (conn->heard)
		note_failure(connecting, ANSWERED, err);
	else
		note_unreachable(connecting, err->code, err->message);
	if (connecting->prover != conn)
		return;
	connecting->prover = NULL;
	list_for_each_entry(other, &connecting->attempts, node)
		np_work_queue(&other->work);
}

static void start_attempt(struct np_connecting *connecting, const union np_address *address)
{
	struct netpath_peer *peer = connecting->peer;
	struct np_hello hello = peer->ctx->hello;
	int fd = np_socket_connect(address, 0);
	struct np_pending_conn *conn = NULL;

	if (fd >= 0)
		conn = np_pending_new(peer->step.loop, &connecting->attempts, fd, 0, attempt_done,
				      connecting);
	if (!conn) {
		fd = fd < 0 ? fd : -ENOMEM;
		note_unreachable(connecting, fd, np_strerror(fd));
		return;
	}
	conn->may_answer = attempt_may_answer;
	hello.wanted_instance = connecting->target.instance;
	np_handshake_connect(&conn->handshake, &peer->ctx->secret, &hello);
}

static int start_round(struct np_connecting *connecting)
{
	struct netpath_peer *peer = connecting->peer;
	struct np_resolver *resolver;
	int ret;

	resolver = np_resolver_start(&connecting->target, &peer->ctx->transport);
	if (!resolver)
		return -ENOMEM;
	connecting->resolver = resolver;
	connecting->next = 0;
	connecting->failure = NO_FAILURE;
	ret = resolver->fd < 0 ? 0 : np_watch_add(&connecting->watch, resolver->fd, &peer->step);
	if (ret)
		connecting->watch.work = NULL;
	return ret;
}

static void end_round(struct np_connecting *connecting)
{
	np_pending_drop_all(&connecting->attempts);
	if (connecting->watch.work)
		np_watch_remove(&connecting->watch);
	connecting->watch.work = NULL;
	np_resolver_put(connecting->resolver);
	connecting->resolver = NULL;
}

/* Returns whether the round goes on. */
static bool run_round(struct np_connecting *connecting)
{
	const struct np_resolver *resolver = connecting->resolver;

	if (!resolver->resolved || connecting->prover)
		return true;
	if (resolver->count < 0)
		note_failure(connecting, UNREACHABLE, &resolver->error);
	while (connecting->next < resolver->count) {
		const union np_address *address = &resolver->addresses[connecting->next];

		if (!list_empty(&connecting->attempts) && np_now() < connecting->due)
			return true;
		start_attempt(connecting, address);
		if (++connecting->next == resolver->count)
			connecting->due = after_ms(SILENCE_MS);
		else if (np_address_same_ip(address, address + 1))
			connecting->due = after_ms(LINK_STAGGER_MS);
		else
			connecting->due = after_ms(STAGGER_MS);
	}
	if (list_empty(&connecting->attempts))
		return false;
	if (np_now() < connecting->due ||
	    (connecting->failure != ANSWERED && !np_connect_is_waiting(connecting->peer)))
		return true;
	note_unreachable(connecting, -ETIMEDOUT, np_strerror(-ETIMEDOUT));
	return false;
}

static void connecting_timer(struct np_timer *timer)
{
	np_work_queue(&container_of(timer, struct np_connecting, timer)->peer->step);
}

static void advance(struct np_connecting *connecting)
{
	struct netpath_peer *peer = connecting->peer;
	u64 now = np_now(), wake = UINT64_MAX;
	struct netpath_error err;

	if (!connecting->resolver && now >= connecting->due && start_round(connecting)) {
		np_fail_nomem(&err);
		np_session_fail(&peer->session, &err, false);
		return;
	}
	if (connecting->resolver && !run_round(connecting)) {
		end_round(connecting);
		if (!np_connect_is_waiting(peer)) {
			np_session_fail(&peer->session, &connecting->error, false);
			return;
		}
		connecting->due = min_u64(after_ms(connecting->pause_ms), connecting->wait_until);
		connecting->pause_ms = min_u64(2ULL * connecting->pause_ms, MAX_PAUSE_MS);
	}

	if (connecting->due > now)
		wake = connecting->due;
	if (connecting->wait_until > now)
		wake = min_u64(wake, connecting->wait_until);
	np_timer_cancel(&connecting->timer);
	if (wake != UINT64_MAX)
		np_timer_start(&connecting->timer, peer->step.loop,
			       (wake - now - 1) / NSEC_PER_MSEC + 1);
}

void np_connect_step(struct netpath_peer *peer)
{
	struct np_connecting *connecting = peer->connecting;

	if (!connecting)
		return;
	if (!peer->connected && !peer->session.over)
		advance(connecting);
	if (!peer->connected && !peer->session.over)
		return;
	end_round(connecting);
	np_timer_cancel(&connecting->timer);
	free(connecting);
	peer->connecting = NULL;
}

static int start_connecting(struct netpath_queue *queue, const struct np_peer_address *target,
			    struct netpath_peer **made, struct netpath_error *err)
{
	struct np_connecting *connecting = malloc(sizeof(*connecting));
	struct netpath_peer *peer = connecting ? np_peer_new(queue->ctx, queue, true) : NULL;

	if (!peer) {
		free(connecting);
		return np_fail_nomem(err);
	}
	*connecting = (struct np_connecting){
		.peer = peer,
		.target = *target,
		.wait_until = after_ms(queue->ctx->connect_wait_ms),
		.pause_ms = MIN_PAUSE_MS,
	};
	list_init(&connecting->attempts);
	np_timer_init(&connecting->timer, connecting_timer);
	*made = peer;
	np_peer_lock(peer);
	peer->connecting = connecting;
	peer->name = target->name;
	if (target->nr_addresses)
		np_address_name(target->addresses, &peer->name);
	np_work_queue(&peer->step);
	np_peer_unlock(peer);
	return 0;
}

int netpath_queue_connect(struct netpath_queue *queue, const char *text, struct netpath_peer **peer,
			  struct netpath_error *err)
{
	struct np_peer_address target = {};

	return np_host_port_parse(&target.name, text, err) ?:
		       start_connecting(queue, &target, peer, err);
}

int netpath_connect(struct netpath_ctx *ctx, const char *address, struct netpath_peer **peer,
		    struct netpath_error *err)
{
	return netpath_queue_connect(&ctx->queue, address, peer, err);
}

int netpath_connect_blob(struct netpath_ctx *ctx, const void *blob, size_t length,
			 struct netpath_peer **peer, struct netpath_error *err)
{
	struct np_peer_address target;

	return np_address_blob_read(&target, blob, length, err) ?:
		       start_connecting(&ctx->queue, &target, peer, err);
}
