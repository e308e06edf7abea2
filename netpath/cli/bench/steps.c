// SPDX-License-Identifier: MIT
/* What the client and the server both do. */
#include "cli/bench/bench.h"
#include "cli/bench/payload.h"

static bool is_source(const struct bench *bench)
{
	return bench->serves == bench->plan.read;
}

static bool verifies(const struct bench *bench)
{
	return bench->plan.verify && !is_source(bench);
}

static u64 cpu_ns(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * NSEC_PER_SEC + used.tv_nsec;
}

int bench_prepare(struct bench *bench, struct netpath_error *err)
{
	char size[CLI_SIZE_TEXT];
	int ret;

	ret = netpath_region_alloc(bench->rpc.ctx, bench->plan.region, bench->region_flags,
				   &bench->region, err);
	if (ret)
		return np_fail(err, ret, "cannot allocate a --region of %s: %s",
			       cli_format_size(bench->plan.region, size), err->message);
	/* Also without --verify: untouched memory can be one page of zeros, always cached. */
	if (is_source(bench))
		ret = payload_fill(bench->region, &bench->plan, err);
	if (!ret && (!bench->serves || verifies(bench)))
		ret = layout_init(&bench->layout, &bench->plan, err);
	return ret;
}

int bench_forget_warm_up(struct bench *bench, struct netpath_error *err)
{
	return verifies(bench) ? payload_erase(bench->region, err) : 0;
}

void bench_start_meters(struct bench *bench)
{
	bench->stats_at_start.size = sizeof(bench->stats_at_start);
	netpath_ctx_get_stats(bench->rpc.ctx, &bench->stats_at_start);
	bench->cpu_ns_at_start = cpu_ns();
}

void bench_read_meters(struct bench *bench)
{
	struct bench_report *report = &bench->report;
	u64 used = cpu_ns() - bench->cpu_ns_at_start;

	if (bench->serves)
		report->server_cpu_ns = used;
	else
		report->client_cpu_ns = used;
	outcome_collect(&bench->outcome, &bench->rpc, is_source(bench), bench->plan.bytes,
			report->elapsed_ns);
	outcome_exclude(&bench->outcome, &bench->stats_at_start);
}

int bench_verify(struct bench *bench, struct netpath_error *err)
{
	return verifies(bench) ? payload_verify(bench->region, &bench->plan, &bench->layout, err) :
				 0;
}

int bench_send_report(struct bench *bench, struct netpath_error *err)
{
	u8 body[REPORT_BYTES];

	report_encode(&bench->report, body);
	return cli_rpc_send(&bench->rpc, BENCH_REPORT, body, sizeof(body), err);
}

int bench_receive_report(struct bench *bench, struct netpath_error *err)
{
	struct np_reader body;
	int ret = cli_rpc_expect(&bench->rpc, BENCH_REPORT, &body, err);

	if (ret || report_decode(&bench->report, body))
		return ret;
	return cli_rpc_unexpected(&bench->rpc, err);
}
