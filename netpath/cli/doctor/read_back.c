// SPDX-License-Identifier: MIT
/*
 * Whether what the NIC writes reaches the memory. A binding can succeed and TCP
 * run on, since it never sees the payload, while an IOMMU or a bridge loses every
 * write. Only a real packet can show that, so a benchmark server sends some.
 */
#include "cli/bench/bench.h"
#include "cli/doctor/checks.h"

#define BYTES (4 * MiB)

static void report_lost_writes(struct report *report, const struct subject *subject)
{
	finding_fix(
		report_add(
			report, STATUS_BLOCKED,
			"%s accepts %s memory, but what it writes there does not read back, most likely because the IOMMU drops or misdirects DMA between the two devices",
			subject->name, report->read_back_memory),
		"look for DMAR or IO_PAGE_FAULT in dmesg; boot with iommu.passthrough=1 or without the IOMMU, turn off ACS on the bridges between them, or use the tcp path");
}

static void report_outcome(struct report *report, const struct subject *subject,
			   const struct netpath_ctx_stats *stats)
{
	if (stats->devmem_bytes)
		report_add(report, STATUS_OK,
			   "%s wrote %llu KiB to %s memory, and they read back intact",
			   subject->name, stats->devmem_bytes / KiB, report->read_back_memory);
	else
		finding_fix(report_add(report, STATUS_UNKNOWN,
				       "all bytes came through host memory, so nothing was tested"),
			    "check that %s splits headers and obeys its steering rules",
			    subject->name);
}

void check_read_back(struct report *report, const struct subject *subject)
{
	struct bench bench = {
		.options.ctx = { .size = sizeof(struct netpath_ctx_opts),
				 .path = NETPATH_PATH_DEVMEM,
				 .memory = report->read_back_memory,
				 .interfaces = subject->name },
		.address = report->read_back_peer,
		.plan = { .region = BYTES, .bytes = BYTES, .read = true, .verify = true },
	};
	struct netpath_error err;
	int ret;

	if (!report->read_back_peer)
		return;
	report->affects = RECEIVE;
	/* So that an interruption still restores the NIC. */
	cli_catch_signals();
	ret = plan_complete(&bench.plan, &err) ?: bench_take_part(&bench, &err);
	if (ret == -EBADMSG)
		report_lost_writes(report, subject);
	else if (ret)
		report_error(report, STATUS_BLOCKED, &err);
	else
		report_outcome(report, subject, &bench.outcome.stats);
}
