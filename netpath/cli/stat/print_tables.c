// SPDX-License-Identifier: MIT
/* The flows, the kernel's account of those that receive with devmem, their queues, and failovers. */
#include "cli/stat/grid.h"
#include "cli/stat/print.h"

enum {
	FLOWS,
	KERNEL,
	QUEUES,
	FAILOVERS,
	NR_GRIDS
};

static void add_name(struct grid *grid, const char *name)
{
	char text[ESCAPED_TEXT];

	grid_add(grid, "%s", escape_name(name ?: "", text));
}

static void add_count(struct grid *grid, u64 count)
{
	grid_add(grid, count == UNKNOWN ? "-" : "%llu", count);
}

/* One word, like every cell, so that awk can split a row. */
static void add_size(struct grid *grid, u64 bytes, const char *suffix)
{
	const char *unit = "KMGTPE";
	double scaled = (double)bytes / KiB;

	for (; scaled >= KiB; unit++)
		scaled /= KiB;
	if (bytes == UNKNOWN)
		grid_add(grid, "-");
	else if (bytes < KiB)
		grid_add(grid, "%llu%s", bytes, suffix);
	else
		grid_add(grid, "%.1f%c%s", scaled, *unit, suffix);
}

static void add_place(struct grid *grid, const struct place *place)
{
	char text[ESCAPED_TEXT];

	escape_name(place->interface, text);
	if (!*text && place->ifindex)
		snprintf(text, sizeof(text), "if%u", place->ifindex);
	grid_add(grid, place->queue == NP_QUEUE_UNKNOWN ? "%s" : "%s:%u", text, place->queue);
}

static void add_flow(struct grid *grid, const struct flow *flow)
{
	const u64 *figures = flow->figures;

	add_count(grid, flow->cookie);
	add_count(grid, flow->pid ?: UNKNOWN);
	add_name(grid, flow->process);
	add_name(grid, flow->peer[0] ? flow->peer : flow->remote);
	add_name(grid, flow->sends ? "tx" : "rx");
	add_name(grid, flow->path);
	add_place(grid, &flow->place);
	add_size(grid, flow->rate, "/s");
	add_size(grid, figures[flow_has(flow, SOURCE_PROCESSES) ? LIBRARY_BYTES : KERNEL_TCP_BYTES],
		 "");
	add_size(grid, figures[LIBRARY_CREDIT], "");
	add_count(grid, figures[figures[KERNEL_HELD] != UNKNOWN ? KERNEL_HELD : LIBRARY_HELD]);
	add_count(grid, figures[LIBRARY_STALLS]);
	add_size(grid, figures[LIBRARY_BOUNCED_BYTES], "");
	add_count(grid, figures[KERNEL_POOL_DROPS]);
}

/* The bound of the bucket that @percent of the timed tokens lie in or below. */
static void add_hold_time(struct grid *grid, const struct flow *flow, u64 percent)
{
	u64 total = 0, below = 0;
	const char *relation;
	double seconds;
	u32 bucket;

	for (bucket = 0; bucket < NP_HOLD_BUCKETS; bucket++)
		total += flow->held_for[bucket];
	for (bucket = 0; bucket < NP_HOLD_BUCKETS - 1; bucket++) {
		below += flow->held_for[bucket];
		if (below * 100 >= total * percent)
			break;
	}
	relation = bucket < NP_HOLD_BUCKETS - 1 ? "<" : ">";
	seconds = hold_bucket_seconds(min_u64(bucket, NP_HOLD_BUCKETS - 2));
	if (!total)
		grid_add(grid, "-");
	else if (seconds < 1e-3)
		grid_add(grid, "%s%.0fus", relation, seconds * 1e6);
	else if (seconds < 1)
		grid_add(grid, "%s%.3gms", relation, seconds * 1e3);
	else
		grid_add(grid, "%s%.3gs", relation, seconds);
}

static void add_kernel_account(struct grid *grid, const struct flow *flow)
{
	const u64 *figures = flow->figures;

	add_count(grid, flow->cookie);
	add_size(grid, figures[KERNEL_GRANTED], "");
	add_size(grid, figures[KERNEL_RECEIVED], "");
	add_size(grid, figures[KERNEL_STRAY_BYTES], "");
	add_size(grid, figures[KERNEL_EXCESS_BYTES], "");
	add_count(grid, figures[KERNEL_HANDED]);
	add_count(grid, figures[KERNEL_RETURNED]);
	add_hold_time(grid, flow, 50);
	add_hold_time(grid, flow, 99);
	add_hold_time(grid, flow, 100);
}

static void add_queue(struct grid *grid, const struct queue *queue)
{
	add_place(grid, &queue->place);
	add_count(grid, queue->place.netns ?: UNKNOWN);
	add_count(grid, queue->figures[QUEUE_POOL_DROPS]);
	add_count(grid, queue->figures[QUEUE_STRANGER_PACKETS]);
	add_size(grid, queue->figures[QUEUE_STRANGER_BYTES], "");
	add_name(grid, queue->stranger_remote);
}

static void add_failovers(struct grid *grid, const struct context *context)
{
	const u64 *figures = context->figures;

	if (!figures[CONTEXT_FAILOVERS] && !figures[CONTEXT_RESUMPTIONS] &&
	    !figures[CONTEXT_LANES_DOWN])
		return;
	add_count(grid, context->pid);
	add_name(grid, context->process);
	add_count(grid, figures[CONTEXT_LANES_DOWN]);
	add_count(grid, figures[CONTEXT_FAILOVERS]);
	add_size(grid, figures[CONTEXT_RESENT_BYTES], "");
	add_count(grid, figures[CONTEXT_RESUMPTIONS]);
}

