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
		json_string(json, "errno", strerrorname_np(-ret) ?: "EIO");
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

/* In the order of struct netpath_store_stats. */
static const char *const counters[] = {
	"capacity",
	"blocks",
	"bytes",
	"dram_bytes",
	"puts",
	"hits",
	"misses",
	"evictions",
	"written_bytes",
	"read_bytes",
	"dram_read_bytes",
	"damaged",
	"lost_records",
	"disk_full",
	"disk_errors",
	"io_uring",
	"direct_io",
	"registered_buffers",
	"sqpoll",
};

_Static_assert(ARRAY_SIZE(counters) == NP_STORE_COUNTERS, "a counter has no name");

/* The last ones are 0 or 1. */
#define NR_FEATURES 4

int store_stat(struct store_call *call, struct netpath_error *err)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	int ret = netpath_store_get_stats(call->store, &stats, err);
	struct json json = {};

	if (ret)
		return ret;
	if (!call->options.json) {
		for (size_t i = 0; i < ARRAY_SIZE(counters); i++)
			printf("%-19s %llu\n", counters[i], (u64)*np_store_counter(&stats, i));
		return 0;
	}
	json_open(&json, NULL, '{');
	for (size_t i = 0; i < ARRAY_SIZE(counters); i++) {
		u64 value = *np_store_counter(&stats, i);

		if (i < ARRAY_SIZE(counters) - NR_FEATURES)
			json_uint(&json, counters[i], value);
		else
			json_bool(&json, counters[i], value);
	}
	json_close(&json, '}');
	return 0;
}
