// SPDX-License-Identifier: MIT
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/output_file.h"
#include "cli/store/store.h"

enum {
	OPTION_DIR = OPTION_OWN,
	OPTION_CONNECT,
	OPTION_LISTEN,
	OPTION_CAPACITY,
	OPTION_DRAM,
	OPTION_DEPTH,
	OPTION_SQPOLL,
	OPTION_TAKE_OVER,
	OPTION_EVICT,
	OPTION_RAM,
	OPTION_MODEL,
	OPTION_HTTP,
};

static const struct option own[] = {
	{ "dir", required_argument, NULL, OPTION_DIR },
	{ "connect", required_argument, NULL, OPTION_CONNECT },
	{ "listen", required_argument, NULL, OPTION_LISTEN },
	{ "capacity", required_argument, NULL, OPTION_CAPACITY },
	{ "dram", required_argument, NULL, OPTION_DRAM },
	{ "depth", required_argument, NULL, OPTION_DEPTH },
	{ "sqpoll", no_argument, NULL, OPTION_SQPOLL },
	{ "take-over", no_argument, NULL, OPTION_TAKE_OVER },
	{ "evict", no_argument, NULL, OPTION_EVICT },
	{ "ram", required_argument, NULL, OPTION_RAM },
	{ "model", required_argument, NULL, OPTION_MODEL },
	{ "http", required_argument, NULL, OPTION_HTTP },
	{},
};

#define SIZE_WANTED "a size, such as 64G or 1.5TiB"

/* The option may be repeated. */
static const char *add_servers(struct store_call *call, const char *more)
{
	char *all;

	if (asprintf(&all, "%s %s", call->server ?: "", more) < 0)
		return "a list that fits in memory";
	free(call->server);
	call->server = all;
	return NULL;
}

static const char *take_option(int option, const char *value, void *data)
{
	struct store_call *call = data;
	u64 number;

	switch (option) {
	case OPTION_DIR:
		call->directory = value;
		return *value ? NULL : "a directory or a block device";
	case OPTION_CONNECT:
		return add_servers(call, value);
	case OPTION_HTTP:
		call->http = value;
		return NULL;
	case OPTION_MODEL:
		call->model = value;
		return NULL;
	case OPTION_RAM:
		return np_parse_size(value, &call->ram) && call->ram ? NULL : SIZE_WANTED;
	case OPTION_LISTEN:
		call->listen = value;
		return NULL;
	case OPTION_CAPACITY:
	case OPTION_DRAM:
		if (!np_parse_size(value, &number) || (option == OPTION_CAPACITY && !number))
			return SIZE_WANTED;
		*(option == OPTION_DRAM ? &call->opts.dram : &call->opts.capacity) = number;
		return NULL;
	case OPTION_DEPTH:
		if (!cli_parse_number(value, 1, 256, &number))
			return "a number from 1 to 256";
		call->opts.depth = number;
		return NULL;
	case OPTION_EVICT:
		call->opts.flags |= NETPATH_STORE_EVICT;
		return NULL;
	default:
		call->opts.flags |= option == OPTION_SQPOLL ? NETPATH_STORE_SQPOLL :
							      NETPATH_STORE_TAKE_OVER;
		return NULL;
	}
}

static int serve(struct store_call *call, struct netpath_error *err)
{
	int port = netpath_store_serve(call->store, call->listen, err), ret = port < 0 ? port : 0;
	struct store_http *http = NULL;
	sigset_t all, before;

	/* The threads of the HTTP server inherit this. */
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	if (!ret && call->http)
		ret = store_http_start(call, &http, err);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	ret = ret ?: np_store_confirm(call->store, err);
	if (!ret) {
		transfer_options_announce(&call->options, call->ctx, call->listen);
		cli_await_signal();
	}
	store_http_stop(http);
	return ret ?: call->options.json ? store_stat(call, err) : 0;
}

