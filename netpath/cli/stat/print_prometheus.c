// SPDX-License-Identifier: MIT
/* The text exposition format. What is not known has no sample. */
#include "cli/stat/print.h"

#define METRIC_TEXT 80
#define HOLD_METRIC "netpath_flow_kernel_token_hold_seconds"
#define RATE_METRIC "netpath_flow_bytes_per_second"

static void put_family(const char *metric, const char *type, const char *help)
{
	printf("# HELP %s %s\n# TYPE %s %s\n", metric, help, metric, type);
}

static void put_figure_family(char metric[METRIC_TEXT], const char *prefix,
			      const struct figure *figure)
{
	snprintf(metric, METRIC_TEXT, "netpath_%s_%s%s", prefix, figure->name,
		 figure->counter ? "_total" : "");
	put_family(metric, figure->counter ? "counter" : "gauge", figure->help);
}

/* The format takes only UTF-8 and cannot escape controls, so names look as in the tables. */
static void put_label(const char *label, const char *value)
{
	char text[ESCAPED_TEXT];

	if (!value || !*value)
		return;
	printf(",%s=\"", label);
	for (const char *at = escape_name(value, text); *at; at++)
		printf("%s%c", *at == '"' || *at == '\\' ? "\\" : "", *at);
	putchar('"');
}

static void put_number_label(const char *label, u64 value, u64 unknown)
{
	if (value != unknown)
		printf(",%s=\"%llu\"", label, value);
}

static void begin_flow_sample(const char *metric, const struct flow *flow)
{
	printf("%s{flow=\"%llu\"", metric, flow->cookie);
	put_number_label("pid", flow->pid, 0);
	put_label("process", flow->process);
	put_label("peer", flow->peer);
	put_label("direction", flow_direction(flow));
}

static void end_sample(u64 value)
{
	printf("} %llu\n", value);
}

static void put_flow_sample(const char *metric, const struct flow *flow, u64 value)
{
	if (value == UNKNOWN)
		return;
	begin_flow_sample(metric, flow);
	end_sample(value);
}

static void put_info(const struct flow *flow)
{
	begin_flow_sample("netpath_flow_info", flow);
	put_label("path", flow->path);
	put_label("local", flow->local);
	put_label("remote", flow->remote);
	put_number_label("netns", flow->place.netns, 0);
	put_number_label("ifindex", flow->place.ifindex, 0);
	put_label("interface", flow->place.interface);
	put_number_label("queue", flow->place.queue, NP_QUEUE_UNKNOWN);
	end_sample(1);
}

static void put_hold_times(const struct flow *flow)
{
	u64 tokens = 0;

	for (u32 i = 0; i < NP_HOLD_BUCKETS; i++) {
		tokens += flow->held_for[i];
		begin_flow_sample(HOLD_METRIC "_bucket", flow);
		if (i < NP_HOLD_BUCKETS - 1)
			printf(",le=\"%.9g\"", hold_bucket_seconds(i));
		else
			put_label("le", "+Inf");
		end_sample(tokens);
	}
	begin_flow_sample(HOLD_METRIC "_sum", flow);
	printf("} %llu.%06llu\n", flow->held_us / 1000000, flow->held_us % 1000000);
	put_flow_sample(HOLD_METRIC "_count", flow, tokens);
}

static void put_flows(const struct flow *flows, size_t count)
{
	char metric[METRIC_TEXT];

	put_family("netpath_flow_info", "gauge", "The path, the ends and the queue of a flow.");
	for (size_t i = 0; i < count; i++)
		put_info(&flows[i]);
	put_family(RATE_METRIC, "gauge", "The rate while this sample was taken.");
	for (size_t i = 0; i < count; i++)
		put_flow_sample(RATE_METRIC, &flows[i], flows[i].rate);
	for (size_t figure = 0; figure < NR_FLOW_FIGURES; figure++) {
		put_figure_family(metric,
				  figure < FIRST_KERNEL_FIGURE ? "flow_library" : "flow_kernel",
				  &flow_figures[figure]);
		for (size_t i = 0; i < count; i++)
			put_flow_sample(metric, &flows[i], flows[i].figures[figure]);
	}
	put_family(HOLD_METRIC, "histogram", "How long the tokens that came back were held.");
	for (size_t i = 0; i < count; i++)
		if (flow_has(&flows[i], SOURCE_TRACERS))
			put_hold_times(&flows[i]);
}

static void put_queue_sample(const char *metric, const struct place *place, u64 value)
{
	if (value == UNKNOWN)
		return;
	printf("%s{netns=\"%llu\",ifindex=\"%u\"", metric, place->netns, place->ifindex);
	put_label("interface", place->interface);
	put_number_label("queue", place->queue, NP_QUEUE_UNKNOWN);
	end_sample(value);
}

static void put_queues(const struct queue *queues, size_t count)
{
	char metric[METRIC_TEXT];

	for (size_t figure = 0; figure < NR_QUEUE_FIGURES; figure++) {
		put_figure_family(metric, "queue", &queue_figures[figure]);
		for (size_t i = 0; i < count; i++)
			put_queue_sample(metric, &queues[i].place, queues[i].figures[figure]);
	}
}

static void put_contexts(const struct context *contexts, size_t count)
{
	char metric[METRIC_TEXT];

	for (size_t figure = 0; figure < NR_CONTEXT_FIGURES; figure++) {
		put_figure_family(metric, "context", &context_figures[figure]);
		for (size_t i = 0; i < count; i++) {
			printf("%s{pid=\"%u\",context=\"%u\"", metric, contexts[i].pid,
			       contexts[i].id);
			put_label("process", contexts[i].process);
			end_sample(contexts[i].figures[figure]);
		}
	}
}

static void put_sources(const struct netpath_error *missing)
{
	char text[sizeof(missing->message)];

	put_family("netpath_source_up", "gauge", "Whether a source could be read in full.");
	for (enum source source = 0; source < NR_SOURCES; source++)
		printf("netpath_source_up{source=\"%s\"} %d\n", source_names[source],
		       !missing[source].code);
	for (enum source source = 0; source < NR_SOURCES; source++) {
		if (!missing[source].code)
			continue;
		np_copy_printable(text, sizeof(text), missing[source].message,
				  strlen(missing[source].message));
		printf("# missing %s: %s\n", source_names[source], text);
	}
}

void print_prometheus(const struct snapshot *snapshot)
{
	put_flows(snapshot->flows, snapshot->nr_flows);
	put_queues(snapshot->queues, snapshot->nr_queues);
	put_contexts(snapshot->contexts, snapshot->nr_contexts);
	put_sources(snapshot->missing);
}
