// SPDX-License-Identifier: MIT
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/output_file.h"
#include "cli/store/store.h"

#define SIZE_WANTED "a size, such as 64G or 1.5TiB"

static const char *take_option(int option, const char *value, void *data)
{
	struct store_call *call = data;
	u64 number;

	switch (option) {
	case OPTION_DIR:
		call->directory = value;
		return *value ? NULL : "a directory or a block device";
	case OPTION_CONNECT:
		return option_append(&call->server, value);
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
		return cli_usage_error("%s takes %s", action->name, action->operands);
	if (call->ram && (action->run != serve || call->directory || call->server ||
			  opts->capacity || opts->dram))
		return cli_usage_error(
			"--ram is for serve, in place of --dir, --capacity and --dram");
	if (action->run == store_drop ? !call->model : call->model && action->run != store_put)
		return cli_usage_error("drop needs --model LABEL, and only put takes it too");
	if (action->run == serve && !call->ram && (!call->directory || call->server))
		return cli_usage_error("serve needs --dir DIR or --ram SIZE, and no --connect");
	if (!call->ram && (!call->directory == !call->server || (needs_disk && call->server)))
		return cli_usage_error("%s needs %s", action->name,
				       needs_disk ? "--dir DIR, and no --connect" :
						    "either --dir DIR or --connect ADDR");
	if (!call->listen == (action->run == serve))
		return cli_usage_error("serve, and only that, takes --listen ADDR");
	if (call->http && action->run != serve)
		return cli_usage_error("only serve takes --http ADDR");
	if (call->http && transfer_options_check_address(call->http) != OPTIONS_PARSED)
		return EXIT_USAGE;
	if (call->server && (opts->flags || opts->depth || opts->capacity || opts->dram))
		return cli_usage_error(
			"the server decides how its disk is used; give that option to it");
	if (opts->flags & NETPATH_STORE_EVICT && !opts->capacity)
		return cli_usage_error("--evict goes with --capacity");
	if (opts->capacity && !needs_disk && action->run != store_put)
		return cli_usage_error("only put, format and serve take --capacity");
	if (action->run == store_get && call->options.json &&
	    output_file_shares(call->operands[1], STDOUT_FILENO))
		return cli_usage_error("the block and --json cannot share standard output");
	if (call->server && np_store_check_addresses(call->server, &err))
		return cli_usage_error("%s", err.message);
	return call->listen ? transfer_options_check_address(call->listen) : OPTIONS_PARSED;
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

	ret = transfer_options_parse(argc, argv, &call->options, take_option, call);
	if (ret != OPTIONS_PARSED)
		return ret;
	while (optind == argc || strcmp(argv[optind], action->name) != 0)
		if (++action == actions + ARRAY_SIZE(actions))
			return cli_usage_error(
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

int store_main(int argc, char **argv)
{
	struct store_call call = { .opts.size = sizeof(call.opts) };
	int ret = run_call(&call, argc, argv);

	free(call.server);
	return ret;
}
