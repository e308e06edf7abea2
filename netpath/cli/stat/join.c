// SPDX-License-Identifier: MIT
/*
 * Making one flow of all that is known of a socket. Several processes can have
 * it open, several tracers can follow it, and any shared_stats can claim it.
 */
#include "cli/stat/sources.h"

/* The guard knows the real NIC behind a leased queue. A socket knows only its last packet. */
static bool knows_place_better(const struct flow *part, const struct flow *flow)
{
	if (flow_has(flow, SOURCE_GUARDS))
		return false;
	return flow_has(part, SOURCE_GUARDS) || flow_has(part, SOURCE_PROCESSES);
}

static void absorb_library(struct flow *flow, const struct flow *part)
{
	memcpy(flow->peer, part->peer, sizeof(flow->peer));
	flow->sends = part->sends;
	flow->path = part->path;
}

static void absorb_place(struct flow *flow, const struct place *place)
{
	struct place before = flow->place;

	flow->place = *place;
	if (!place->interface[0] && place->netns == before.netns &&
	    place->ifindex == before.ifindex)
		memcpy(flow->place.interface, before.interface, sizeof(before.interface));
}

/*
 * Tracers count the same tokens, so the one that saw most is the best. The others
 * started later, or have been closed and left a map that is not yet freed.
 */
static bool traced_more(const struct flow *part, const struct flow *flow)
{
	return flow_has(part, SOURCE_TRACERS) &&
	       part->figures[KERNEL_HANDED] + part->figures[KERNEL_RETURNED] >
		       flow->figures[KERNEL_HANDED] + flow->figures[KERNEL_RETURNED];
}

/* @part has one source. */
static void absorb(struct flow *flow, const struct flow *part)
{
	if (flow->sources & part->sources && !traced_more(part, flow))
		return;
	if (flow_has(part, SOURCE_PROCESSES))
		absorb_library(flow, part);
	if (flow_has(part, SOURCE_TRACERS)) {
		memcpy(flow->held_for, part->held_for, sizeof(flow->held_for));
		flow->held_us = part->held_us;
	}
	if (flow_has(part, SOURCE_GUARDS))
		memcpy(flow->strays, part->strays, sizeof(flow->strays));
	if (knows_place_better(part, flow))
		absorb_place(flow, &part->place);
	if (!flow->local[0])
		memcpy(flow->local, part->local, sizeof(flow->local));
	if (!flow->remote[0])
		memcpy(flow->remote, part->remote, sizeof(flow->remote));
	for (size_t i = 0; i < NR_FLOW_FIGURES; i++)
		if (part->figures[i] != UNKNOWN)
			flow->figures[i] = part->figures[i];
	flow->sources |= part->sources;
}

/* That the kernel finds the socket in a process counts for more than shared statistics's word. */
static int claim_of(const struct flow *flow)
{
	return 2 * flow_has(flow, SOURCE_SOCKETS) + flow_has(flow, SOURCE_PROCESSES);
}

/* @parts have one cookie, and are sorted by pid. Those that are used up lose their sources. */
static void join_socket(struct flow *parts, size_t count)
{
	struct flow *owner = parts, *process = parts, *end = parts + count;

	for (struct flow *part = parts + 1; part < end; part++) {
		if (part->pid && part->pid == process->pid) {
			absorb(process, part);
			part->sources = 0;
		} else {
			process = part;
		}
		if (claim_of(process) > claim_of(owner))
			owner = process;
	}
	for (struct flow *part = parts; part < end; part++) {
		if (part == owner || flow_has(part, SOURCE_PROCESSES))
			continue;
		if (!part->pid)
			absorb(owner, part);
		part->sources = 0;
	}
	/* Only a devmem receiver has tokens or a guard. */
	if (!flow_has(owner, SOURCE_PROCESSES))
		owner->path = netpath_path_name(NETPATH_PATH_DEVMEM);
}

void join_flows(struct snapshot *snapshot)
{
	struct flow *flows = snapshot->flows;
	size_t kept = 0;

	snapshot_sort(snapshot);
	for (size_t first = 0, end = 0; first < snapshot->nr_flows; first = end) {
		while (end < snapshot->nr_flows && flows[end].cookie == flows[first].cookie)
			end++;
		join_socket(flows + first, end - first);
	}
	for (size_t i = 0; i < snapshot->nr_flows; i++)
		if (flows[i].sources)
			flows[kept++] = flows[i];
	snapshot->nr_flows = kept;
}