static int report_format(struct store_call *call, struct netpath_error *err)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	int ret = np_store_confirm(call->store, err);
	char size[CLI_SIZE_TEXT];

	if (ret)
		return ret;
	if (call->options.json)
		return store_stat(call, err);
	netpath_store_get_stats(call->store, &stats, NULL);
	if (call->erased.blocks)
		printf("erased %llu blocks (%s)\n", (u64)call->erased.blocks,
		       cli_format_size(call->erased.bytes, size));
	printf("made an empty store of %s\n", cli_format_size(stats.capacity, size));
	return 0;
}

static const struct action {
	const char *name;
	int (*run)(struct store_call *call, struct netpath_error *err);
	u32 flags;
	const char *operands;
	int min_operands;
	int max_operands;
} actions[] = {
	{ "put", store_put, 0, "a KEY and a FILE", 2, 2 },
	{ "get", store_get, NETPATH_STORE_READ_ONLY, "a KEY and a FILE", 2, 2 },
	{ "delete", store_delete, NETPATH_STORE_EXISTING, "at least one KEY", 1, INT_MAX },
	{ "drop", store_drop, NETPATH_STORE_EXISTING,
	  "only options; name the model with --model LABEL" },
	{ "models", store_models, NETPATH_STORE_READ_ONLY, "only options" },
	{ "ls", store_list, NETPATH_STORE_READ_ONLY, "only options" },
	{ "stat", store_stat, NETPATH_STORE_READ_ONLY, "only options" },
	{ "check", store_check, NETPATH_STORE_READ_ONLY, "only options" },
	{ "format", report_format, NETPATH_STORE_FORMAT, "only options" },
	{ "serve", serve, 0, "only options" },
};

static int check_usage(const struct store_call *call, const struct action *action)
{
	const struct netpath_store_opts *opts = &call->opts;
	bool needs_disk = action->run == serve || action->run == report_format;
	struct netpath_error err;

	if (call->nr_operands < action->min_operands || call->nr_operands > action->max_operands)
		return cli_usage_error(&store_command, "%s takes %s", action->name,
				       action->operands);
	if (call->ram && (action->run != serve || call->directory || call->server ||
			  opts->capacity || opts->dram))
		return cli_usage_error(
			&store_command,
			"--ram is for serve, in place of --dir, --capacity and --dram");
	if (action->run == store_drop ? !call->model : call->model && action->run != store_put)
		return cli_usage_error(&store_command,
				       "drop needs --model LABEL, and only put takes it too");
	if (action->run == serve && !call->ram && (!call->directory || call->server))
		return cli_usage_error(&store_command,
				       "serve needs --dir DIR or --ram SIZE, and no --connect");
	if (!call->ram && (!call->directory == !call->server || (needs_disk && call->server)))
		return cli_usage_error(&store_command, "%s needs %s", action->name,
				       needs_disk ? "--dir DIR, and no --connect" :
						    "either --dir DIR or --connect ADDR");
	if (!call->listen == (action->run == serve))
		return cli_usage_error(&store_command, "serve, and only that, takes --listen ADDR");
	if (call->http && action->run != serve)
		return cli_usage_error(&store_command, "only serve takes --http ADDR");
	if (call->http &&
	    transfer_options_check_address(&store_command, call->http) != OPTIONS_PARSED)
		return EXIT_USAGE;
	if (call->server && (opts->flags || opts->depth || opts->capacity || opts->dram))
		return cli_usage_error(
			&store_command,
			"the server decides how its disk is used; give that option to it");
	if (opts->flags & NETPATH_STORE_EVICT && !opts->capacity)
		return cli_usage_error(&store_command, "--evict goes with --capacity");
	if (opts->capacity && !needs_disk && action->run != store_put)
		return cli_usage_error(&store_command,
				       "only put, format and serve take --capacity");
	if (action->run == store_get && call->options.json &&
	    output_file_shares(call->operands[1], STDOUT_FILENO))
		return cli_usage_error(&store_command,
				       "the block and --json cannot share standard output");
	if (call->server && np_store_check_addresses(call->server, &err))
		return cli_usage_error(&store_command, "%s", err.message);
	return call->listen ? transfer_options_check_address(&store_command, call->listen) :
			      OPTIONS_PARSED;
}

