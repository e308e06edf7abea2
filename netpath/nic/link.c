// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <sys/stat.h>

#include "base/fork.h"
#include "base/kernel_abi.h"
#include "base/socket.h"
#include "nic/link.h"
#include "nic/netlink.h"

#include <linux/if_link.h>
#include <linux/rtnetlink.h>

#define LOOPBACK_IFINDEX 1

static void on_link(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct ifinfomsg *info = header;
	struct np_link *link = data;
	struct np_attrs xdp;

	np_attrs_nested(attrs->at[IFLA_XDP], &xdp);
	*link = (struct np_link){
		.ifindex = info->ifi_index,
		.mtu = np_attr_uint(attrs, IFLA_MTU),
		.up = info->ifi_flags & IFF_UP,
		.loopback = info->ifi_flags & IFF_LOOPBACK,
		.has_xdp = np_attr_uint(&xdp, IFLA_XDP_ATTACHED) != XDP_ATTACHED_NONE,
		.netns_immutable = np_attr_uint(attrs, NP_IFLA_NETNS_IMMUTABLE),
	};
	if (attrs->at[IFLA_IFNAME])
		snprintf(link->name, sizeof(link->name), "%s",
			 mnl_attr_get_str(attrs->at[IFLA_IFNAME]));
}

int np_link_by_index(struct np_link *link, int ifindex, struct netpath_error *err)
{
	struct ifinfomsg info = { .ifi_index = ifindex };
	struct np_netlink nl;
	int ret;

	ret = np_netlink_open(&nl, NULL);
	if (!ret) {
		np_netlink_request(&nl, RTM_GETLINK, 0, &info, sizeof(info));
		ret = np_netlink_run(&nl, sizeof(info), on_link, link);
		np_netlink_close(&nl);
	}
	if (ret)
		return np_fail(err, ret, "cannot look up interface %d: %s", ifindex,
			       np_strerror(ret));
	return 0;
}

int np_link_by_name(struct np_link *link, const char *name, struct netpath_error *err)
{
	int ifindex = (int)np_without_fork(if_nametoindex(name));

	if (!ifindex)
		return np_fail(err, -ENODEV, "there is no interface '%.64s'; 'ip link' lists them",
			       name);
	return np_link_by_index(link, ifindex, err);
}

struct htb_search {
	int ifindex;
	bool found;
};

static void on_qdisc(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct tcmsg *qdisc = header;
	struct htb_search *search = data;

	if (qdisc->tcm_ifindex == search->ifindex && np_attr_uint(attrs, TCA_HW_OFFLOAD))
		search->found |= !strcmp(mnl_attr_get_str(attrs->at[TCA_KIND]), "htb");
}

bool np_link_offloads_htb(int ifindex)
{
	struct htb_search search = { .ifindex = ifindex };
	struct tcmsg info = { .tcm_ifindex = ifindex };
	struct np_netlink nl;

	if (np_netlink_open(&nl, NULL))
		return false;
	np_netlink_request(&nl, RTM_GETQDISC, NLM_F_DUMP, &info, sizeof(info));
	np_netlink_run(&nl, sizeof(info), on_qdisc, &search);
	np_netlink_close(&nl);
	return search.found;
}

/* Finds the subnets of @ifindex or, if @wanted is set, who has that address. */
struct address_search {
	const union np_address *wanted;
	int ifindex;
	struct np_subnet *subnets;
	int count;
};

static void on_address(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct nlattr *ip = attrs->at[IFA_LOCAL] ?: attrs->at[IFA_ADDRESS];
	struct address_search *search = data;
	const struct ifaddrmsg *info = header;
	struct np_subnet subnet = { .prefix_length = info->ifa_prefixlen };

	if (!ip || (info->ifa_family != AF_INET && info->ifa_family != AF_INET6))
		return;
	np_address_init(&subnet.address, info->ifa_family, mnl_attr_get_payload(ip), 0);
	if (search->wanted) {
		if (np_address_same_ip(search->wanted, &subnet.address))
			search->ifindex = (int)info->ifa_index;
	} else if ((int)info->ifa_index == search->ifindex && info->ifa_scope != RT_SCOPE_LINK &&
		   search->count < NP_MAX_ADDRESSES) {
		search->subnets[search->count++] = subnet;
	}
}

static int search_addresses(struct address_search *search)
{
	struct ifaddrmsg info = {};
	struct np_netlink nl;
	int ret;

	ret = np_netlink_open(&nl, NULL);
	if (ret)
		return ret;
	np_netlink_request(&nl, RTM_GETADDR, NLM_F_DUMP, &info, sizeof(info));
	ret = np_netlink_run(&nl, sizeof(info), on_address, search);
	np_netlink_close(&nl);
	return ret;
}

int np_link_subnets(int ifindex, struct np_subnet *subnets)
{
	struct address_search search = { .ifindex = ifindex, .subnets = subnets };

	return search_addresses(&search) ?: search.count;
}

int np_link_with_address(const union np_address *address)
{
	struct address_search search = { .wanted = address, .ifindex = -ENODEV };

	return search_addresses(&search) ?: search.ifindex;
}

bool np_subnet_contains(const struct np_subnet *subnet, const union np_address *address)
{
	size_t length, whole = subnet->prefix_length / 8, bits = subnet->prefix_length % 8;
	const u8 *prefix = np_address_ip(&subnet->address, &length);
	const u8 *ip = np_address_ip(address, &length);

	if (subnet->address.any.sa_family != address->any.sa_family ||
	    memcmp(prefix, ip, whole) != 0)
		return false;
	return !bits || !((prefix[whole] ^ ip[whole]) >> (8 - bits));
}

static void on_route(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct rtmsg *route = header;

	/* A host talks to its own addresses over loopback, whichever NIC has them. */
	*(int *)data = route->rtm_type == RTN_LOCAL ? LOOPBACK_IFINDEX :
						      (int)np_attr_uint(attrs, RTA_OIF);
}

static int route_between(const union np_address *local, const union np_address *remote, int bound)
{
	struct rtmsg info = { .rtm_family = remote->any.sa_family };
	int ifindex = -ENETUNREACH, ret;
	struct nlmsghdr *request;
	const void *from, *to;
	struct np_netlink nl;
	size_t length;

	ret = np_netlink_open(&nl, NULL);
	if (ret)
		return ret;
	from = np_address_ip(local, &length);
	to = np_address_ip(remote, &length);
	info.rtm_src_len = info.rtm_dst_len = length * 8;
	request = np_netlink_request(&nl, RTM_GETROUTE, 0, &info, sizeof(info));
	mnl_attr_put(request, RTA_SRC, length, from);
	mnl_attr_put(request, RTA_DST, length, to);
	if (bound > 0)
		mnl_attr_put_u32(request, RTA_OIF, bound);
	ret = np_netlink_run(&nl, sizeof(info), on_route, &ifindex);
	np_netlink_close(&nl);
	return ret ?: ifindex;
}

int np_link_of_socket(int fd)
{
	union np_address local, remote;
	int ret = np_address_local(fd, &local) ?: np_address_remote(fd, &remote);

	if (ret)
		return ret;
	return route_between(&local, &remote, np_socket_get(fd, SOL_SOCKET, SO_BINDTOIFINDEX));
}

u64 np_netns_inode(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/net", &status) ? 0 : status.st_ino;
}
