// SPDX-License-Identifier: MIT
/* The actions that look at a whole store. */
#include <stdio.h>

#include "cli/json.h"
#include "cli/store/store.h"

/* A page of the store's blocks. Starts out zeroed. */
struct page {
	int64_t count;
	struct netpath_store_block blocks[NP_BATCH_BLOCKS];
};

/* Returns the count, which is 0 at the end. */
static int turn_page(struct store_call *call, struct page *page, struct netpath_error *err)
{
	struct netpath_store_key last = page->blocks[page->count ? page->count - 1 : 0].key;

	page->count = cli_check_interrupted(err) ?:
			      netpath_store_list(call->store, page->count ? &last : NULL,
						 page->blocks, NP_BATCH_BLOCKS, err);
	return (int)page->count;
}

static void begin_list(struct store_call *call, struct json *json, const char *name)
{
	call->reported = true;
	if (!call->options.json)
		return;
	json_open(json, NULL, '{');
	json_open(json, name, '[');
}

static void print_block(const struct store_call *call, struct json *json,
			const struct netpath_store_block *block, const char *remark)
{
	char key[NP_KEY_TEXT];

	np_key_format(&block->key, key);
	if (!call->options.json) {
		printf("%s %llu%s\n", key, (u64)block->length, remark);
		return;
	}
	json_open(json, NULL, '{');
	json_string(json, "key", key);
	json_uint(json, "bytes", block->length);
	json_close(json, '}');
}

static void end_object(struct json *json, int ret, const struct netpath_error *err)
{
	if (ret) {
		json_string(json, "error", err->message);
		json_errno(json, "errno", ret);
	}
	json_close(json, '}');
}

int store_list(struct store_call *call, struct netpath_error *err)
{
	static struct page page;
	struct json json = {};
	int ret;

	begin_list(call, &json, "blocks");
	while ((ret = turn_page(call, &page, err)) > 0)
		for (int i = 0; i < ret; i++)
			print_block(call, &json, &page.blocks[i], "");
	if (call->options.json) {
		json_close(&json, ']');
		end_object(&json, ret, err);
	}
	return ret;
}

static int check_page(struct store_call *call, struct json *json, struct page *page, u64 *damaged,
		      struct netpath_error *err)
{
	int ret = netpath_store_verify(call->store, page->blocks, page->count, err);

	for (int64_t i = 0; i < page->count; i++) {
		int status = page->blocks[i].status;

		if (status == -EBADMSG || status == -EIO) {
			print_block(call, json, &page->blocks[i], " damaged");
			++*damaged;
		} else if (status && status != -ENOENT) {
			return ret;
		}
	}
	return 0;
}

static int verdict(u64 damaged, u64 lost_records, struct netpath_error *err)
{
	if (lost_records)
		return np_fail(
			err, -EBADMSG,
			"the catalog is damaged, and the blocks stored before the damage are gone; the next write repairs it");
	if (damaged)
		return np_fail(err, -EBADMSG, "%llu %s damaged; put again or delete what is listed",
			       damaged, damaged == 1 ? "block is" : "blocks are");
	return 0;
}

int store_check(struct store_call *call, struct netpath_error *err)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	u64 checked = 0, damaged = 0;
	static struct page page;
	struct json json = {};
	int ret = netpath_store_get_stats(call->store, &stats, err);

	if (ret)
		return ret;
	begin_list(call, &json, "damaged");
	while (!ret && (ret = turn_page(call, &page, err)) > 0) {
		checked += page.count;
		ret = check_page(call, &json, &page, &damaged, err);
	}
	ret = ret ?: verdict(damaged, stats.lost_records, err);
	if (call->options.json) {
		json_close(&json, ']');
		json_uint(&json, "checked", checked);
		json_uint(&json, "lost_records", stats.lost_records);
		end_object(&json, ret, err);
	} else if (!ret) {
		printf("%llu %s intact\n", checked, checked == 1 ? "block is" : "blocks are");
	}
	return ret;
}

int store_for_each_model(struct netpath_store *store,
			 void (*fn)(const struct netpath_store_model *model, void *data),
			 void *data, struct netpath_error *err)
{
	struct netpath_store_model page[64], last = {};
	int64_t count;

	while ((count = netpath_store_list_models(store, last.name, page, ARRAY_SIZE(page), err)) >
	       0) {
		for (int64_t i = 0; i < count; i++)
			fn(&page[i], data);
		last = page[count - 1];
	}
	return (int)count;
}

