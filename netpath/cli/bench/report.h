/* SPDX-License-Identifier: MIT */
/* What was measured. The ends exchange it, so that each reports all of it. */
#ifndef NP_BENCH_REPORT_H
#define NP_BENCH_REPORT_H

#include "cli/bench/histogram.h"
#include "cli/bench/plan.h"

#define NR_PERCENTILES 5
#define REPORT_BYTES   ((3 + NR_PERCENTILES) * sizeof(u64))

struct bench_report {
	u64 elapsed_ns;
	u64 latency_ns[NR_PERCENTILES];
	u64 client_cpu_ns;
	u64 server_cpu_ns;
};

void report_set_latencies(struct bench_report *report, const struct histogram *latencies);

void report_encode(const struct bench_report *report, u8 body[REPORT_BYTES]);
bool report_decode(struct bench_report *report, struct np_reader body);

void report_print(const struct bench_report *report, const struct plan *plan,
		  const struct outcome *outcome, bool as_json);

#endif
