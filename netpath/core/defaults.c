// SPDX-License-Identifier: MIT
#include <ifaddrs.h>
#include <stdio.h>

#include "base/cpus.h"
#include "core/defaults.h"
#include "nic/ethtool.h"

/* About what one core moves through host memory. */
#define LANE_MEGABITS 25000
#define LINK_LANES    8

/* Loopback and the NICs of clouds do not say, and there it is one flow that has a limit. */
#define UNKNOWN_MEGABITS 100000

static u32 speed_of(const char *name)
{
	return np_link_megabits((int)if_nametoindex(name)) ?: UNKNOWN_MEGABITS;
}

static u32 fastest_link(void)
{
	struct ifaddrs *all = NULL;
	u32 megabits = 0;

	getifaddrs(&all);
	for (const struct ifaddrs *at = all; at; at = at->ifa_next)
		if (at->ifa_addr && at->ifa_addr->sa_family == AF_PACKET &&
		    (at->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING)
			megabits = max_u64(megabits, speed_of(at->ifa_name));
	freeifaddrs(all);
	return megabits ?: UNKNOWN_MEGABITS;
}

void np_machine_probe(struct np_machine *machine, const char *interfaces)
{
	*machine = (struct np_machine){ .nr_cpus = np_usable_cpus("") };
	if (!interfaces)
		machine->megabits[machine->nr_links++] = fastest_link();
	while (interfaces && machine->nr_links < NETPATH_MAX_INTERFACES) {
		int length = (int)strcspn(interfaces, ",");
		char name[IF_NAMESIZE];

		snprintf(name, sizeof(name), "%.*s", length, interfaces);
		machine->megabits[machine->nr_links++] = speed_of(name);
		interfaces = interfaces[length] ? interfaces + length + 1 : NULL;
	}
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
