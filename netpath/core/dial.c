// SPDX-License-Identifier: MIT
/* The connecting end opens every lane of both directions. */
#include "base/socket.h"
#include "core/peer.h"
#include "core/pending.h"

static void lane_unreachable(struct np_lane_slot *slot, int code, const char *reason)
{
	struct np_route route = np_peer_route(slot->peer, slot->index);
	char text[NP_ADDRESS_TEXT];
	struct netpath_error err;

	np_error_set(&err, code, "cannot open a data connection to %s: %s; %s",
		     np_address_format(&route.address, text), reason,
		     code == -EMFILE ? NP_MORE_FILES :
				       "check the interfaces of both ends and any firewall");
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
	struct np_route route = np_peer_route(peer, slot->index);
	int fd = np_socket_connect(&route.address, route.ifindex);
	struct np_pending_conn *conn = NULL;

	if (fd >= 0)
		conn = np_pending_new(peer->step.loop, &peer->pending, fd, 0, lane_handshake_done,
				      slot);
	if (conn)
		np_handshake_connect_lane(&conn->handshake, &peer->credentials, name);
	else
		lane_unreachable(slot, fd < 0 ? fd : -ENOMEM, np_strerror(fd < 0 ? fd : -ENOMEM));
}

void np_dial_step(struct netpath_peer *peer)
{
	for (int direction = NP_TX; direction <= NP_RX && !peer->session.over; direction++) {
		for (u32 i = 0; peer->lanes_wanted[direction] && i < peer->session.nr_lanes; i++)
			open_lane(&peer->slots[direction][i]);
		peer->lanes_wanted[direction] = false;
	}
}
