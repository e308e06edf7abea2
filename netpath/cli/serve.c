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

static int run(int argc, char **argv)
{
	static const struct option own[] = { { "listen", required_argument, NULL, OPTION_OWN },
					     {} };
	struct transfer_options options = {};
	const char *address = NULL;
	struct netpath_error err;
	int status;

	status = transfer_options_parse(&serve_command, argc, argv, &options, own, take_listen,
					(void *)&address);
	if (status != OPTIONS_PARSED)
		return status;
	if (!address || optind == argc)
		return cli_usage_error(&serve_command, "serve takes --listen ADDR and a DIR");
	status = transfer_options_check_address(&serve_command, address);
	if (status != OPTIONS_PARSED)
		return status;

	cli_catch_signals();
	if (serve(&options, address, (const char *const *)argv + optind, argc - optind, &err))
		return cli_failure(&err, options.json);
	return EXIT_SUCCESS;
}

const struct command serve_command = {
	.name = "serve",
	.summary = "let peers load a model or a data set from a directory",
	.help = "usage: netpath serve --listen ADDR [OPTION...] DIR|FILE...\n"
		"\n"
		"Peers read the files as netpath://HOST:PORT, until a signal ends it. Names that start\n"
		"with a dot are left out, and so is what lies behind a link to a directory.\n",
	.transfers = true,
	.run = run,
};
