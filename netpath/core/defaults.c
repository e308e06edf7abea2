// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "base/cpus.h"
#include "core/defaults.h"
#include "nic/ethtool.h"

/* About what one core moves through host memory. */
#define LANE_MEGABITS 25000
#define LINK_LANES    8

static u32 fastest_link(void)
{
	struct if_nameindex *all = if_nameindex();
	u32 megabits = 0;

	for (const struct if_nameindex *at = all; at && at->if_index; at++)
		megabits = max_u64(megabits, np_link_megabits(at->if_name));
	if (all)
		if_freenameindex(all);
	return megabits;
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
		machine->megabits[machine->nr_links++] = np_link_megabits(name);
		interfaces = interfaces[length] ? interfaces + length + 1 : NULL;
	}
}

/* Lanes take the links in turn, so each link gets as many as the fastest needs. */
static u32 default_lanes(u32 queues, const struct np_machine *machine)
{
	u64 each = 0;

	for (u32 i = 0; i < machine->nr_links; i++)
		each = max_u64(each, DIV_ROUND_UP((u64)machine->megabits[i], LANE_MEGABITS));
	each = min_u64(min_u64(each, LINK_LANES), machine->nr_cpus / machine->nr_links);
	return min_u64(max_u64(each, queues ?: 1) * machine->nr_links, NETPATH_MAX_LANES);
}

void np_defaults_fill(struct netpath_ctx_opts *opts, const struct np_machine *machine)
{
	opts->lanes = opts->lanes ?: default_lanes(opts->queues, machine);
	opts->workers = opts->workers ?: min_u64(opts->lanes, machine->nr_cpus);
}
