// SPDX-License-Identifier: MIT
#include "cli/stat/snapshot.h"

const char *const source_names[NR_SOURCES] = {
	[SOURCE_PROCESSES] = "processes", [SOURCE_GUARDS] = "guards", [SOURCE_TRACERS] = "tracers",
	[SOURCE_SOCKETS] = "sockets",	  [SOURCE_QUEUES] = "queues",
};

void snapshot_free(struct snapshot *snapshot)
{
	free(snapshot->flows);
	free(snapshot->queues);
	free(snapshot->contexts);
	*snapshot = (struct snapshot){};
}

struct flow *snapshot_add_flow(struct snapshot *snapshot, enum source source, u64 cookie)
{
	struct flow *flow = np_grow(snapshot->flows, &snapshot->flows_capacity,
				    snapshot->nr_flows + 1, sizeof(*flow));

	if (!flow) {
		snapshot->out_of_memory = true;
		return NULL;
	}
	snapshot->flows = flow;
	flow += snapshot->nr_flows++;
	*flow = (struct flow){
		.cookie = cookie,
		.sources = 1U << source,
		.place.queue = NP_QUEUE_UNKNOWN,
		.rate = UNKNOWN,
	};
	for (size_t i = 0; i < NR_FLOW_FIGURES; i++)
		flow->figures[i] = UNKNOWN;
	return flow;
}

void snapshot_add_context(struct snapshot *snapshot, const struct context *context)
{
	struct context *contexts = np_grow(snapshot->contexts, &snapshot->contexts_capacity,
					   snapshot->nr_contexts + 1, sizeof(*contexts));

	if (!contexts) {
		snapshot->out_of_memory = true;
		return;
	}
	snapshot->contexts = contexts;
	contexts[snapshot->nr_contexts++] = *context;
}

struct queue *snapshot_queue(struct snapshot *snapshot, const struct place *place)
{
	struct queue *queue;

	for (size_t i = 0; i < snapshot->nr_queues; i++) {
		queue = &snapshot->queues[i];
		if (queue->place.netns == place->netns && queue->place.ifindex == place->ifindex &&
		    queue->place.queue == place->queue)
			return queue;
	}
	queue = np_grow(snapshot->queues, &snapshot->queues_capacity, snapshot->nr_queues + 1,
			sizeof(*queue));
	if (!queue) {
		snapshot->out_of_memory = true;
		return NULL;
	}
	snapshot->queues = queue;
	queue += snapshot->nr_queues++;
	*queue = (struct queue){ .place = *place };
	for (size_t i = 0; i < NR_QUEUE_FIGURES; i++)
		queue->figures[i] = UNKNOWN;
	return queue;
}

static int compare_flows(const void *first, const void *second)
{
	const struct flow *a = first, *b = second;

	if (a->cookie != b->cookie)
		return a->cookie < b->cookie ? -1 : 1;
	return (a->pid > b->pid) - (a->pid < b->pid);
}

void snapshot_sort(struct snapshot *snapshot)
{
	if (snapshot->nr_flows)
		qsort(snapshot->flows, snapshot->nr_flows, sizeof(struct flow), compare_flows);
}

const struct flow *snapshot_find(const struct snapshot *snapshot, size_t count, u64 cookie)
{
	size_t low = 0, high = count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (snapshot->flows[middle].cookie < cookie)
			low = middle + 1;
		else
			high = middle;
	}
	return low < count && snapshot->flows[low].cookie == cookie ? &snapshot->flows[low] : NULL;
}

static u64 rate_of(const struct flow *now, const struct flow *then, u64 elapsed)
{
	/* The first that is known. Only the library counts what is sent, and what rdma moves. */
	static const enum flow_figure meters[] = { LIBRARY_BYTES, KERNEL_RECEIVED,
						   KERNEL_TCP_BYTES };

	for (size_t i = 0; i < ARRAY_SIZE(meters); i++) {
		u64 from = then->figures[meters[i]], to = now->figures[meters[i]];

		if (to != UNKNOWN && from <= to)
			return (unsigned __int128)(to - from) * NSEC_PER_SEC / elapsed;
	}
	return UNKNOWN;
}

void snapshot_set_rates(struct snapshot *snapshot, const struct snapshot *before)
{
	u64 elapsed = max_u64(snapshot->taken_at - before->taken_at, 1);

	for (size_t i = 0; i < snapshot->nr_flows; i++) {
		struct flow *flow = &snapshot->flows[i];
		const struct flow *then = snapshot_find(before, before->nr_flows, flow->cookie);

		for (; then && then < before->flows + before->nr_flows; then++) {
			if (then->cookie != flow->cookie)
				break;
			if (then->pid == flow->pid)
				flow->rate = rate_of(flow, then, elapsed);
		}
	}
}

static void format_end(const __be32 ip[4], __be16 port, char text[NP_ADDRESS_TEXT])
{
	bool mapped = !ip[0] && !ip[1] && ip[2] == htonl(0xffff);
	union np_address address;

	np_address_init(&address, mapped ? AF_INET : AF_INET6, mapped ? ip + 3 : ip, ntohs(port));
	np_address_format(&address, text);
}

void format_ends(const struct np_flow *ends, char local[NP_ADDRESS_TEXT],
		 char remote[NP_ADDRESS_TEXT])
{
	/* A socket that was reset has no ports, and nor has a packet that is not TCP. */
	if (ends->local_port)
		format_end(ends->local, ends->local_port, local);
	if (ends->remote_port)
		format_end(ends->remote, ends->remote_port, remote);
}
