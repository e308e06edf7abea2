// SPDX-License-Identifier: MIT
/* The public calls on a store of either kind. */
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/parse.h"
#include "base/thread.h"
#include "store/store.h"

static int check_span(const struct netpath_store *store, const struct netpath_store_span *span,
		      size_t index, struct netpath_error *err)
{
	if (!span->region || netpath_region_ctx(span->region) != store->ctx)
		return np_fail(err, -EINVAL,
			       "each span of block %zu needs a region of the store's context",
			       index);
	if (!np_range_ok(span->offset, span->length, netpath_region_length(span->region)))
		return np_fail(err, -ERANGE,
			       "a span of block %zu ends past the %llu bytes of its region", index,
			       (u64)netpath_region_length(span->region));
	if (!netpath_region_can_copy(span->region))
		return np_fail(
			err, -EOPNOTSUPP,
			"a region of block %zu cannot be copied, since its dma-buf refuses mmap()",
			index);
	return 0;
}

static int measure_block(const struct netpath_store *store, struct netpath_store_block *block,
			 size_t index, struct netpath_error *err)
{
	if (block->nr_spans > NETPATH_STORE_MAX_SPANS)
		return np_fail(err, -E2BIG, "block %zu has %u spans; the limit is %d", index,
			       block->nr_spans, NETPATH_STORE_MAX_SPANS);
	if (block->nr_spans && !block->spans)
		return np_fail(err, -EINVAL, "the spans of block %zu are NULL", index);
	for (u32 i = 0; i < block->nr_spans; i++) {
		int ret = check_span(store, &block->spans[i], index, err);

		if (ret)
			return ret;
		if (!np_range_ok(block->length, block->spans[i].length, NETPATH_STORE_MAX_BLOCK))
			return np_fail(err, -E2BIG,
				       "block %zu exceeds the limit of 4 GiB; split it", index);
		block->length += block->spans[i].length;
	}
	return 0;
}

static int read_model(char name[NP_MODEL_TEXT], const char *given, struct netpath_error *err)
{
	if (np_trim_copy(name, NP_MODEL_TEXT, given ?: ""))
		return 0;
	return np_fail(err, -E2BIG, "a model's label has at most %d bytes, not %zu; shorten it",
		       NETPATH_STORE_MAX_MODEL_NAME, strlen(given ?: ""));
}

static int check_count(size_t count, const void *array, const char *what, struct netpath_error *err)
{
	if (count && !array)
		return np_fail(err, -EINVAL, "the %s are NULL", what);
	if (count > UINT32_MAX)
		return np_fail(err, -E2BIG, "a call takes fewer than 2^32 %s", what);
	return 0;
}

static int prepare(const struct netpath_store *store, struct np_block_batch *all,
		   char model[NP_MODEL_TEXT], struct netpath_error *err)
{
	int ret = read_model(model, all->model, err);

	all->model = model;
	if (all->written)
		memset(all->written, 0, all->count);
	if (all->flags & ~NETPATH_STORE_PUT_IF_ABSENT)
		ret = np_fail(err, -EINVAL, "a flag is unknown to this library");
	for (size_t i = 0; i < all->count; i++) {
		all->blocks[i].status = 0;
		all->blocks[i].length = 0;
		if (!ret && all->op != NP_STORE_VERIFY)
			ret = measure_block(store, &all->blocks[i], i, err);
	}
	return ret;
}

/* Neighbouring spans often share a region, so each run of them counts once. */
static void for_each_region(const struct np_block_batch *all, void (*fn)(struct netpath_region *))
{
	struct netpath_region *last = NULL;

	for (size_t i = 0; i < all->count && all->op != NP_STORE_VERIFY; i++) {
		for (u32 span = 0; span < all->blocks[i].nr_spans; span++) {
			if (all->blocks[i].spans[span].region == last)
				continue;
			last = all->blocks[i].spans[span].region;
			fn(last);
		}
	}
}