const char *store_escape_label(const char *name, char text[LABEL_TEXT])
{
	char *at = text;

	for (; *name; name++) {
		if (*name >= ' ' && *name <= '~' && *name != '\\')
			*at++ = *name;
		else
			at += sprintf(at, "\\x%02x", (u8)*name);
	}
	*at = '\0';
	return text;
}

/* With no @json, as a line. */
static void print_model(const struct netpath_store_model *model, void *json)
{
	char label[LABEL_TEXT];

	if (!json) {
		printf("%llu %llu %s\n", (u64)model->blocks, (u64)model->bytes,
		       store_escape_label(model->name, label));
		return;
	}
	json_open(json, NULL, '{');
	json_string(json, "model", model->name);
	json_uint(json, "blocks", model->blocks);
	json_uint(json, "bytes", model->bytes);
	json_close(json, '}');
}

int store_models(struct store_call *call, struct netpath_error *err)
{
	struct json json = {};
	int ret;

	begin_list(call, &json, "models");
	ret = store_for_each_model(call->store, print_model, call->options.json ? &json : NULL,
				   err);
	if (call->options.json) {
		json_close(&json, ']');
		end_object(&json, ret, err);
	}
	return ret;
}

const struct store_counter store_counters[] = {
	{ "capacity", COUNTER_LEVEL, "capacity_bytes", "Bytes that the blocks may take." },
	{ "blocks", COUNTER_LEVEL, "blocks", "Blocks that the store holds." },
	{ "bytes", COUNTER_LEVEL, "used_bytes", "Bytes of the capacity that they take." },
	{ "dram_bytes", COUNTER_LEVEL, "dram_bytes", "Bytes with a copy in the DRAM tier." },
	{ "puts", COUNTER_TOTAL, "puts_total", "Blocks stored." },
	{ "hits", COUNTER_TOTAL, "hits_total", "Blocks loaded." },
	{ "misses", COUNTER_TOTAL, "misses_total", "Blocks that a get or a lookup did not find." },
	{ "evictions", COUNTER_TOTAL, "evictions_total", "Blocks dropped to make room." },
	{ "written_bytes", COUNTER_TOTAL, "written_bytes_total", "Bytes of blocks written." },
	{ "read_bytes", COUNTER_TOTAL, "read_bytes_total", "Bytes of blocks read from the disk." },
	{ "dram_read_bytes", COUNTER_TOTAL, "dram_read_bytes_total",
	  "Bytes of blocks read from the DRAM tier." },
	{ "damaged", COUNTER_TOTAL, "damaged_total", "Times that a block failed its checksum." },
	{ "lost_records", COUNTER_LEVEL, "lost_records",
	  "Catalog records found damaged at the start." },
	{ "disk_full", COUNTER_TOTAL, "disk_full_total", "Calls that found the disk full." },
	{ "disk_errors", COUNTER_TOTAL, "disk_errors_total", "Other failures of the disk." },
	{ "io_uring", COUNTER_FEATURE, "io_uring", "1 if io_uring is in use." },
	{ "direct_io", COUNTER_FEATURE, "direct_io", "1 if O_DIRECT is in use." },
	{ "registered_buffers", COUNTER_FEATURE, "registered_buffers",
	  "1 if io_uring has pinned buffers." },
	{ "sqpoll", COUNTER_FEATURE, "sqpoll", "1 if a kernel thread submits disk requests." },
	{ "lookups", COUNTER_TOTAL, "lookups_total", "Keys that were looked up." },
	{ "lookup_hits", COUNTER_TOTAL, "lookup_hits_total", "Keys that a lookup found." },
	{ "servers", COUNTER_LEVEL },
};

int store_stat(struct store_call *call, struct netpath_error *err)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	int ret = netpath_store_get_stats(call->store, &stats, err);
	struct json json = {};

	if (ret)
		return ret;
	if (!call->options.json) {
		for (size_t i = 0; i < NP_STORE_COUNTERS; i++)
			printf("%-19s %llu\n", store_counters[i].name,
			       (u64)*np_store_counter(&stats, i));
		return 0;
	}
	json_open(&json, NULL, '{');
	for (size_t i = 0; i < NP_STORE_COUNTERS; i++) {
		u64 value = *np_store_counter(&stats, i);

		if (store_counters[i].kind != COUNTER_FEATURE)
			json_uint(&json, store_counters[i].name, value);
		else
			json_bool(&json, store_counters[i].name, value);
	}
	json_close(&json, '}');
	return 0;
}
