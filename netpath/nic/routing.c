// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "base/socket.h"
#include "nic/routing.h"
#include "nic/sysfs.h"

#include <linux/rtnetlink.h>

#define LOOPBACK_IFINDEX 1
#define RP_FILTER_STRICT 1

/* Asks for the entry of the routing table that matched. */
#define THE_ENTRY (RTM_F_FIB_MATCH | RTM_F_LOOKUP_TABLE)

struct route {
	int ifindex;
	u8 type;
	/* These two need THE_ENTRY. */
	u8 prefix_length;
	u32 table;
};

static void on_route(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct rtmsg *info = header;

	*(struct route *)data = (struct route){ (int)np_attr_uint(attrs, RTA_OIF), info->rtm_type,
						info->rtm_dst_len, np_attr_uint(attrs, RTA_TABLE) };
}

/* @local may be NULL, and @bound 0. */
static int ask_route(struct route *route, const union np_address *local,
		     const union np_address *remote, int bound, u32 flags)
{
	struct rtmsg info = { .rtm_family = remote->any.sa_family, .rtm_flags = flags };
	struct nlmsghdr *request;
	struct np_netlink nl;
	const void *to;
	size_t length;
	int ret;

	*route = (struct route){};
	ret = np_netlink_open(&nl, NULL);
	if (ret)
		return ret;
	to = np_address_ip(remote, &length);
	info.rtm_dst_len = length * 8;
	info.rtm_src_len = local ? length * 8 : 0;
	request = np_netlink_request(&nl, RTM_GETROUTE, 0, &info, sizeof(info));
	mnl_attr_put(request, RTA_DST, length, to);
	if (local)
		mnl_attr_put(request, RTA_SRC, length, np_address_ip(local, &length));
	if (bound > 0)
		mnl_attr_put_u32(request, RTA_OIF, bound);
	ret = np_netlink_run(&nl, sizeof(info), on_route, route);
	np_netlink_close(&nl);
	return ret;
}

/* Given a source, IPv6 insists on @bound for a socket but only prefers it for this request. */
static int find_route(struct route *route, const union np_address *local,
		      const union np_address *remote, int bound, u32 flags)
{
	int ret = ask_route(route, local, remote, bound, flags);

	if (ret || bound <= 0 || remote->any.sa_family != AF_INET6 || route->ifindex == bound ||
	    route->type == RTN_LOCAL)
		return ret;
	return ask_route(route, NULL, remote, bound, flags);
}

int np_link_of_socket(int fd)
{
	int bound = np_socket_get(fd, SOL_SOCKET, SO_BINDTOIFINDEX);
	union np_address local, remote;
	struct route route;
	int ret;

	ret = np_address_local(fd, &local) ?: np_address_remote(fd, &remote);
	if (!ret)
		ret = find_route(&route, &local, &remote, bound, 0);
	if (ret)
		return ret;
	/* A host talks to its own addresses over loopback, whichever NIC has them. */
	return route.type == RTN_LOCAL ? LOOPBACK_IFINDEX : route.ifindex;
}

void np_socket_pin(int fd, int ifindex)
{
	union np_address local, remote;
	struct route best, own;

	if (np_address_local(fd, &local) || np_address_remote(fd, &remote) ||
	    find_route(&best, &local, &remote, 0, THE_ENTRY) ||
	    find_route(&own, &local, &remote, ifindex, THE_ENTRY))
		return;
	if (best.type == RTN_UNICAST && own.type == RTN_UNICAST && own.table == best.table &&
	    own.prefix_length >= best.prefix_length)
		np_socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, ifindex);
}

/* The interface by which @subnet's address reaches its neighbours if nothing is bound, or 0. */
static int link_to_neighbours(const struct np_subnet *subnet)
{
	union np_address neighbour = subnet->address;
	struct route route;

	/* The nearest address that is neither the host's own nor the broadcast. */
	for (u32 bits = 1; bits < 32; bits++) {
		neighbour.v4.sin_addr.s_addr = subnet->address.v4.sin_addr.s_addr ^ htonl(bits);
		if (np_subnet_contains(subnet, &neighbour) &&
		    !find_route(&route, &subnet->address, &neighbour, 0, 0) &&
		    route.type == RTN_UNICAST)
			return route.ifindex;
	}
	return 0;
}

/* For each of the settings here, the kernel takes the larger of the two. */
static long ipv4_setting(const struct np_link *link, const char *name)
{
	long all = np_sysfs_number("/proc/sys/net/ipv4/conf/all", name, 0), own;
	char directory[64];

	snprintf(directory, sizeof(directory), "/proc/sys/net/ipv4/conf/%s", link->name);
	own = np_sysfs_number(directory, name, 0);
	return own > all ? own : all;
}

static bool answers_arp_for_others(const struct np_link *link, bool is_routed)
{
	long ignore = ipv4_setting(link, "arp_ignore");

	if (!link->up || link->loopback || ignore == 1 || ignore == 2 || ignore == 8)
		return false;
	return is_routed || (!ipv4_setting(link, "arp_filter") &&
			     ipv4_setting(link, "rp_filter") != RP_FILTER_STRICT);
}

