// SPDX-License-Identifier: MIT
#include "nic/agent.h"
#include "nic/link.h"
#include "nic/neighbour.h"
#include "nic/netlink.h"

#include <linux/neighbour.h>
#include <linux/rtnetlink.h>

struct purge {
	int ifindex;
	bool denied;
	struct np_netlink deleter; /* the other socket is busy with the dump */
};

static void on_neighbour(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct nlattr *ip = attrs->at[NDA_DST];
	const struct ndmsg *entry = header;
	struct purge *purge = data;

	if (entry->ndm_ifindex != purge->ifindex || entry->ndm_state != NUD_INCOMPLETE || !ip ||
	    mnl_attr_get_payload_len(ip) > sizeof(struct in6_addr))
		return;
	mnl_attr_put(np_netlink_request(&purge->deleter, RTM_DELNEIGH, 0, entry, sizeof(*entry)),
		     NDA_DST, mnl_attr_get_payload_len(ip), mnl_attr_get_payload(ip));
	purge->denied |= np_netlink_run(&purge->deleter, sizeof(*entry), NULL, NULL) == -EPERM;
}

bool np_link_drop_unresolved(int ifindex)
{
	struct purge purge = { .ifindex = ifindex };
	struct ndmsg all = {};
	struct np_link link;

	if (np_link_by_index(&link, ifindex, NULL) || link.running ||
	    np_netlink_open(&purge.deleter, NULL))
		return true;
	np_rtnl_query(RTM_GETNEIGH, NLM_F_DUMP, &all, sizeof(all), on_neighbour, &purge);
	np_netlink_close(&purge.deleter);
	return !purge.denied;
}

int np_link_release_packets(const struct np_link *link)
{
	/* A container's interface has no neighbours: its packets wait at the host's NIC. */
	if (!link->noarp && np_link_drop_unresolved(link->ifindex))
		return -1;
	return np_agent_tell((struct np_agent_request){ .op = NP_AGENT_DROP_UNRESOLVED,
							.ifindex = link->ifindex });
}
