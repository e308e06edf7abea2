/* SPDX-License-Identifier: MIT */
/*
 * One end of a benchmark. The client submits every transfer, reads too.
 *
 *   client                                 server
 *   BENCH_PLAN(plan)                  ->
 *                                     <-   BENCH_KEY(key)
 *   the warm-up, then BENCH_WARM      ->
 *                                     <-   BENCH_START
 *   the timed part
 *   BENCH_REPORT(all but one figure)  ->   verifies writes
 *   verifies reads                    <-   BENCH_REPORT(with the server's CPU time)
 *   BENCH_PASSED                      ->
 */
#ifndef NP_BENCH_H
#define NP_BENCH_H

#include "cli/bench/layout.h"
#include "cli/bench/report.h"

enum {
	BENCH_PLAN = TAG_BENCH,
	BENCH_KEY,
	BENCH_WARM,
	BENCH_START,
	BENCH_REPORT,
	BENCH_PASSED,
};

struct bench {
	struct transfer_options options;
	const char *address;
	bool serves;
	u32 region_flags;
	u64 max_region; /* that a client may ask this server for */
	struct plan plan;

	struct cli_rpc rpc;
	struct netpath_region *region;
	struct layout layout;

	struct netpath_ctx_stats stats_at_start;
	u64 cpu_ns_at_start;
	struct bench_report report;
	struct outcome outcome;
};

/* Open a context, run one side, and close it. */
int bench_take_part(struct bench *bench, struct netpath_error *err);

/* Each runs its side of the exchange on an open context, and fills in the results. */
int bench_client(struct bench *bench, struct netpath_error *err);
int bench_server(struct bench *bench, struct netpath_error *err);

/* The steps that both ends take, in this order. */
int bench_prepare(struct bench *bench, struct netpath_error *err);
int bench_forget_warm_up(struct bench *bench, struct netpath_error *err);
void bench_start_meters(struct bench *bench);
void bench_read_meters(struct bench *bench); /* once report.elapsed_ns is known */
int bench_verify(struct bench *bench, struct netpath_error *err);

int bench_send_report(struct bench *bench, struct netpath_error *err);
int bench_receive_report(struct bench *bench, struct netpath_error *err);

#endif
