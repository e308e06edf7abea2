// SPDX-License-Identifier: MIT
#include "cli/bench/report.h"

static const struct {
	const char *name;
	const char *json_name;
	u32 permille;
} percentiles[NR_PERCENTILES] = {
	{ "p50", "p50", 500 },	  { "p90", "p90", 900 },  { "p99", "p99", 990 },
	{ "p99.9", "p999", 999 }, { "max", "max", 1000 },
};

void report_set_latencies(struct bench_report *report, const struct histogram *latencies)
{
	for (int i = 0; i < NR_PERCENTILES; i++)
		report->latency_ns[i] = histogram_percentile(latencies, percentiles[i].permille);
}

void report_encode(const struct bench_report *report, u8 body[REPORT_BYTES])
{
	np_put(&body, report->client_cpu_ns, 8);
	np_put(&body, report->server_cpu_ns, 8);
	np_put(&body, report->elapsed_ns, 8);
	for (int i = 0; i < NR_PERCENTILES; i++)
		np_put(&body, report->latency_ns[i], 8);
}

bool report_decode(struct bench_report *report, struct np_reader body)
{
	report->client_cpu_ns = np_get(&body, 8);
	report->server_cpu_ns = np_get(&body, 8);
	report->elapsed_ns = np_get(&body, 8);
	for (int i = 0; i < NR_PERCENTILES; i++)
		report->latency_ns[i] = np_get(&body, 8);
	return !body.bad && report->elapsed_ns;
}

static double seconds_per_gib(u64 cpu_ns, const struct plan *plan)
{
	return (double)cpu_ns / NSEC_PER_SEC * (1024 * MiB) / (double)plan->bytes;
}

static void plan_json(const struct plan *plan, struct json *json)
{
	json_string(json, "operation", plan->read ? "read" : "write");
	json_uint(json, "block", plan->block);
	json_uint(json, "batch", plan->batch);
	json_uint(json, "depth", plan->depth);
	json_uint(json, "region", plan->region);
	json_bool(json, "scatter", plan->scatter);
	json_bool(json, "verified", plan->verify);
	json_uint(json, "transfers", plan_transfers(plan));
}

static void print_json(const struct bench_report *report, const struct plan *plan,
		       const struct outcome *outcome)
{
	struct json json = {};

	json_open(&json, NULL, '{');
	outcome_json(outcome, &json);
	plan_json(plan, &json);
	json_double(&json, "bytes_per_second", (double)outcome->bytes / outcome->seconds);

	json_open(&json, "latency_us", '{');
	for (int i = 0; i < NR_PERCENTILES; i++)
		json_double(&json, percentiles[i].json_name, (double)report->latency_ns[i] / 1e3);
	json_close(&json, '}');

	json_open(&json, "cpu_seconds_per_gib", '{');
	json_double(&json, "client", seconds_per_gib(report->client_cpu_ns, plan));
	json_double(&json, "server", seconds_per_gib(report->server_cpu_ns, plan));
	json_close(&json, '}');
	json_close(&json, '}');
}

static void print_text(const struct bench_report *report, const struct plan *plan,
		       const struct outcome *outcome)
{
	char block[CLI_SIZE_TEXT], region[CLI_SIZE_TEXT];
	u64 transfers = plan_transfers(plan);

	printf("%llu %s%s of %llu x %s, %s in %s, depth %llu\n", transfers,
	       plan->read ? "read" : "write", transfers == 1 ? "" : "s", plan->batch,
	       cli_format_size(plan->block, block), plan->scatter ? "scattered" : "contiguous",
	       cli_format_size(plan->region, region), plan->depth);
	outcome_print(outcome, stdout);
	fputs("latency in us:", stdout);
	for (int i = 0; i < NR_PERCENTILES; i++)
		printf("%s %s %.1f", i ? "," : "", percentiles[i].name,
		       (double)report->latency_ns[i] / 1e3);
	printf("\nCPU seconds per GiB: client %.3f, server %.3f\n",
	       seconds_per_gib(report->client_cpu_ns, plan),
	       seconds_per_gib(report->server_cpu_ns, plan));
	if (plan->verify)
		puts("verified every byte of the destination");
}

void report_print(const struct bench_report *report, const struct plan *plan,
		  const struct outcome *outcome, bool as_json)
{
	cli_progress_clear();
	if (as_json)
		print_json(report, plan, outcome);
	else
		print_text(report, plan, outcome);
}
