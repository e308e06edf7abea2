// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <sys/stat.h>

#include "base/fork.h"
#include "base/kernel_abi.h"
#include "nic/link.h"
#include "nic/netlink.h"

#include <linux/if_bonding.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>

static void read_stacking(struct np_link *link, const struct np_attrs *attrs)
{
	struct np_attrs info, data;
	const char *kind;

	np_attrs_nested(attrs->at[IFLA_LINKINFO], &info);
	kind = info.at[IFLA_INFO_KIND] ? mnl_attr_get_str(info.at[IFLA_INFO_KIND]) : "";
	if (!strcmp(kind, "vlan")) {
		link->kind = NP_LINK_VLAN;
		link->lower = attrs->at[IFLA_LINK_NETNSID] ? 0 :
							     (int)np_attr_uint(attrs, IFLA_LINK);
	} else if (!strcmp(kind, "bond")) {
		np_attrs_nested(info.at[IFLA_INFO_DATA], &data);
		link->kind = np_attr_uint(&data, IFLA_BOND_MODE) == BOND_MODE_ACTIVEBACKUP ?
				     NP_LINK_BACKUP_BOND :
				     NP_LINK_SPREADING_BOND;
		link->lower = (int)np_attr_uint(&data, IFLA_BOND_ACTIVE_SLAVE);
	}
}

static void on_link(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct ifinfomsg *info = header;
	struct np_link *link = data;
	struct np_attrs xdp;

	np_attrs_nested(attrs->at[IFLA_XDP], &xdp);
	*link = (struct np_link){
		.ifindex = info->ifi_index,
		.master = (int)np_attr_uint(attrs, IFLA_MASTER),
		.mtu = np_attr_uint(attrs, IFLA_MTU),
		.up = info->ifi_flags & IFF_UP,
		.running = info->ifi_flags & IFF_RUNNING,
		.loopback = info->ifi_flags & IFF_LOOPBACK,
		.noarp = info->ifi_flags & IFF_NOARP,
		.has_xdp = np_attr_uint(&xdp, IFLA_XDP_ATTACHED) != XDP_ATTACHED_NONE,
		.netns_immutable = np_attr_uint(attrs, NP_IFLA_NETNS_IMMUTABLE),
	};
	read_stacking(link, attrs);
	if (attrs->at[IFLA_IFNAME])
		snprintf(link->name, sizeof(link->name), "%s",
			 mnl_attr_get_str(attrs->at[IFLA_IFNAME]));
}

int np_link_by_index(struct np_link *link, int ifindex, struct netpath_error *err)
{
	struct ifinfomsg info = { .ifi_index = ifindex };
	int ret;

	ret = np_rtnl_query(RTM_GETLINK, 0, &info, sizeof(info), on_link, link);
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

struct link_list {
	struct np_link *links;
	size_t count;
	size_t capacity;
	int result;
};

static void on_any_link(const void *header, const struct np_attrs *attrs, void *data)
{
	struct link_list *list = data;
	struct np_link *links =
		np_grow(list->links, &list->capacity, list->count + 1, sizeof(*links));

	if (!links) {
		list->result = -ENOMEM;
		return;
	}
	list->links = links;
	on_link(header, attrs, &links[list->count++]);
}

int np_links_list(struct np_link **links)
{
	struct link_list list = {};
	struct ifinfomsg info = {};
	int ret;

	ret = np_rtnl_query(RTM_GETLINK, NLM_F_DUMP, &info, sizeof(info), on_any_link, &list);
	*links = list.links;
	return ret ?: list.result ?: (int)list.count;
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

	np_rtnl_query(RTM_GETQDISC, NLM_F_DUMP, &info, sizeof(info), on_qdisc, &search);
	return search.found;
}

/* Finds the subnets of @ifindex; or else who has @wanted, or who else is on @shared. */
struct address_search {
	const union np_address *wanted;
	const struct np_subnet *shared;
	int *sharers;
	int ifindex;
	bool link_local;
	struct np_subnet *subnets;
	int count;
};

static void on_address(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct nlattr *ip = attrs->at[IFA_LOCAL] ?: attrs->at[IFA_ADDRESS];
	struct address_search *search = data;
	const struct ifaddrmsg *info = header;
	struct np_subnet subnet = { .prefix_length = info->ifa_prefixlen,
				    .ifindex = (int)info->ifa_index };

	if (!ip || (info->ifa_family != AF_INET && info->ifa_family != AF_INET6))
		return;
	np_address_init(&subnet.address, info->ifa_family, mnl_attr_get_payload(ip), 0);
	np_address_set_scope(&subnet.address, (int)info->ifa_index);
	if (search->wanted) {
		if (np_address_same_ip(search->wanted, &subnet.address))
			search->ifindex = (int)info->ifa_index;
	} else if (search->shared) {
		if ((int)info->ifa_index != search->ifindex && search->count < NP_MAX_SHARERS &&
		    np_subnet_contains(search->shared, &subnet.address) &&
		    np_subnet_contains(&subnet, &search->shared->address))
			search->sharers[search->count++] = (int)info->ifa_index;
	} else if ((int)info->ifa_index == search->ifindex &&
		   (info->ifa_scope == RT_SCOPE_LINK) == search->link_local &&
		   search->count < NP_MAX_ADDRESSES) {
		search->subnets[search->count++] = subnet;
	}
}

static int search_addresses(struct address_search *search)
{
	struct ifaddrmsg info = {};

	return np_rtnl_query(RTM_GETADDR, NLM_F_DUMP, &info, sizeof(info), on_address, search);
}

int np_link_subnets(int ifindex, struct np_subnet *subnets)
{
	struct address_search search = { .ifindex = ifindex, .subnets = subnets };
	int ret = search_addresses(&search);

	if (ret || search.count)
		return ret ?: search.count;
	search.link_local = true;
	return search_addresses(&search) ?: search.count;
}

int np_link_with_address(const union np_address *address)
{
	struct address_search search = { .wanted = address, .ifindex = -ENODEV };

	return search_addresses(&search) ?: search.ifindex;
}

int np_subnet_sharers(const struct np_subnet *subnet, int ifindex, int sharers[NP_MAX_SHARERS])
{
	struct address_search search = { .shared = subnet, .ifindex = ifindex, .sharers = sharers };

	return search_addresses(&search) ?: search.count;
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

u64 np_netns_inode(void)
{
	struct stat status;

	return stat("/proc/thread-self/ns/net", &status) ? 0 : status.st_ino;
}