static int check_ipv4_sharing(const struct np_link *link, const struct np_link *other, int routed,
			      struct netpath_error *err)
{
	const char *name = link->name;
	bool is_passed_over = routed == other->ifindex;

	if (is_passed_over && ipv4_setting(link, "rp_filter") == RP_FILTER_STRICT)
		return np_fail(
			err, -ENETUNREACH,
			"%s shares a subnet with %s, and strict rp_filter drops what arrives on %s; run 'sysctl net.ipv4.conf.all.rp_filter=2'",
			name, other->name, name);
	if (is_passed_over && ipv4_setting(link, "arp_filter"))
		return np_fail(
			err, -ENETUNREACH,
			"%s shares a subnet with %s, and arp_filter keeps %s from answering ARP; run 'sysctl net.ipv4.conf.all.arp_filter=0 net/ipv4/conf/%s/arp_filter=0 net.ipv4.conf.all.arp_ignore=1'",
			name, other->name, name, name);
	if (answers_arp_for_others(other, is_passed_over))
		return np_fail(
			err, -ENETUNREACH,
			"%s shares a subnet with %s, which also answers ARP for its address (ARP flux) and so can take its payload; run 'sysctl net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2'",
			name, other->name);
	return 0;
}

int np_link_check_sharing(const struct np_link *link, struct netpath_error *err)
{
	struct np_subnet subnets[NP_MAX_ADDRESSES];
	int nr_subnets = np_link_subnets(link->ifindex, subnets);
	bool shares = false;

	/* Every link has that subnet, but a socket is tied to its own. */
	if (nr_subnets > 0 && np_address_is_link_local(&subnets[0].address))
		return 0;
	for (const struct np_subnet *subnet = subnets; subnet < subnets + nr_subnets; subnet++) {
		int others[NP_MAX_SHARERS],
			count = np_subnet_sharers(subnet, link->ifindex, others);
		int routed, ret = 0;
		struct np_link other;

		shares |= count > 0;
		/* IPv6 answers for an address only on its own interface, and has no rp_filter. */
		if (count <= 0 || subnet->address.any.sa_family != AF_INET)
			continue;
		routed = link_to_neighbours(subnet);
		for (int i = 0; i < count && !ret; i++)
			if (!np_link_by_index(&other, others[i], NULL))
				ret = check_ipv4_sharing(link, &other, routed, err);
		if (ret)
			return ret;
	}
	return shares;
}

struct prefix_search {
	int ifindex;
	np_prefix_fn *fn;
	void *data;
};

static bool has_gateway_on(const struct np_attrs *route, int ifindex)
{
	const struct nlattr *hops = route->at[RTA_MULTIPATH];
	const struct rtnexthop *hop;
	int left;

	if (!hops)
		return (route->at[RTA_GATEWAY] || route->at[RTA_VIA]) &&
		       (int)np_attr_uint(route, RTA_OIF) == ifindex;
	hop = mnl_attr_get_payload(hops);
	for (left = mnl_attr_get_payload_len(hops); left >= (int)sizeof(*hop) && RTNH_OK(hop, left);
	     left -= RTNH_ALIGN(hop->rtnh_len), hop = RTNH_NEXT(hop))
		if (hop->rtnh_ifindex == ifindex)
			return true;
	return false;
}

static void on_any_route(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct nlattr *ip = attrs->at[RTA_DST];
	const struct prefix_search *search = data;
	const struct rtmsg *info = header;
	struct np_subnet prefix = { .prefix_length = info->rtm_dst_len,
				    .ifindex = search->ifindex };

	if ((info->rtm_family != AF_INET && info->rtm_family != AF_INET6) ||
	    info->rtm_table != RT_TABLE_MAIN || !has_gateway_on(attrs, search->ifindex))
		return;
	np_address_init(&prefix.address, info->rtm_family,
			ip ? mnl_attr_get_payload(ip) : &in6addr_any, 0);
	search->fn(&prefix, search->data);
}

void np_link_for_each_prefix(int ifindex, np_prefix_fn *fn, void *data)
{
	struct prefix_search search = { ifindex, fn, data };
	struct np_subnet subnets[NP_MAX_ADDRESSES];
	struct rtmsg all = {};

	for (int i = np_link_subnets(ifindex, subnets); i-- > 0;)
		fn(&subnets[i], data);
	np_rtnl_query(RTM_GETROUTE, NLM_F_DUMP, &all, sizeof(all), on_any_route, &search);
}

/* IPv4 drops routes without a word when their link goes down, or loses its address. */
int np_routes_subscribe(struct np_netlink *events)
{
	static const int groups[] = { RTNLGRP_IPV4_ROUTE, RTNLGRP_IPV6_ROUTE, RTNLGRP_LINK,
				      RTNLGRP_IPV4_IFADDR };

	return np_rtnl_subscribe(events, groups, ARRAY_SIZE(groups));
}
