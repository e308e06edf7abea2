// SPDX-License-Identifier: MIT
#include "cli/json.h"
#include "cli/stat/print.h"

static void put_null(struct json *json, const char *name)
{
	json_string(json, name, NULL);
}

static void put_text(struct json *json, const char *name, const char *text)
{
	json_string(json, name, *text ? text : NULL);
}

static void put_number(struct json *json, const char *name, u64 value, u64 unknown)
{
	if (value == unknown)
		put_null(json, name);
	else
		json_uint(json, name, value);
}

static void put_place(struct json *json, const struct place *place)
{
	put_number(json, "netns", place->netns, 0);
	put_text(json, "interface", place->interface);
	put_number(json, "ifindex", place->ifindex, 0);
	put_number(json, "queue", place->queue, NP_QUEUE_UNKNOWN);
}

static void put_figures(struct json *json, const struct flow *flow, size_t first, size_t end)
{
	for (size_t i = first; i < end; i++)
		put_number(json, flow_figures[i].name, flow->figures[i], UNKNOWN);
}

static void put_strays(struct json *json, const char *name, const struct flow *flow)
{
	json_open(json, name, '[');
	for (size_t i = 0; i < NP_GUARD_STRAYS && flow->strays[i].bytes; i++) {
		json_open(json, NULL, '{');
		put_number(json, "queue", flow->strays[i].queue, NP_QUEUE_UNKNOWN);
		json_uint(json, "bytes", flow->strays[i].bytes);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_hold_times(struct json *json, const char *name, const struct flow *flow)
{
	json_open(json, name, '[');
	for (u32 i = 0; i < NP_HOLD_BUCKETS; i++) {
		if (!flow->held_for[i])
			continue;
		json_open(json, NULL, '{');
		put_number(json, "under_us", i < NP_HOLD_BUCKETS - 1 ? 1ULL << i : UNKNOWN,
			   UNKNOWN);
		json_uint(json, "tokens", flow->held_for[i]);
		json_close(json, '}');
	}
	json_close(json, ']');
}

static void put_library(struct json *json, const char *name, const struct flow *flow)
{
	json_open(json, name, '{');
	put_figures(json, flow, 0, FIRST_KERNEL_FIGURE);
	json_close(json, '}');
}

static void put_from(struct json *json, const char *name, const struct flow *flow,
		     enum source source,
		     void (*put)(struct json *, const char *, const struct flow *))
{
	if (flow_has(flow, source))
		put(json, name, flow);
	else
		put_null(json, name);
}

static void put_flow(struct json *json, const struct flow *flow)
{
	json_open(json, NULL, '{');
	json_uint(json, "flow", flow->cookie);
	put_number(json, "pid", flow->pid, 0);
	put_text(json, "process", flow->process);
	put_text(json, "peer", flow->peer);
	json_string(json, "direction", flow_direction(flow));
	json_string(json, "path", flow->path);
	put_text(json, "local", flow->local);
	put_text(json, "remote", flow->remote);
	put_place(json, &flow->place);
	put_number(json, "bytes_per_second", flow->rate, UNKNOWN);
	put_from(json, "library", flow, SOURCE_PROCESSES, put_library);

	json_open(json, "kernel", '{');
	put_figures(json, flow, FIRST_KERNEL_FIGURE, NR_FLOW_FIGURES);
	put_from(json, "wrong_queues", flow, SOURCE_GUARDS, put_strays);
	put_from(json, "hold_times", flow, SOURCE_TRACERS, put_hold_times);
	json_close(json, '}');
	json_close(json, '}');
}

static void put_queue(struct json *json, const struct queue *queue)
{
	json_open(json, NULL, '{');
	put_place(json, &queue->place);
	for (size_t i = 0; i < NR_QUEUE_FIGURES; i++)
		put_number(json, queue_figures[i].name, queue->figures[i], UNKNOWN);
	put_text(json, "last_stranger_local", queue->stranger_local);
	put_text(json, "last_stranger_remote", queue->stranger_remote);
	json_close(json, '}');
}

static void put_context(struct json *json, const struct context *context)
{
	json_open(json, NULL, '{');
	json_uint(json, "pid", context->pid);
	put_text(json, "process", context->process);
	json_uint(json, "context", context->id);
	for (size_t i = 0; i < NR_CONTEXT_FIGURES; i++)
		json_uint(json, context_figures[i].name, context->figures[i]);
	json_close(json, '}');
}

static void put_missing(struct json *json, enum source source, struct netpath_error why)
{
	char *fix = strstr(why.message, "; ");

	if (fix)
		*fix = '\0';
	json_open(json, NULL, '{');
	json_string(json, "source", source_names[source]);
	json_string(json, "message", why.message);
	json_string(json, "fix", fix ? fix + 2 : NULL);
	json_close(json, '}');
}

void print_json(const struct snapshot *snapshot)
{
	struct json json = {};

	json_open(&json, NULL, '{');
	json_open(&json, "flows", '[');
	for (size_t i = 0; i < snapshot->nr_flows; i++)
		put_flow(&json, &snapshot->flows[i]);
	json_close(&json, ']');
	json_open(&json, "queues", '[');
	for (size_t i = 0; i < snapshot->nr_queues; i++)
		put_queue(&json, &snapshot->queues[i]);
	json_close(&json, ']');
	json_open(&json, "contexts", '[');
	for (size_t i = 0; i < snapshot->nr_contexts; i++)
		put_context(&json, &snapshot->contexts[i]);
	json_close(&json, ']');
	json_open(&json, "missing", '[');
	for (enum source source = 0; source < NR_SOURCES; source++)
		if (snapshot->missing[source].code)
			put_missing(&json, source, snapshot->missing[source]);
	json_close(&json, ']');
	json_close(&json, '}');
}
