// SPDX-License-Identifier: MIT
/* The actions on blocks that the user names. */
#include <sodium.h>
#include <stdio.h>

#include "cli/json.h"
#include "cli/region_file.h"
#include "cli/store/store.h"

struct netpath_store_key store_parse_key(const char *text)
{
	struct netpath_store_key key;
	size_t length = strlen(text);

	if (length != NP_KEY_TEXT - 1 ||
	    sodium_hex2bin(key.bytes, sizeof(key.bytes), text, length, NULL, NULL, NULL))
		netpath_store_name_key(text, length, &key);
	return key;
}

static void report(const struct store_call *call, const struct netpath_store_block *block,
		   const char *verb)
{
	struct netpath_ctx_stats stats = { .size = sizeof(stats) };
	char key[NP_KEY_TEXT], size[CLI_SIZE_TEXT];
	struct json json = {};

	np_key_format(&block->key, key);
	if (!call->options.json) {
		if (call->options.verbose)
			fprintf(stderr, "netpath: %s %s as %s\n", verb,
				cli_format_size(block->length, size), key);
		return;
	}
	netpath_ctx_get_stats(call->ctx, &stats);
	json_open(&json, NULL, '{');
	json_string(&json, "key", key);
	json_uint(&json, "bytes", block->length);
	json_uint(&json, "devmem_bytes", stats.devmem_bytes);
	json_uint(&json, "bounced_bytes", stats.bounced_bytes);
	json_close(&json, '}');
}

int store_put(struct store_call *call, struct netpath_error *err)
{
	struct netpath_store_span span = {};
	struct netpath_store_block block = { store_parse_key(call->operands[0]), &span };
	struct netpath_store_put_opts opts = { .size = sizeof(opts), .model = call->model };
	int ret = region_file_load(call->ctx, call->operands[1], NETPATH_STORE_MAX_BLOCK,
				   &span.region, err);

	if (ret)
		return ret;
	block.nr_spans = 1;
	span.length = netpath_region_length(span.region);
	ret = netpath_store_put_with(call->store, &block, 1, &opts, err);
	if (!ret && call->directory)
		ret = np_store_confirm(call->store, err);
	if (!ret)
		report(call, &block, "stored");
	return ret;
}

static int load(struct store_call *call, struct netpath_store_block *block,
		struct netpath_store_span *span, struct netpath_error *err)
{
	/* Asking for no bytes tells how many there are. */
	int ret = netpath_store_get(call->store, block, 1, err);

	if (ret == -ENOENT)
		return np_fail(
			err, ret,
			"the store has no block '%.100s': it was never put, or was deleted or evicted",
			call->operands[0]);
	if (ret != -EMSGSIZE)
		return ret;
	span->length = block->length;
	block->nr_spans = 1;
	return netpath_region_alloc(call->ctx, span->length, 0, &span->region, err) ?:
		       netpath_store_get(call->store, block, 1, err);
}

static bool is_part_of_store(const char *name, const char *directory)
{
	char catalog[PATH_MAX], blocks[PATH_MAX];

	snprintf(catalog, sizeof(catalog), "%s/" NP_CATALOG_FILE, directory);
	snprintf(blocks, sizeof(blocks), "%s/" NP_BLOCKS_FILE, directory);
	return is_same_file(name, directory) || is_same_file(name, catalog) ||
	       is_same_file(name, blocks);
}

int store_get(struct store_call *call, struct netpath_error *err)
{
	struct netpath_store_span span = {};
	struct netpath_store_block block = { store_parse_key(call->operands[0]), &span };
	struct output_file file;
	int ret;

	if (call->directory && is_part_of_store(call->operands[1], call->directory))
		return np_fail(err, -EINVAL, "%s is part of the store; name another file",
			       call->operands[1]);
	ret = output_file_open(&file, call->operands[1], err);
	if (!ret)
		ret = load(call, &block, &span, err);
	if (!ret)
		ret = region_file_save(span.region, &file, err);
	output_file_close(&file);
	if (!ret && call->directory)
		np_store_record_use(call->ctx, call->directory, &block.key);
	if (!ret)
		report(call, &block, "loaded");
	return ret;
}

static void report_deleted(int64_t deleted)
{
	struct json json = {};

	json_open(&json, NULL, '{');
	json_uint(&json, "deleted", deleted);
	json_close(&json, '}');
}

int store_delete(struct store_call *call, struct netpath_error *err)
{
	struct netpath_store_key *keys = calloc(call->nr_operands, sizeof(*keys));
	int64_t deleted;

	if (!keys)
		return np_fail_nomem(err);
	for (int i = 0; i < call->nr_operands; i++)
		keys[i] = store_parse_key(call->operands[i]);
	deleted = netpath_store_delete(call->store, keys, call->nr_operands, err);
	free(keys);
	if (deleted < 0)
		return (int)deleted;
	if (call->options.json)
		report_deleted(deleted);
	else
		printf("deleted %lld of %d\n", (long long)deleted, call->nr_operands);
	return 0;
}

struct printed_label {
	const char *text;
	char name[NETPATH_STORE_MAX_MODEL_NAME + 1];
};

static void match_printed_label(const struct netpath_store_model *model, void *data)
{
	struct printed_label *label = data;
	char text[LABEL_TEXT];

	if (!strcmp(store_escape_label(model->name, text), label->text))
		memcpy(label->name, model->name, sizeof(label->name));
}

int store_drop(struct store_call *call, struct netpath_error *err)
{
	int64_t deleted = netpath_store_drop(call->store, call->model, err);
	struct printed_label label = { call->model };

	/* It may have been pasted from the output of "models". */
	if (!deleted)
		deleted = store_for_each_model(call->store, match_printed_label, &label, err);
	if (!deleted && *label.name)
		deleted = netpath_store_drop(call->store, label.name, err);
	if (deleted < 0)
		return (int)deleted;
	if (call->options.json)
		report_deleted(deleted);
	else
		printf("deleted %lld %s%s\n", (long long)deleted, deleted == 1 ? "block" : "blocks",
		       deleted ? "" : "; 'netpath store models' lists the labels");
	return 0;
}