static int run_call(struct netpath_store *store, const struct np_block_batch *given,
		    struct netpath_error *err)
{
	struct netpath_store_block *blocks = given->blocks;
	struct np_store_call call = { *given };
	struct np_block_batch *all = &call.all;
	char model[NP_MODEL_TEXT];
	size_t count = all->count;
	struct netpath_error why;
	int ret = check_count(count, blocks, "blocks", err);

	if (ret)
		return ret;
	if (prepare(store, all, model, &why)) {
		all->failure = why;
		np_blocks_fail(all, &why);
	} else {
		for_each_region(all, netpath_region_hold);
		store->ops->run(store, &call);
		for_each_region(all, netpath_region_release);
	}
	for (size_t i = 0; i < count; i++)
		if (blocks[i].status && blocks[i].status != -EMSGSIZE &&
		    blocks[i].status != -EBADMSG)
			blocks[i].length = 0;
	if (err && all->failure.code)
		*err = all->failure;
	return all->failure.code;
}

int netpath_store_put(struct netpath_store *store, struct netpath_store_block *blocks, size_t count,
		      uint32_t flags, struct netpath_error *err)
{
	return run_call(store, &(struct np_block_batch){ NP_STORE_PUT, flags, blocks, count }, err);
}

int netpath_store_put_with(struct netpath_store *store, struct netpath_store_block *blocks,
			   size_t count, const struct netpath_store_put_opts *given,
			   struct netpath_error *err)
{
	struct np_block_batch all = { NP_STORE_PUT, 0, blocks, count };
	struct netpath_store_put_opts opts;
	int ret = np_opts_read(&opts, sizeof(opts), given, err);

	if (ret)
		return ret;
	if (opts.reserved)
		return np_fail(err, -EINVAL, "an option is unknown to this library");
	all.flags = opts.flags;
	all.written = opts.written;
	all.model = opts.model;
	return run_call(store, &all, err);
}

int netpath_store_get(struct netpath_store *store, struct netpath_store_block *blocks, size_t count,
		      struct netpath_error *err)
{
	return run_call(store, &(struct np_block_batch){ NP_STORE_GET, 0, blocks, count }, err);
}

int netpath_store_verify(struct netpath_store *store, struct netpath_store_block *blocks,
			 size_t count, struct netpath_error *err)
{
	return run_call(store, &(struct np_block_batch){ NP_STORE_VERIFY, 0, blocks, count }, err);
}

/* Returns how many were found; for NP_LOOKUP_LEADING, before the first that was not. */
static int64_t count_keys(struct netpath_store *store, struct np_key_batch batch,
			  struct netpath_error *err)
{
	int ret = check_count(batch.count, batch.keys, "keys", err);
	int64_t total = 0;
	bool *own = NULL;

	if (ret || !batch.count)
		return ret;
	if (!batch.found)
		batch.found = own = malloc(batch.count);
	if (!batch.found)
		return np_fail_nomem(err);
	memset(batch.found, 0, batch.count);
	ret = np_interrupted(err) ?: store->ops->run_keys(store, &batch, err);
	for (size_t i = 0;
	     i < batch.count && (batch.found[i] || !(batch.flags & NP_LOOKUP_LEADING)); i++)
		total += batch.found[i];
	free(own);
	return ret ?: total;
}

int64_t netpath_store_prefix(struct netpath_store *store, const struct netpath_store_key *keys,
			     size_t count, struct netpath_error *err)
{
	struct np_key_batch batch = { NP_STORE_LOOKUP, NP_LOOKUP_LEADING, keys, count };

	return count_keys(store, batch, err);
}

int64_t netpath_store_contains(struct netpath_store *store, const struct netpath_store_key *keys,
			       size_t count, uint32_t flags, bool *found, struct netpath_error *err)
{
	struct np_key_batch batch = { NP_STORE_LOOKUP, flags, keys, count };

	if (flags & ~NETPATH_STORE_PEEK)
		return np_fail(err, -EINVAL, "a flag is unknown to this library");
	batch.found = found;
	return count_keys(store, batch, err);
}

