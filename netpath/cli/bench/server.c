// SPDX-License-Identifier: MIT
/* The end that offers its memory, and submits no transfer. */
#include "cli/bench/bench.h"

static int take_plan(struct bench *bench, struct netpath_error *err)
{
	struct cli_rpc *rpc = &bench->rpc;
	char asked[CLI_SIZE_TEXT], allowed[CLI_SIZE_TEXT];
	struct np_reader body;
	int ret;

	ret = transfer_options_listen(&bench->options, rpc->ctx, bench->address, err);
	if (!ret)
		ret = cli_rpc_accept(rpc, BENCH_PLAN, &body, err);
	if (!ret)
		ret = plan_decode(&bench->plan, body, err);
	if (ret || bench->plan.region <= bench->max_region)
		return ret;
	return np_fail(
		err, -E2BIG,
		"a region of %s exceeds the server's limit of %s; lower the client's --region or raise the server's --max-region",
		cli_format_size(bench->plan.region, asked),
		cli_format_size(bench->max_region, allowed));
}

static int offer_region(struct bench *bench, struct netpath_error *err)
{
	struct netpath_key_opts opts = { .size = sizeof(opts), .peer = bench->rpc.peer };
	u32 right = bench->plan.read ? NETPATH_KEY_READ : NETPATH_KEY_WRITE;
	u8 blob[NETPATH_MAX_BLOB];
	struct netpath_key *key;
	int ret;

	ret = bench_prepare(bench, err);
	if (!ret)
		ret = netpath_key_create(bench->region, right, &opts, &key, err);
	if (ret)
		return ret;
	return cli_rpc_send(&bench->rpc, BENCH_KEY, blob,
			    netpath_key_export(key, blob, sizeof(blob)), err);
}

static int measure(struct bench *bench, struct netpath_error *err)
{
	int ret;

	ret = cli_rpc_expect(&bench->rpc, BENCH_WARM, NULL, err);
	if (!ret)
		ret = bench_forget_warm_up(bench, err);
	if (ret)
		return ret;
	bench_start_meters(bench);
	ret = cli_rpc_send(&bench->rpc, BENCH_START, NULL, 0, err);
	if (!ret)
		ret = bench_receive_report(bench, err);
	if (!ret)
		bench_read_meters(bench);
	return ret;
}

int bench_server(struct bench *bench, struct netpath_error *err)
{
	int ret;

	ret = take_plan(bench, err);
	if (!ret)
		ret = offer_region(bench, err);
	if (!ret)
		ret = measure(bench, err);
	if (!ret)
		ret = bench_verify(bench, err);
	if (!ret)
		ret = bench_send_report(bench, err);
	if (!ret)
		ret = cli_rpc_expect(&bench->rpc, BENCH_PASSED, NULL, err);
	return ret;
}
