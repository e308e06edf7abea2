// SPDX-License-Identifier: MIT
/* The end that offers its memory, and submits no transfer. */
#include "cli/bench/bench.h"

static int take_plan(struct bench *bench, struct netpath_error *err)
{
	struct dialogue *dialogue = &bench->dialogue;
	char asked[CLI_SIZE_TEXT], allowed[CLI_SIZE_TEXT];
	struct remark remark;
	int ret;

	ret = transfer_options_listen(&bench->options, dialogue->ctx, bench->address, err);
	if (!ret)
		ret = dialogue_accept(dialogue, BENCH_PLAN, &remark, err);
	if (!ret)
		ret = plan_decode(&bench->plan, &remark, err);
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
	struct netpath_key_opts opts = { .size = sizeof(opts), .peer = bench->dialogue.peer };
	u32 right = bench->plan.read ? NETPATH_KEY_READ : NETPATH_KEY_WRITE;
	struct remark remark = { .type = BENCH_KEY };
	struct netpath_key *key;
	int ret;

	ret = bench_prepare(bench, err);
	if (!ret)
		ret = netpath_key_create(bench->region, right, &opts, &key, err);
	if (ret)
		return ret;
	remark.length = netpath_key_export(key, remark.bytes, sizeof(remark.bytes));
	return dialogue_say(&bench->dialogue, &remark, err);
}

static int measure(struct bench *bench, struct netpath_error *err)
{
	struct remark remark;
	int ret;

	ret = dialogue_expect(&bench->dialogue, BENCH_WARM, &remark, err);
	if (!ret)
		ret = bench_forget_warm_up(bench, err);
	if (ret)
		return ret;
	bench_start_meters(bench);
	ret = bench_say(bench, BENCH_START, err);
	if (!ret)
		ret = bench_hear_report(bench, err);
	if (!ret)
		bench_read_meters(bench);
	return ret;
}

int bench_server(struct bench *bench, struct netpath_error *err)
{
	struct remark remark;
	int ret;

	ret = take_plan(bench, err);
	if (!ret)
		ret = offer_region(bench, err);
	if (!ret)
		ret = measure(bench, err);
	if (!ret)
		ret = bench_verify(bench, err);
	if (!ret)
		ret = bench_say_report(bench, err);
	if (!ret)
		ret = dialogue_expect(&bench->dialogue, BENCH_PASSED, &remark, err);
	return ret;
}