/* What is no store, or is damaged, has nothing to count. */
static void count_erased(struct store_call *call)
{
	struct netpath_store_opts opts = { .size = sizeof(opts), .flags = NETPATH_STORE_READ_ONLY };
	struct netpath_store *old;

	if (netpath_store_open(call->ctx, call->directory, &opts, &old, NULL))
		return;
	call->erased.size = sizeof(call->erased);
	netpath_store_get_stats(old, &call->erased, NULL);
	netpath_store_close(old);
}

static int open_store(struct store_call *call, const struct action *action,
		      struct netpath_error *err)
{
	if (call->server)
		return netpath_store_connect(call->ctx, call->server, &call->store, err);
	if (action->flags & NETPATH_STORE_FORMAT)
		count_erased(call);
	call->opts.flags |= action->flags;
	call->opts.capacity = call->ram ?: call->opts.capacity;
	if (action->run == store_get)
		call->key = store_parse_key(call->operands[0]);
	/* An action that fails leaves the store as it was. */
	return np_store_prepare(call->ctx, call->directory, &call->opts,
				action->run == store_get ? &call->key : NULL, &call->store, err);
}

static int run_call(struct store_call *call, int argc, char **argv)
{
	const struct action *action = actions;
	struct netpath_error err;
	int ret;

	ret = transfer_options_parse(&store_command, argc, argv, &call->options, own, take_option,
				     call);
	if (ret != OPTIONS_PARSED)
		return ret;
	while (optind == argc || strcmp(argv[optind], action->name) != 0)
		if (++action == actions + ARRAY_SIZE(actions))
			return cli_usage_error(
				&store_command,
				"say put, get, delete, drop, ls, models, stat, check, format or serve");
	call->operands = argv + optind + 1;
	call->nr_operands = argc - optind - 1;
	ret = check_usage(call, action);
	if (ret != OPTIONS_PARSED)
		return ret;

	cli_catch_signals();
	ret = transfer_options_open(&call->options, &call->ctx, &err);
	if (!ret)
		ret = open_store(call, action, &err) ?: action->run(call, &err);
	netpath_store_close(call->store);
	netpath_ctx_destroy(call->ctx);
	return ret ? cli_failure(&err, call->options.json && !call->reported) : EXIT_SUCCESS;
}

static int run(int argc, char **argv)
{
	struct store_call call = { .opts.size = sizeof(call.opts) };
	int ret = run_call(&call, argc, argv);

	free(call.server);
	return ret;
}

const struct command store_command = {
	.name = "store",
	.summary = "keep blocks on disk under keys, and serve them",
	.help = "usage: netpath store put|get STORE KEY FILE\n"
		"       netpath store delete STORE KEY...\n"
		"       netpath store drop STORE --model LABEL\n"
		"       netpath store ls|models|stat|check STORE\n"
		"       netpath store serve --dir DIR --listen ADDR\n"
		"       netpath store serve --ram SIZE --listen ADDR\n"
		"       netpath store format --dir DIR\n"
		"\n"
		"STORE is --dir DIR or --connect ADDR. A KEY is 64 hex digits, or else a name,\n"
		"which is hashed. FILE may be '-'. check reads every block. format erases DIR's\n"
		"store, or the whole device; a directory needs no format.\n"
		"\n"
		"  --dir DIR           a directory, or a block device\n"
		"  --connect ADDR      where 'netpath store serve' listens; several, separated\n"
		"                      by commas, or a name of several, act as one store\n"
		"  --model LABEL       put: tag the block; drop: delete all that have this tag\n"
		"  --ram SIZE          serve a store that lives in so much host memory alone\n"
		"  --http ADDR         serve /health and /metrics there, to anyone who connects\n"
		"  --capacity SIZE     evict beyond this; remembered; default half of the free\n"
		"                      space, or the device less up to 8 GiB\n"
		"  --evict             let a lower capacity evict the blocks used least recently\n"
		"  --dram SIZE         keep the blocks used last in host memory too\n"
		"  --depth N           disk requests in flight, up to 256; default 32\n"
		"  --sqpoll            let a kernel thread submit them\n"
		"  --take-over         open a device that a dead host did not close\n",
	.transfers = true,
	.run = run,
};
