// SPDX-License-Identifier: MIT
#include <bpf/bpf.h>
#include <unistd.h>

#include "engine/rig.h"
#include "peek.h"
#include "nic/ethtool.h"
#include "nic/routing.h"
#include "base/socket.h"

static u32 last_old_id;

void peek_start(void)
{
	while (!bpf_map_get_next_id(last_old_id, &last_old_id))
		;
}

/* Opens the next map after @id that is called @name, or returns -1. */
static int next_map(u32 *id, const char *name)
{
	while (!bpf_map_get_next_id(*id, id)) {
		struct bpf_map_info info = {};
		int fd = bpf_map_get_fd_by_id(*id);
		u32 size = sizeof(info);

		if (fd < 0)
			continue;
		if (!bpf_obj_get_info_by_fd(fd, &info, &size) && !strcmp(info.name, name))
			return fd;
		close(fd);
	}
	return -1;
}

bool peek_selection(struct np_selection *selection)
{
	u32 id = last_old_id, only = 0;
	int map = next_map(&id, "np_selection");

	if (map < 0)
		return false;
	CHECK_EQ(bpf_map_lookup_elem(map, &only, selection), 0);
	close(map);
	return true;
}

bool peek_guarded_lane(int fd, struct np_guard_lane *lane)
{
	u32 id = last_old_id;
	bool found = false;
	int map;

	while (!found && (map = next_map(&id, "np_lanes")) >= 0) {
		struct np_flow flow, *previous = NULL;

		for (; !found && !bpf_map_get_next_key(map, previous, &flow); previous = &flow)
			found = !bpf_map_lookup_elem(map, &flow, lane) &&
				lane->cookie == np_socket_cookie(fd);
		close(map);
	}
	return found;
}

static bool rule_matches(const struct ethtool_rx_flow_spec *rule, int fd)
{
	const struct ethtool_tcpip4_spec *v4 = &rule->h_u.tcp_ip4_spec;
	const struct ethtool_tcpip6_spec *v6 = &rule->h_u.tcp_ip6_spec;
	union np_address local, remote;
	bool is_v4;

	CHECK(!np_address_local(fd, &local) && !np_address_remote(fd, &remote));
	is_v4 = local.any.sa_family == AF_INET;
	return rule->flow_type == (is_v4 ? TCP_V4_FLOW : TCP_V6_FLOW) &&
	       ntohs(is_v4 ? v4->psrc : v6->psrc) == np_address_port(&remote) &&
	       ntohs(is_v4 ? v4->pdst : v6->pdst) == np_address_port(&local);
}

u32 peek_rule_queue(int fd)
{
	struct ethtool_rxnfc *all = calloc(1, sizeof(*all) + 256 * sizeof(*all->rule_locs));
	u32 queue = 0, matches = 0;
	struct np_ethtool nic;
	struct np_link link;

	CHECK_OK(np_link_by_index(&link, np_link_of_socket(fd), &rig_error));
	CHECK_OK(np_ethtool_open(&nic, &link, &rig_error));
	all->cmd = ETHTOOL_GRXCLSRLALL;
	all->rule_cnt = 256;
	CHECK_EQ(np_ethtool_ioctl(&nic, all), 0);
	for (u32 i = 0; i < all->rule_cnt; i++) {
		struct ethtool_rxnfc one = { ETHTOOL_GRXCLSRULE, .fs.location = all->rule_locs[i] };

		CHECK_EQ(np_ethtool_ioctl(&nic, &one), 0);
		if (rule_matches(&one.fs, fd)) {
			queue = one.fs.ring_cookie;
			matches++;
		}
	}
	CHECK_EQ(matches, 1);
	np_ethtool_close(&nic);
	free(all);
	return queue;
}
