// SPDX-License-Identifier: MIT
/*
 * Whether what the NIC writes reaches the memory. The library proves that when a pool
 * is first used; this finds out ahead of time, with a benchmark server as the peer.
 */
#include "cli/bench/bench.h"
#include "cli/doctor/checks.h"

#define BYTES (4 * MiB)

static void report_outcome(struct report *report, const struct subject *subject,
			   const struct netpath_ctx_stats *stats)
{
	if (stats->devmem_bytes)
		report_add(report, STATUS_OK,
			   "%s wrote %llu KiB to %s memory, and they read back intact",
			   subject->name, stats->devmem_bytes / KiB,
			   report->request->options.ctx.memory);
	else
		finding_fix(report_add(report, STATUS_UNKNOWN,
				       "all bytes came through host memory, so nothing was tested"),
			    "upgrade netpath at %s", report->request->read_back);
}

void check_read_back(struct report *report, const struct subject *subject)
{
	struct bench bench = {
		.options = report->request->options,
		.address = report->request->read_back,
		.plan = { .region = BYTES, .bytes = BYTES, .read = true, .verify = true },
	};
	struct netpath_error err;
	int ret;

	if (!report->request->read_back)
		return;
	report->affects = RECEIVE;
	bench.options.ctx.interfaces = subject->link->name;
	/* So that an interruption still restores the NIC. */
	cli_catch_signals();
	ret = plan_complete(&bench.plan, &err) ?: bench_take_part(&bench, &err);
	if (ret)
		report_error(report, STATUS_BLOCKED, &err);
	else
		report_outcome(report, subject, &bench.outcome.stats);
}