int64_t netpath_store_delete(struct netpath_store *store, const struct netpath_store_key *keys,
			     size_t count, struct netpath_error *err)
{
	return count_keys(store, (struct np_key_batch){ NP_STORE_DELETE, 0, keys, count }, err);
}

int64_t netpath_store_drop(struct netpath_store *store, const char *model,
			   struct netpath_error *err)
{
	char name[NP_MODEL_TEXT];
	int ret = read_model(name, model, err);

	if (!ret && !*name)
		return np_fail(err, -EINVAL, "name the model to drop, by the label of its puts");
	return ret ?: store->ops->drop(store, name, err);
}

struct inquiry {
	struct netpath_store *store;
	const struct netpath_store_key *keys;
	size_t count;
	np_flag_t interrupt;
	pthread_t thread;
	bool threaded;
	int64_t prefix;
	struct netpath_error err;
};

static void *inquire(void *data)
{
	struct inquiry *inquiry = data;

	netpath_interrupt_on(inquiry->interrupt);
	inquiry->prefix =
		netpath_store_prefix(inquiry->store, inquiry->keys, inquiry->count, &inquiry->err);
	return NULL;
}

int64_t netpath_store_longest_prefix(struct netpath_store *const *stores, size_t nr_stores,
				     const struct netpath_store_key *keys, size_t count,
				     size_t *best, struct netpath_error *err)
{
	struct inquiry *all;
	int64_t prefix;

	if (!stores || !nr_stores || nr_stores > NETPATH_MAX_PEERS)
		return np_fail(err, -EINVAL, "give 1 to %d stores, not %zu", NETPATH_MAX_PEERS,
			       nr_stores);
	all = calloc(nr_stores, sizeof(*all));
	if (!all)
		return np_fail_nomem(err);
	for (size_t i = 0; i < nr_stores; i++) {
		all[i] = (struct inquiry){ stores[i], keys, count, np_interrupt_flag() };
		all[i].threaded = i && !np_thread_start(&all[i].thread, inquire, &all[i], NULL);
	}
	*best = 0;
	for (size_t i = 0; i < nr_stores; i++) {
		if (all[i].threaded)
			pthread_join(all[i].thread, NULL);
		else
			inquire(&all[i]);
		if (all[i].prefix >= 0 && all[i].prefix > all[*best].prefix)
			*best = i;
	}
	prefix = all[*best].prefix;
	if (prefix < 0 && err)
		*err = all->err;
	free(all);
	return np_interrupted(err) ?: prefix;
}

int64_t netpath_store_list(struct netpath_store *store, const struct netpath_store_key *after,
			   struct netpath_store_block *blocks, size_t capacity,
			   struct netpath_error *err)
{
	if (!blocks || !capacity)
		return np_fail(err, -EINVAL, "a list needs room for at least one block");
	return store->ops->list(store, after, blocks, min_u64(capacity, NP_BATCH_BLOCKS), err);
}

int64_t netpath_store_list_models(struct netpath_store *store, const char *after,
				  struct netpath_store_model *models, size_t capacity,
				  struct netpath_error *err)
{
	char last[NP_MODEL_TEXT];
	int ret = read_model(last, after, err);

	if (!models || !capacity)
		return np_fail(err, -EINVAL, "a list needs room for at least one model");
	return ret   ?:
		       store->ops->models(store, last, models, min_u64(capacity, NP_BATCH_BLOCKS),
					  err);
}

int netpath_store_get_stats(struct netpath_store *store, struct netpath_store_stats *result,
			    struct netpath_error *err)
{
	struct netpath_store_stats stats = {};
	int ret = store->ops->stats(store, &stats, err);

	return ret ?: np_sized_deliver(result, &stats, sizeof(stats), err);
}

int netpath_store_serve(struct netpath_store *store, const char *address, struct netpath_error *err)
{
	if (!store->ops->serve)
		return np_fail(err, -EOPNOTSUPP,
			       "this store is another process's; serve it where it was opened");
	return store->ops->serve(store, address, err);
}

void netpath_store_close(struct netpath_store *store)
{
	if (store && store->generation == np_fork_generation())
		store->ops->close(store);
}
