// SPDX-License-Identifier: MIT
#include <ifaddrs.h>

#include "base/cpus.h"
#include "base/fork.h"
#include "core/defaults.h"
#include "nic/ethtool.h"

/* About what one core moves through host memory. */
#define LANE_MEGABITS 25000
#define LINK_LANES    8

/* Loopback and the NICs of clouds do not say, and there it is one flow that has a limit. */
#define UNKNOWN_MEGABITS 100000

static u32 speed_of(int ifindex)
{
	return np_link_megabits(ifindex) ?: UNKNOWN_MEGABITS;
}

static u32 fastest_link(void)
{
	struct ifaddrs *all = NULL;
	u32 megabits = 0;

	np_without_fork(getifaddrs(&all));
	for (const struct ifaddrs *at = all; at; at = at->ifa_next)
		if (at->ifa_addr && at->ifa_addr->sa_family == AF_PACKET &&
		    (at->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING)
			megabits = max_u64(megabits, speed_of((int)np_without_fork(
							     if_nametoindex(at->ifa_name))));
	freeifaddrs(all);
	return megabits ?: UNKNOWN_MEGABITS;
}

void np_machine_probe(struct np_machine *machine, const struct netpath_ctx_opts *opts,
		      const struct np_transport *transport)
{
	*machine = (struct np_machine){};
	if (opts->lanes && opts->workers)
		return;
	machine->nr_cpus = np_usable_cpus("");
	if (opts->lanes)
		return;
	for (u32 i = 0; i < transport->nr_interfaces; i++)
		machine->megabits[i] = speed_of(transport->interfaces[i].link.ifindex);
	if (!transport->nr_interfaces)
		machine->megabits[0] = fastest_link();
	machine->nr_links = transport->nr_interfaces ?: 1;
}

/* Lanes take the links in turn, so each link gets as many as the fastest needs. */
static u32 default_lanes(u32 queues, const struct np_machine *machine)
{
	u64 each = 0;

	for (u32 i = 0; i < machine->nr_links; i++)
		each = max_u64(each, DIV_ROUND_UP((u64)machine->megabits[i], LANE_MEGABITS));
	each = min_u64(min_u64(each, LINK_LANES), machine->nr_cpus / (machine->nr_links ?: 1));
	return min_u64(max_u64(each, queues ?: 1) * machine->nr_links, NETPATH_MAX_LANES);
}

void np_defaults_fill(struct netpath_ctx_opts *opts, const struct np_machine *machine)
{
	opts->lanes = opts->lanes ?: default_lanes(opts->queues, machine);
	opts->workers = opts->workers ?: min_u64(opts->lanes, machine->nr_cpus);
}
