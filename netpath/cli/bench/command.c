// SPDX-License-Identifier: MIT
/* netpath bench */
#include "cli/bench/bench.h"

#define DEFAULT_MAX_REGION (4096 * MiB)

static const char *take_size(const char *value, u64 *size)
{
	return np_parse_size(value, size) && *size ? NULL : "a size above 0, such as 4K or 1.5GiB";
}

static const char *take_workload(int option, const char *value, struct plan *plan)
{
	switch (option) {
	case OPTION_BLOCK:
		return take_size(value, &plan->block);
	case OPTION_REGION:
		return take_size(value, &plan->region);
	case OPTION_BYTES:
		return take_size(value, &plan->bytes);
	case OPTION_BATCH:
		if (!cli_parse_number(value, 1, NETPATH_MAX_DESCS, &plan->batch))
			return "a number from 1 to 16777216";
		return NULL;
	case OPTION_DEPTH:
		if (!cli_parse_number(value, 1, PLAN_MAX_DEPTH, &plan->depth))
			return "a number from 1 to 1024";
		return NULL;
	default:
		plan->read |= option == OPTION_READ;
		plan->scatter |= option == OPTION_SCATTER;
		plan->verify |= option == OPTION_VERIFY;
		return NULL;
	}
}

static const char *take_option(int option, const char *value, void *data)
{
	struct bench *bench = data;

	switch (option) {
	case OPTION_LISTEN:
		bench->address = value;
		bench->serves = true;
		return NULL;
	case OPTION_MAX_REGION:
		return take_size(value, &bench->max_region);
	case OPTION_NO_CPU_MAP:
		bench->region_flags = NETPATH_REGION_NO_CPU_MAP;
		return NULL;
	default:
		return take_workload(option, value, &bench->plan);
	}
}

static int settle_server(struct bench *bench)
{
	const struct plan *plan = &bench->plan;

	if (plan->block || plan->batch || plan->depth || plan->region || plan->bytes ||
	    plan->read || plan->scatter || plan->verify)
		return cli_usage_error(
			"the client chooses the workload, so give those options to it");
	bench->max_region = bench->max_region ?: DEFAULT_MAX_REGION;
	return OPTIONS_PARSED;
}

static int settle_client(struct bench *bench)
{
	struct netpath_error err;

	if (bench->max_region)
		return cli_usage_error("--max-region goes with --listen");
	if (plan_complete(&bench->plan, &err))
		return cli_usage_error("%s", err.message);
	if (!bench->plan.read)
		bench->options.ctx.flags |= NETPATH_CTX_SEND_ONLY;
	return OPTIONS_PARSED;
}

static int parse(struct bench *bench, int argc, char **argv)
{
	int status = transfer_options_parse(argc, argv, &bench->options, take_option, bench);

	if (status != OPTIONS_PARSED)
		return status;
	if (argc - optind != (bench->serves ? 0 : 1))
		return cli_usage_error("bench takes either --listen ADDR or an ADDR");
	if (!bench->serves)
		bench->address = argv[optind];
	status = transfer_options_check_address(bench->address);
	if (status != OPTIONS_PARSED)
		return status;
	return bench->serves ? settle_server(bench) : settle_client(bench);
}

int bench_take_part(struct bench *bench, struct netpath_error *err)
{
	int ret = transfer_options_open(&bench->options, &bench->rpc.ctx, err);

	if (ret)
		return ret;
	ret = bench->serves ? bench_server(bench, err) : bench_client(bench, err);
	cli_rpc_close(&bench->rpc, ret ? err : NULL);
	layout_free(&bench->layout);
	return ret;
}

int bench_main(int argc, char **argv)
{
	struct bench bench = {};
	struct netpath_error err;
	int status = parse(&bench, argc, argv);

	if (status != OPTIONS_PARSED)
		return status;
	cli_catch_signals();
	if (bench_take_part(&bench, &err))
		return cli_failure(&err, bench.options.json);
	report_print(&bench.report, &bench.plan, &bench.outcome, bench.options.json);
	return EXIT_SUCCESS;
}
