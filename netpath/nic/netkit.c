// SPDX-License-Identifier: MIT
#include "base/fork.h"
#include "base/kernel_abi.h"
#include "base/netns.h"
#include "nic/netkit.h"
#include "nic/netlink.h"

#include <linux/if_link.h>
#include <linux/rtnetlink.h>

#define CREATE (NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL)

/* Above the usual ones, so that a default route that the namespace has keeps its place. */
#define ROUTE_METRIC 4096

static int open_netlink(struct np_netlink *nl, const char *family, struct netpath_error *err)
{
	int ret = np_netlink_open(nl, family);

	return ret ? np_fail(err, ret, "cannot open a netlink socket: %s", np_strerror(ret)) : 0;
}

static void put_inner(struct nlmsghdr *request, int netns, const char *name, u32 mtu,
		      u32 max_leases)
{
	struct nlattr *nest = mnl_attr_nest_start(request, NP_IFLA_NETKIT_PEER_INFO);

	mnl_nlmsg_put_extra_header(request, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(request, IFLA_IFNAME, name);
	mnl_attr_put_u32(request, IFLA_MTU, mtu);
	mnl_attr_put_u32(request, IFLA_NET_NS_FD, netns);
	/* Queue 0 is its own. */
	mnl_attr_put_u32(request, IFLA_NUM_RX_QUEUES, 1 + max_leases);
	mnl_attr_nest_end(request, nest);
}

static void on_inner(const void *header, const struct np_attrs *attrs, void *data)
{
	struct np_netkit *pair = data;

	pair->home = (int)np_attr_uint(attrs, IFLA_LINK_NETNSID);
}

/* Asking about a link that leads to our namespace gives that a number there. */
static int find_inner(void *data, struct netpath_error *err)
{
	struct np_netkit *pair = data;
	struct ifinfomsg info = {};
	struct np_netlink nl;
	int ret;

	ret = np_link_by_name(&pair->inner, pair->inner.name, err) ?: open_netlink(&nl, NULL, err);
	if (ret)
		return ret;
	info.ifi_index = pair->inner.ifindex;
	np_netlink_request(&nl, RTM_GETLINK, 0, &info, sizeof(info));
	ret = np_netlink_run(&nl, sizeof(info), on_inner, pair);
	np_netlink_close(&nl);
	return ret ? np_fail(err, ret, "cannot look up %s: %s", pair->inner.name,
			     np_strerror(ret)) :
		     0;
}

static int explain_create(const struct np_netlink *nl, int code, const char *inner_name,
			  struct netpath_error *err)
{
	if (code == -EEXIST)
		return np_fail(err, code,
			       "the namespace already has an interface %s; choose another name",
			       inner_name);
	return np_fail(err, code, "cannot create a netkit pair: %s%s", np_netlink_reason(nl, code),
		       code == -EOPNOTSUPP ? "; use a kernel with CONFIG_NETKIT and queue leasing" :
					     "");
}

int np_netkit_create(struct np_netkit *pair, const char *outer_name, int netns,
		     const char *inner_name, u32 mtu, u32 max_leases, struct netpath_error *err)
{
	struct ifinfomsg info = { .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	struct nlattr *kind, *data;
	struct nlmsghdr *request;
	struct np_netlink nl;
	int ret;

	ret = open_netlink(&nl, NULL, err);
	if (ret)
		return ret;
	request = np_netlink_request(&nl, RTM_NEWLINK, CREATE, &info, sizeof(info));
	mnl_attr_put_strz(request, IFLA_IFNAME, outer_name);
	mnl_attr_put_u32(request, IFLA_MTU, mtu);
	kind = mnl_attr_nest_start(request, IFLA_LINKINFO);
	mnl_attr_put_strz(request, IFLA_INFO_KIND, "netkit");
	data = mnl_attr_nest_start(request, IFLA_INFO_DATA);
	mnl_attr_put_u32(request, NP_IFLA_NETKIT_MODE, NP_NETKIT_L3);
	mnl_attr_put_u32(request, NP_IFLA_NETKIT_POLICY, NP_NETKIT_DROP);
	mnl_attr_put_u32(request, NP_IFLA_NETKIT_PEER_POLICY, NP_NETKIT_DROP);
	put_inner(request, netns, inner_name, mtu, max_leases);
	mnl_attr_nest_end(request, data);
	mnl_attr_nest_end(request, kind);
	ret = np_netlink_run(&nl, 0, NULL, NULL);
	np_netlink_close(&nl);
	if (ret)
		return explain_create(&nl, ret, inner_name, err);

	*pair = (struct np_netkit){ .outer = (int)np_without_fork(if_nametoindex(outer_name)) };
	memcpy(pair->inner.name, inner_name, strnlen(inner_name, IF_NAMESIZE - 1));
	ret = np_netns_run(netns, find_inner, pair, err);
	if (ret)
		np_netkit_delete(pair->outer);
	return ret;
}

int np_netkit_delete(int outer)
{
	struct ifinfomsg info = { .ifi_index = outer };
	struct np_netlink nl;
	int ret = np_netlink_open(&nl, NULL);

	if (ret)
		return ret;
	np_netlink_request(&nl, RTM_DELLINK, 0, &info, sizeof(info));
	ret = np_netlink_run(&nl, 0, NULL, NULL);
	np_netlink_close(&nl);
	return ret == -ENODEV ? 0 : ret;
}

static void on_leased(const void *header, const struct np_attrs *attrs, void *data)
{
	*(int *)data = (int)np_attr_uint(attrs, NP_A_QUEUE_ID);
}

int np_netkit_lease(const struct np_netkit *pair, const struct np_link *nic, u32 queue,
		    struct netpath_error *err)
{
	struct nlattr *lease, *which;
	struct nlmsghdr *request;
	struct np_netlink nl;
	int ret, number = 0;

	ret = open_netlink(&nl, "netdev", err);
	if (ret)
		return ret;
	request = np_genl_request(&nl, NP_NETDEV_QUEUE_CREATE, 0);
	mnl_attr_put_u32(request, NP_A_QUEUE_IFINDEX, pair->inner.ifindex);
	mnl_attr_put_u32(request, NP_A_QUEUE_TYPE, NP_QUEUE_TYPE_RX);
	lease = mnl_attr_nest_start(request, NP_A_QUEUE_LEASE);
	mnl_attr_put_u32(request, NP_A_LEASE_IFINDEX, nic->ifindex);
	mnl_attr_put_u32(request, NP_A_LEASE_NETNS_ID, pair->home);
	which = mnl_attr_nest_start(request, NP_A_LEASE_QUEUE);
	mnl_attr_put_u32(request, NP_A_QUEUE_ID, queue);
	mnl_attr_put_u32(request, NP_A_QUEUE_TYPE, NP_QUEUE_TYPE_RX);
	mnl_attr_nest_end(request, which);
	mnl_attr_nest_end(request, lease);
	ret = np_genl_run(&nl, on_leased, &number);
	np_netlink_close(&nl);
	if (ret)
		return np_fail(
			err, ret, "cannot lease queue %u of %s: %s%s", queue, nic->name,
			np_netlink_reason(&nl, ret),
			ret == -EOPNOTSUPP ?
				"; use a kernel with queue leasing, or the host's network namespace" :
				"");
	return number;
}

static int add_address(struct np_netlink *nl, int ifindex, const struct np_subnet *subnet)
{
	struct ifaddrmsg info = { .ifa_family = subnet->address.any.sa_family,
				  .ifa_prefixlen = subnet->prefix_length,
				  .ifa_flags = IFA_F_NODAD,
				  .ifa_index = ifindex };
	size_t length;
	const void *ip = np_address_ip(&subnet->address, &length);

	mnl_attr_put(np_netlink_request(nl, RTM_NEWADDR, CREATE, &info, sizeof(info)), IFA_LOCAL,
		     length, ip);
	return np_netlink_run(nl, 0, NULL, NULL);
}

static int add_default_route(struct np_netlink *nl, int ifindex, int family)
{
	struct rtmsg info = { .rtm_family = family,
			      .rtm_table = RT_TABLE_MAIN,
			      .rtm_protocol = RTPROT_STATIC,
			      .rtm_scope = RT_SCOPE_LINK,
			      .rtm_type = RTN_UNICAST };
	struct nlmsghdr *request =
		np_netlink_request(nl, RTM_NEWROUTE, CREATE, &info, sizeof(info));

	mnl_attr_put_u32(request, RTA_OIF, ifindex);
	/* A namespace can have a pair for each NIC. */
	mnl_attr_put_u32(request, RTA_PRIORITY, ROUTE_METRIC + ifindex);
	return np_netlink_run(nl, 0, NULL, NULL);
}

int np_netkit_start(const struct np_netkit *pair, const struct np_subnet *subnets, u32 count,
		    struct netpath_error *err)
{
	int ifindex = pair->inner.ifindex, ret;
	struct ifinfomsg info = { .ifi_index = ifindex, .ifi_flags = IFF_UP, .ifi_change = IFF_UP };
	struct np_netlink nl;

	ret = open_netlink(&nl, NULL, err);
	if (ret)
		return ret;
	np_netlink_request(&nl, RTM_SETLINK, 0, &info, sizeof(info));
	ret = np_netlink_run(&nl, 0, NULL, NULL);
	for (u32 i = 0; i < count && !ret; i++)
		ret = add_address(&nl, ifindex, &subnets[i]) ?:
			      add_default_route(&nl, ifindex, subnets[i].address.any.sa_family);
	np_netlink_close(&nl);
	if (ret)
		return np_fail(err, ret, "cannot give %s its addresses and routes: %s",
			       pair->inner.name, np_netlink_reason(&nl, ret));
	return 0;
}
