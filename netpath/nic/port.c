// SPDX-License-Identifier: MIT
#include "nic/port.h"

/* Down through VLANs, to a bond or a port. */
static int skip_vlans(struct np_link *link, struct netpath_error *err)
{
	int ret = 0;

	while (!ret && link->kind == NP_LINK_VLAN) {
		if (!link->lower)
			return np_fail(
				err, -EOPNOTSUPP,
				"%s is a VLAN whose port is in another network namespace, where its queues cannot be bound; run in that namespace, or use the tcp path",
				link->name);
		ret = np_link_by_index(link, link->lower, err);
	}
	if (!ret && link->kind == NP_LINK_SPREADING_BOND)
		return np_fail(
			err, -EOPNOTSUPP,
			"%s is a bond that is not in active-backup mode, so a connection can arrive on any of its ports; use that mode, give the ports addresses of their own, or use the tcp path",
			link->name);
	return ret;
}

static int has_no_port(const struct np_link *bond, struct netpath_error *err)
{
	return np_fail(err, -ENETDOWN, "the bond %s has no active port; bring one up", bond->name);
}

int np_link_port(const struct np_link *link, struct np_link *port, struct netpath_error *err)
{
	int ret = 0;

	*port = *link;
	while (!ret && port->kind != NP_LINK_PORT) {
		ret = skip_vlans(port, err);
		if (!ret && port->kind == NP_LINK_BACKUP_BOND)
			ret = port->lower ? np_link_by_index(port, port->lower, err) :
					    has_no_port(port, err);
	}
	return ret;
}

int np_link_ports(const struct np_link *link, struct np_link ports[NP_MAX_PORTS],
		  struct netpath_error *err)
{
	struct np_link bond = *link, *all;
	int ret, count, nr_links;

	ret = skip_vlans(&bond, err);
	if (ret)
		return ret;
	count = !np_link_port(&bond, ports, NULL);
	if (bond.kind == NP_LINK_PORT)
		return count;
	nr_links = np_links_list(&all);
	for (int i = 0; i < nr_links && count < NP_MAX_PORTS; i++)
		if (all[i].master == bond.ifindex && all[i].ifindex != bond.lower)
			count += !np_link_port(&all[i], &ports[count], NULL);
	free(all);
	return count ?: has_no_port(&bond, err);
}

bool np_link_lies_on(const struct np_link *link, int ifindex)
{
	struct np_link at = *link, port;

	while (at.ifindex != ifindex && at.kind == NP_LINK_VLAN)
		if (!at.lower || np_link_by_index(&at, at.lower, NULL))
			return false;
	return at.ifindex == ifindex ||
	       (at.kind == NP_LINK_BACKUP_BOND && !np_link_by_index(&port, ifindex, NULL) &&
		port.master == at.ifindex);
}

static int add_subnets(int ifindex, struct np_subnet *subnets, int count)
{
	struct np_subnet more[NP_MAX_ADDRESSES];
	int nr_more = np_link_subnets(ifindex, more);

	for (int i = 0; i < nr_more && count < NP_MAX_ADDRESSES; i++)
		if (!np_address_is_link_local(&more[i].address))
			subnets[count++] = more[i];
	return count;
}

int np_link_subnets_above(int ifindex, struct np_subnet *subnets)
{
	int count = add_subnets(ifindex, subnets, 0), nr_links;
	struct np_link *all;

	nr_links = np_links_list(&all);
	for (int i = 0; i < nr_links; i++)
		if (all[i].ifindex != ifindex && all[i].kind != NP_LINK_PORT &&
		    np_link_lies_on(&all[i], ifindex))
			count = add_subnets(all[i].ifindex, subnets, count);
	free(all);
	return count ?: np_link_subnets(ifindex, subnets);
}
