// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "base/socket.h"
#include "path/publish.h"

void np_lane_describe(struct np_lane *lane, const struct np_link *link)
{
	struct np_board_flow *shown = lane->shown;

	shown->netns = np_netns_inode();
	shown->ifindex = link->ifindex;
	memcpy(shown->interface, link->name, sizeof(shown->interface));
}

void np_lane_publish(struct np_lane *lane, const char *peer_name)
{
	struct np_board_flow *shown = lane->shown;

	shown->sends = lane->sends;
	np_address_local(lane->fd, &shown->local);
	np_address_remote(lane->fd, &shown->remote);
	snprintf(shown->peer, sizeof(shown->peer), "%s", peer_name);
	lane->stream.shown_credit = &shown->credit;
	np_lane_refresh(lane);
	np_board_show(shown, np_socket_cookie(lane->fd));
}

/* A sender counts its own stalls. This is how they look from the other end. */
static bool holds_sender_back(const struct np_stream *stream)
{
	return stream->demand > stream->limit &&
	       stream->limit - stream->cursor.credit <= stream->mss + stream->mss / 8;
}

void np_lane_refresh(struct np_lane *lane)
{
	bool was_starved = lane->starved;

	np_board_set(&lane->shown->path, lane->effective);
	np_stream_show_credit(&lane->stream);
	if (lane->sends)
		return;
	lane->starved = holds_sender_back(&lane->stream);
	np_board_add(&lane->shown->credit_stalls, lane->starved && !was_starved);
}
