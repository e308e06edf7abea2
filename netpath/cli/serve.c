// SPDX-License-Identifier: MIT
/* netpath serve */
#include <netpath_directory.h>
#include <signal.h>

#include "cli/json.h"
#include "cli/options.h"

static void report(struct netpath_ctx *ctx)
{
	struct netpath_ctx_stats stats = { .size = sizeof(stats) };
	struct json json = {};

	netpath_ctx_get_stats(ctx, &stats);
	json_open(&json, NULL, '{');
	json_uint(&json, "bytes", stats.tx_bytes);
	json_close(&json, '}');
}

static int serve(struct transfer_options *options, const char *address, const char *const *paths,
		 size_t count, struct netpath_error *err)
{
	struct netpath_directory *directory = NULL;
	struct netpath_ctx *ctx;
	int ret;

	options->ctx.flags |= NETPATH_CTX_SEND_ONLY;
	ret = transfer_options_open(options, &ctx, err);
	if (ret)
		return ret;
	ret = netpath_directory_open(ctx, paths, count, &directory, err);
	if (ret >= 0)
		ret = netpath_directory_serve(directory, address, err);
	if (ret >= 0) {
		transfer_options_announce(options, ctx, address);
		cli_await_signal();
		if (options->json)
			report(ctx);
	}
	netpath_directory_close(directory);
	netpath_ctx_destroy(ctx);
	return ret < 0 ? ret : 0;
}

static const char *take_listen(int option, const char *value, void *address)
{
	*(const char **)address = value;
	return NULL;
}

int serve_main(int argc, char **argv)
{
	struct transfer_options options = {};
	const char *address = NULL;
	struct netpath_error err;
	int status;

	status = transfer_options_parse(argc, argv, &options, take_listen, (void *)&address);
	if (status != OPTIONS_PARSED)
		return status;
	if (!address || optind == argc)
		return cli_usage_error("serve takes --listen ADDR and a DIR");
	status = transfer_options_check_address(address);
	if (status != OPTIONS_PARSED)
		return status;

	cli_catch_signals();
	if (serve(&options, address, (const char *const *)argv + optind, argc - optind, &err))
		return cli_failure(&err, options.json);
	return EXIT_SUCCESS;
}
