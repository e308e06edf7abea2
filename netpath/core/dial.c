// SPDX-License-Identifier: MIT
/*
 * The connecting end opens every lane of both directions, and opens it again when it is lost.
 * A try that fails counts as a loss too, since the listener may have taken the connection.
 */
#include "base/socket.h"
#include "core/peer.h"
#include "core/pending.h"

/* Starting over beats TCP's ever longer pauses. A listener that has accepted may be busy. */
#define CONNECT_MS   1000
#define HANDSHAKE_MS 3000
#define MIN_PAUSE_MS 50
#define MAX_PAUSE_MS 1000
/* That many tries take about a second. */
#define MAX_REFUSALS 4

int np_dial(struct netpath_peer *peer, const struct np_route *route, struct np_lane_name name,
	    void (*done)(struct np_pending_conn *conn, int fd), void *owner)
{
	u32 allowance_ms = np_session_allowance_ms(&peer->session);
	int fd = np_socket_connect(&route->address, route->ifindex);
	struct np_pending_conn *conn;

	if (fd < 0)
		return fd;
	/* A listener that was paused must not take a try that was given up for its control connection. */
	np_socket_reset_on_close(fd, name.index == NP_CONTROL_INDEX);
	conn = np_pending_new(peer->step.loop, &peer->pending, fd, CONNECT_MS + allowance_ms, done,
			      owner);
	if (!conn)
		return -ENOMEM;
	conn->once_connected_ms = HANDSHAKE_MS + allowance_ms;
	np_handshake_connect_lane(&conn->handshake, &peer->credentials, peer->theirs.instance,
				  name);
	return 0;
}

/* With fewer lanes than routes, one that cannot be opened moves to a route that has none. */
static struct np_route route_of(const struct np_lane_slot *slot)
{
	return np_peer_route(slot->peer,
			     slot->index + slot->nr_moves * slot->peer->session.nr_lanes);
}

static void lane_unreachable(struct np_lane_slot *slot, int code, const char *reason)
{
	struct np_route route = route_of(slot);
	struct netpath_peer *peer = slot->peer;
	char text[NP_ADDRESS_TEXT];
	struct netpath_error err;

	np_address_format(&route.address, text);
	slot->nr_moves += peer->session.nr_lanes < np_peer_nr_routes(peer);
	if (code == -ESTALE && np_address_same_ip(&route.address, &peer->address)) {
		np_error_set(
			&err, code,
			"a data connection to %s reached another process than the control connection did, as when a load balancer takes it to another replica; connect to each replica's own address, or give the balancer affinity by client address",
			text);
		np_session_fail(&peer->session, &err, true);
		return;
	}
	np_error_set(&err, code, "cannot open a data connection to %s: %s; %s", text, reason,
		     code == -EMFILE ? NP_MORE_FILES :
				       "check the interfaces of both ends and any firewall");
	np_session_lane_lose(slot->state, &err);
}

static void lane_handshake_done(struct np_pending_conn *conn, int fd)
{
	struct np_lane_slot *slot = conn->owner;

	if (fd >= 0)
		np_peer_add_lane(slot, conn->handshake.lane.generation, fd, NULL);
	else if (!slot->state->closing &&
		 slot->state->generation == conn->handshake.lane.generation)
		lane_unreachable(slot, conn->handshake.error.code, conn->handshake.error.message);
}

static void open_lane(struct np_timer *timer)
{
	struct np_lane_slot *slot = container_of(timer, struct np_lane_slot, redial);
	struct np_lane_name name = { slot->direction == NP_TX, slot->index,
				     slot->state->generation };
	struct np_route route = route_of(slot);
	int ret;

	if (slot->peer->session.over || slot->state->closing)
		return;
	ret = np_dial(slot->peer, &route, name, lane_handshake_done, slot);
	if (ret)
		lane_unreachable(slot, ret, np_strerror(ret));
}

void np_dial_init(struct np_lane_slot *slot)
{
	np_timer_init(&slot->redial, open_lane);
}

void np_dial_lanes(struct netpath_peer *peer, enum np_direction direction)
{
	for (u32 i = 0; i < peer->session.nr_lanes; i++)
		np_timer_start(&peer->slots[direction][i].redial, peer->step.loop, 0);
}

static bool all_are_refused(const struct netpath_peer *peer, enum np_direction direction)
{
	for (u32 i = 0; i < peer->session.nr_lanes; i++)
		if (peer->slots[direction][i].nr_refusals < MAX_REFUSALS)
			return false;
	return true;
}

void np_dial_again(struct np_lane_slot *slot, bool was_ready)
{
	const struct netpath_error *loss = np_session_lane_loss(slot->state);
	bool in_vain = !was_ready || slot->state->nr_setbacks > 1;
	struct netpath_peer *peer = slot->peer;
	struct np_session *session = &peer->session;

	slot->pause_ms = in_vain && slot->pause_ms ? min_u64(2ULL * slot->pause_ms, MAX_PAUSE_MS) :
						     MIN_PAUSE_MS;
	slot->nr_refusals = in_vain && !np_error_is_silence(loss->code) ? slot->nr_refusals + 1 : 0;
	/* A network may come back by the deadline, but what refuses will go on refusing. */
	if (all_are_refused(peer, slot->direction) && np_session_is_busy(session))
		np_session_fail(session, loss, true);
	else if (session->lanes_state[slot->direction] != NP_LANES_UNNEEDED)
		np_timer_start(&slot->redial, peer->step.loop, slot->pause_ms);
}
