// SPDX-License-Identifier: MIT
/* Reading the maps of every credit guard, whoever has loaded it. */
#include <unistd.h>

#include "cli/stat/objects.h"
#include "cli/stat/sources.h"

#define MAX_MAPS 16

struct guard {
	int lanes, grants, queues;
	struct place nic;
};

static void add_queues(struct snapshot *snapshot, struct guard *guard)
{
	struct np_guard_queue values[NP_GUARD_QUEUES];
	u32 numbers[NP_GUARD_QUEUES], count = NP_GUARD_QUEUES, batch;
	int ret = bpf_map_lookup_batch(guard->queues, NULL, &batch, numbers, values, &count, NULL);

	for (u32 i = 0; (!ret || ret == -ENOENT) && i < count; i++) {
		struct queue *queue;

		guard->nic = (struct place){ values[i].netns, values[i].ifindex, numbers[i] };
		queue = snapshot_queue(snapshot, &guard->nic);
		if (!queue)
			return;
		queue->figures[QUEUE_STRANGER_PACKETS] = values[i].stranger_packets;
		queue->figures[QUEUE_STRANGER_BYTES] = values[i].stranger_bytes;
		format_ends(&values[i].last_stranger, queue->stranger_local,
			    queue->stranger_remote);
	}
}

static void add_lane(struct snapshot *snapshot, const struct guard *guard,
		     const struct np_flow *ends, const struct np_guard_lane *lane)
{
	struct flow *flow = snapshot_add_flow(snapshot, SOURCE_GUARDS, lane->cookie);
	struct np_guard_grant grant;

	if (!flow)
		return;
	format_ends(ends, flow->local, flow->remote);
	flow->place = guard->nic;
	flow->place.queue = lane->queue;
	/* Read after the lane, so that it covers what was received. */
	if (!bpf_map_lookup_elem(guard->grants, &lane->slot, &grant))
		flow->figures[KERNEL_GRANTED] = grant.granted;
	flow->figures[KERNEL_RECEIVED] = lane->received;
	flow->figures[KERNEL_QUEUE_BYTES] = lane->queue_bytes;
	flow->figures[KERNEL_EXCESS_BYTES] = lane->dropped_bytes;
	flow->figures[KERNEL_EXCESS_PACKETS] = lane->dropped_packets;
	flow->figures[KERNEL_STRAY_BYTES] = 0;
	for (size_t i = 0; i < NP_GUARD_STRAYS; i++) {
		flow->strays[i] = lane->strays[i];
		flow->figures[KERNEL_STRAY_BYTES] += lane->strays[i].bytes;
	}
}

/* One batch, since a walk by keys starts over whenever its lane goes. */
static void add_lanes(struct snapshot *snapshot, const struct guard *guard)
{
	struct np_guard_lane *lanes = calloc(NP_GUARD_LANES, sizeof(*lanes));
	struct np_flow *ends = calloc(NP_GUARD_LANES, sizeof(*ends));
	u32 count = NP_GUARD_LANES, batch;
	int ret = -ENOMEM;

	if (lanes && ends)
		ret = bpf_map_lookup_batch(guard->lanes, NULL, &batch, ends, lanes, &count, NULL);
	for (u32 i = 0; (!ret || ret == -ENOENT) && i < count; i++)
		add_lane(snapshot, guard, &ends[i], &lanes[i]);
	snapshot->out_of_memory |= ret == -ENOMEM;
	free(lanes);
	free(ends);
}

static int open_map(const u32 *ids, const char *name, size_t value_size)
{
	int fd = -ENOENT;

	for (u32 i = 0; i < MAX_MAPS && ids[i] && fd == -ENOENT; i++)
		fd = objects_open_map(ids[i], name, value_size);
	return fd;
}

/* Returns false for a guard whose maps are not as we know them. */
static bool read_program(struct snapshot *snapshot, int program)
{
	u32 ids[MAX_MAPS] = {};
	struct bpf_prog_info info = { .nr_map_ids = MAX_MAPS, .map_ids = (uintptr_t)ids };
	struct guard guard = {};
	u32 size = sizeof(info);
	bool known;

	if (bpf_obj_get_info_by_fd(program, &info, &size) || strcmp(info.name, "np_guard") != 0)
		return true;
	guard.lanes = open_map(ids, "np_lanes", sizeof(struct np_guard_lane));
	guard.grants = open_map(ids, "np_grants", sizeof(struct np_guard_grant));
	guard.queues = open_map(ids, "np_queues", sizeof(struct np_guard_queue));
	known = guard.lanes >= 0 && guard.grants >= 0 && guard.queues >= 0;
	if (known) {
		add_queues(snapshot, &guard);
		add_lanes(snapshot, &guard);
	}
	if (guard.lanes >= 0)
		close(guard.lanes);
	if (guard.grants >= 0)
		close(guard.grants);
	if (guard.queues >= 0)
		close(guard.queues);
	return known;
}

int read_guards(struct snapshot *snapshot, struct netpath_error *err)
{
	int ret = objects_check_access(err);

	if (ret)
		return ret;
	for (u32 id = 0; !bpf_prog_get_next_id(id, &id);) {
		int program = bpf_prog_get_fd_by_id(id);

		if (program < 0)
			continue;
		if (!read_program(snapshot, program))
			ret = objects_other_release("a credit guard", err);
		close(program);
	}
	return ret;
}
