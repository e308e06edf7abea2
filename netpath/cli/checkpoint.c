// SPDX-License-Identifier: MIT
/* netpath checkpoint: look into a log, which it never changes. */
#include <netpath_checkpoint.h>
#include <stdio.h>
#include <unistd.h>

#include "cli/json.h"
#include "cli/options.h"
#include "cli/region_file.h"

struct call {
	struct transfer_options options;
	u64 epoch;
	char **operands; /* after the log */
	struct netpath_ctx *ctx;
	struct netpath_checkpointer *log;
};

static const char *const tracking_names[] = { "opaque", "paged", "immutable" };

static bool next_checkpoint(struct call *call, u64 from, struct netpath_checkpoint_info *info)
{
	info->size = sizeof(*info);
	return !netpath_checkpoint_get_next(call->log, from, info, NULL);
}

static int get_region(struct call *call, u32 number, struct netpath_checkpoint_region *region,
		      struct netpath_error *err)
{
	region->size = sizeof(*region);
	return netpath_checkpoint_get_region(call->log, call->epoch, number, region, err);
}

static void list_as_json(struct call *call)
{
	struct netpath_checkpoint_region region;
	struct netpath_checkpoint_info info;
	struct json json = {};

	json_open(&json, NULL, '{');
	json_open(&json, "checkpoints", '[');
	for (u64 from = 0; next_checkpoint(call, from, &info); from = info.epoch + 1) {
		json_open(&json, NULL, '{');
		json_uint(&json, "epoch", info.epoch);
		json_uint(&json, "time_ns", info.time_ns);
		json_bool(&json, "full", info.full);
		json_uint(&json, "bytes", info.bytes);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_open(&json, "regions", '[');
	for (u32 i = 0; !get_region(call, i, &region, NULL); i++) {
		json_open(&json, NULL, '{');
		json_string(&json, "name", region.full_name);
		json_uint(&json, "bytes", region.length);
		json_string(&json, "tracking", tracking_names[region.tracking]);
		json_uint(&json, "page_size", region.page_size);
		json_close(&json, '}');
	}
	json_close(&json, ']');
	json_close(&json, '}');
}

static void list_as_text(struct call *call)
{
	struct netpath_checkpoint_region region;
	struct netpath_checkpoint_info info;

	printf("%10s  %-20s  %-5s  %12s\n", "EPOCH", "TIME", "KIND", "BYTES");
	for (u64 from = 0; next_checkpoint(call, from, &info); from = info.epoch + 1) {
		time_t seconds = (time_t)(info.time_ns / NSEC_PER_SEC);
		char when[32] = "";
		struct tm parts;

		strftime(when, sizeof(when), "%FT%TZ", gmtime_r(&seconds, &parts));
		printf("%10llu  %-20s  %-5s  %12llu\n", (u64)info.epoch, when,
		       info.full ? "full" : "delta", (u64)info.bytes);
	}
	for (u32 i = 0; !get_region(call, i, &region, NULL); i++) {
		if (!i)
			printf("\n%12s  %-9s  %8s  %s\n", "BYTES", "TRACKING", "PAGE", "REGION");
		printf("%12llu  %-9s  %8u  %s\n", (u64)region.length,
		       tracking_names[region.tracking], region.page_size, region.full_name);
	}
}

static int list(struct call *call, struct netpath_error *err)
{
	struct netpath_checkpoint_region region;
	int ret = get_region(call, 0, &region, err);
	struct netpath_checkpoint_info info;

	/* A log that has lost all its checkpoints must not look new. */
	if ((ret && call->epoch != NETPATH_CHECKPOINT_LATEST) ||
	    (ret == -EBADMSG && !next_checkpoint(call, 0, &info)))
		return ret;
	if (call->options.json)
		list_as_json(call);
	else
		list_as_text(call);
	return 0;
}

/* Checking the last of a chain checks all of it. */
static int verify_all(struct call *call, u64 *count, struct netpath_error *err)
{
	struct netpath_checkpoint_info info;
	u64 last = 0;
	int ret = 0;

	for (u64 from = 0; !ret && next_checkpoint(call, from, &info); from = info.epoch + 1) {
		if (*count && info.full)
			ret = netpath_checkpoint_verify(call->log, last, err);
		/* A checkpoint that has left no trace shows only in the gap. */
		if (!ret && info.epoch > from &&
		    netpath_checkpoint_verify(call->log, info.epoch - 1, err) == -EBADMSG)
			ret = -EBADMSG;
		last = info.epoch;
		++*count;
	}
	return ret ?: netpath_checkpoint_verify(call->log, NETPATH_CHECKPOINT_LATEST, err);
}

static int verify(struct call *call, struct netpath_error *err)
{
	u64 count = call->epoch != NETPATH_CHECKPOINT_LATEST;
	struct json json = {};
	int ret = count ? netpath_checkpoint_verify(call->log, call->epoch, err) :
			  verify_all(call, &count, err);

	if (ret)
		return ret;
	if (!call->options.json) {
		printf("%llu %s intact\n", count, count == 1 ? "checkpoint is" : "checkpoints are");
		return 0;
	}
	json_open(&json, NULL, '{');
	json_uint(&json, "checked", count);
	json_close(&json, '}');
	return 0;
}

static int restore_region(struct call *call, struct netpath_region **region,
			  struct netpath_checkpoint_info *info, struct netpath_error *err)
{
	struct netpath_checkpoint_region shape;
	const char *name = call->operands[0];
	u32 number = 0;
	int ret;

	while (!(ret = get_region(call, number, &shape, err)) && strcmp(shape.full_name, name) != 0)
		number++;
	if (ret && number)
		return np_fail(err, ret,
			       "there is no region '%.100s'; 'netpath checkpoint ls' lists them",
			       name);
	ret = ret ?: netpath_region_alloc(call->ctx, shape.length, 0, region, err);
	if (!ret)
		ret = netpath_checkpoint_add(call->log, name, *region, NETPATH_CHECKPOINT_IMMUTABLE,
					     0, err);
	return ret ?: netpath_checkpoint_restore(call->log, call->epoch, info, err);
}

static int restore(struct call *call, struct netpath_error *err)
{
	struct netpath_checkpoint_info info = { .size = sizeof(info) };
	struct netpath_region *region = NULL;
	struct output_file file;
	struct json json = {};
	int ret = restore_region(call, &region, &info, err);

	if (ret)
		return ret;
	ret = output_file_open(&file, call->operands[1], err) ?:
								region_file_save(region, &file, err);
	output_file_close(&file);
	if (ret || !call->options.json)
		return ret;
	json_open(&json, NULL, '{');
	json_uint(&json, "epoch", info.epoch);
	json_uint(&json, "bytes", netpath_region_length(region));
	json_close(&json, '}');
	return 0;
}

static const struct action {
	const char *name;
	int (*run)(struct call *call, struct netpath_error *err);
	int nr_operands;
} actions[] = { { "ls", list, 1 }, { "verify", verify, 1 }, { "restore", restore, 3 } };

static const char *take_option(int option, const char *value, void *data)
{
	struct call *call = data;

	if (option == OPTION_JSON)
		call->options.json = true;
	else if (!cli_parse_number(value, 0, NETPATH_CHECKPOINT_LATEST - 1, &call->epoch))
		return "a number";
	return NULL;
}

int checkpoint_main(int argc, char **argv)
{
	struct netpath_checkpoint_opts opts = { sizeof(opts), NETPATH_CHECKPOINT_READ_ONLY };
	struct call call = { .options.ctx.size = sizeof(call.options.ctx),
			     .epoch = NETPATH_CHECKPOINT_LATEST };
	int ret = cli_parse_options(argc, argv, take_option, &call);
	const struct action *action = actions;
	struct netpath_error err;

	if (ret != OPTIONS_PARSED)
		return ret;
	while (argc - optind != 1 + action->nr_operands || strcmp(argv[optind], action->name) != 0)
		if (++action == actions + ARRAY_SIZE(actions))
			return cli_usage_error("say ls LOG, verify LOG or restore LOG REGION FILE");
	call.operands = argv + optind + 2;
	if (action->run == restore && call.options.json &&
	    output_file_shares(call.operands[1], STDOUT_FILENO))
		return cli_usage_error("the region and --json cannot share standard output");
	if (action->run == restore && is_same_file(call.operands[1], argv[optind + 1]))
		return cli_usage_error("FILE is the log itself; name another");
	if (action->run == restore)
		cli_catch_signals();

	ret = transfer_options_open(&call.options, &call.ctx, &err);
	if (!ret)
		ret = netpath_checkpoint_open(call.ctx, argv[optind + 1], &opts, &call.log, &err) ?:
			      action->run(&call, &err);
	netpath_checkpoint_close(call.log);
	netpath_ctx_destroy(call.ctx);
	return ret ? cli_failure(&err, call.options.json) : EXIT_SUCCESS;
}
