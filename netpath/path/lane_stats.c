// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "base/socket.h"
#include "path/lane_stats.h"

void np_lane_stats_describe(struct np_lane *lane, const struct np_link *link)
{
	struct np_flow_stats *stats = lane->stats;

	stats->netns = np_netns_inode();
	stats->ifindex = link->ifindex;
	memcpy(stats->interface, link->name, sizeof(stats->interface));
}

void np_lane_stats_show(struct np_lane *lane)
{
	struct np_flow_stats *stats = lane->stats;

	stats->sends = lane->sends;
	np_address_local(lane->fd, &stats->local);
	np_address_remote(lane->fd, &stats->remote);
	snprintf(stats->peer, sizeof(stats->peer), "%s", lane->owner.peer_name);
	lane->stream.credit_stat = &stats->credit;
	np_stream_show_credit(&lane->stream);
	np_lane_stats_refresh(lane);
	np_shared_stats_show(stats, np_socket_cookie(lane->fd));
}

/* A sender counts its own stalls. This is how they look from the other end. */
static bool holds_sender_back(const struct np_stream *stream)
{
	return stream->demand > stream->limit && np_stream_is_out_of_credit(stream);
}

void np_lane_stats_refresh(struct np_lane *lane)
{
	bool was_starved = lane->starved;

	np_stat_set(&lane->stats->path, np_lane_path(lane));
	if (lane->sends)
		return;
	lane->starved = holds_sender_back(&lane->stream);
	np_stat_add(&lane->stats->credit_stalls, lane->starved && !was_starved);
}