/* Among idle flows a leak comes first. Adding one makes UNKNOWN the least. */
static int compare_flows(const void *first, const void *second, void *flows)
{
	size_t i = *(const size_t *)first, j = *(const size_t *)second;
	const struct flow *a = (struct flow *)flows + i, *b = (struct flow *)flows + j;
	u64 rate_a = a->rate == UNKNOWN ? 0 : a->rate, rate_b = b->rate == UNKNOWN ? 0 : b->rate;

	if (rate_a != rate_b)
		return rate_a > rate_b ? -1 : 1;
	if (a->figures[KERNEL_HELD] != b->figures[KERNEL_HELD])
		return a->figures[KERNEL_HELD] + 1 > b->figures[KERNEL_HELD] + 1 ? -1 : 1;
	return (i > j) - (i < j);
}

static int fill(struct grid grids[NR_GRIDS], const struct snapshot *snapshot)
{
	size_t *order = calloc(snapshot->nr_flows + 1, sizeof(*order));

	if (!order)
		return -ENOMEM;
	for (size_t i = 0; i < snapshot->nr_flows; i++)
		order[i] = i;
	qsort_r(order, snapshot->nr_flows, sizeof(*order), compare_flows, snapshot->flows);
	for (size_t i = 0; i < snapshot->nr_flows; i++) {
		const struct flow *flow = &snapshot->flows[order[i]];

		add_flow(&grids[FLOWS], flow);
		if (flow_has(flow, SOURCE_GUARDS) || flow_has(flow, SOURCE_TRACERS))
			add_kernel_account(&grids[KERNEL], flow);
	}
	free(order);
	for (size_t i = 0; i < snapshot->nr_queues; i++)
		add_queue(&grids[QUEUES], &snapshot->queues[i]);
	for (size_t i = 0; i < snapshot->nr_contexts; i++)
		add_failovers(&grids[FAILOVERS], &snapshot->contexts[i]);
	for (size_t i = 0; i < NR_GRIDS; i++)
		if (grids[i].out_of_memory)
			return -ENOMEM;
	return 0;
}

static size_t lines_needed(const struct grid grids[NR_GRIDS], size_t max_lines)
{
	size_t lines = 1;

	for (size_t i = 0; i < NR_GRIDS; i++)
		if (grid_rows(&grids[i]))
			lines += (i == FLOWS ? 0 : 2) + min_u64(grid_rows(&grids[i]), max_lines);
	return lines;
}

/* The most lines that each grid can have under its titles. */
static size_t fit(const struct grid grids[NR_GRIDS], const struct snapshot *snapshot, size_t height)
{
	size_t max_lines = height, notes = 1;

	if (!height)
		return SIZE_MAX;
	for (enum source source = 0; source < NR_SOURCES; source++)
		notes += !!snapshot->missing[source].code;
	while (max_lines > 2 && lines_needed(grids, max_lines) + notes > height)
		max_lines--;
	return max_lines;
}

static void print_missing(FILE *to, const struct netpath_error *missing)
{
	static const char *const losses[NR_SOURCES] = {
		[SOURCE_PROCESSES] = "the library's figures",
		[SOURCE_GUARDS] = "grants and strangers",
		[SOURCE_TRACERS] = "fragments and hold times",
		[SOURCE_SOCKETS] = "the tokens of every program",
		[SOURCE_QUEUES] = "pool drops",
	};
	char text[sizeof(missing->message)];
	const char *gap = "\n";

	for (enum source source = 0; source < NR_SOURCES; source++) {
		if (!missing[source].code)
			continue;
		np_copy_printable(text, sizeof(text), missing[source].message,
				  strlen(missing[source].message));
		fprintf(to, "%smissing %s: %s\n", gap, losses[source], text);
		gap = "";
	}
}

int print_tables(FILE *to, const struct snapshot *snapshot, size_t height)
{
	struct grid grids[NR_GRIDS] = {
		[FLOWS] = { { ">FLOW", ">PID", "PROCESS", "PEER", "DIR", "PATH", "QUEUE", ">RATE",
			      ">BYTES", ">CREDIT", ">HELD", ">STALLS", ">BOUNCED", ">DROPS" } },
		[KERNEL] = { { ">FLOW", ">GRANTED", ">RECEIVED", ">WRONG-QUEUE", ">PAST-GRANT",
			       ">HANDED-OUT", ">RETURNED", ">HOLD-P50", ">HOLD-P99",
			       ">HOLD-MAX" } },
		[QUEUES] = { { "QUEUE", ">NETNS", ">DROPS", ">STRANGERS", ">THEIR-BYTES",
			       "LAST-STRANGER" } },
		[FAILOVERS] = { { ">PID", "PROCESS", ">LANES-DOWN", ">FAILOVERS", ">RESENT",
				  ">RESUMPTIONS" } },
	};
	int ret = fill(grids, snapshot);
	size_t max_lines = fit(grids, snapshot, height);

	for (size_t i = 0; i < NR_GRIDS; i++) {
		if (!ret && (i == FLOWS || grid_rows(&grids[i]))) {
			fputs(i == FLOWS ? "" : "\n", to);
			grid_print(&grids[i], to, max_lines);
		}
		grid_free(&grids[i]);
	}
	print_missing(to, snapshot->missing);
	return ret;
}
