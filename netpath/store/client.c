// SPDX-License-Identifier: MIT
/* A store that another process serves. Each call has a connection to itself. */
#include "base/address.h"
#include "store/object_pool.h"
#include "store/store.h"

struct client {
	struct netpath_store store;
	struct np_object_pool connections;
	char address[];
};

/* The keys that let the server reach the spans of one batch, for that batch only. */
struct grants {
	u32 count;
	u32 nr_keys; /* fewer than @count only after a failure */
	u32 last; /* where the last search ended */
	struct netpath_region *regions[NP_BATCH_SPANS];
	struct netpath_key *keys[NP_BATCH_SPANS];
	/* The ranges of each region, which end at its entry in @ends. */
	struct netpath_range ranges[NP_BATCH_SPANS];
	u32 ends[NP_BATCH_SPANS + 1];
};

static struct client *client_of(struct netpath_store *store)
{
	return container_of(store, struct client, store);
}

static int take_connection(struct netpath_store *store, struct np_rpc **rpc,
			   struct netpath_error *err)
{
	struct client *client = client_of(store);
	int ret;

	*rpc = np_object_pool_take(&client->connections);
	if (*rpc && !np_rpc_poll(*rpc, NULL))
		return 0;
	np_rpc_close(*rpc);
	ret = np_service_connect(store->ctx, client->address, &np_store_service, rpc, err);
	if (ret)
		np_object_pool_return(&client->connections, NULL);
	return ret;
}

/* Returns @ret, unless the reply was cut short. */
static int64_t return_connection(struct netpath_store *store, struct np_rpc *rpc,
				 const struct np_reader *reply, int64_t ret,
				 struct netpath_error *err)
{
	struct client *client = client_of(store);
	struct netpath_error why;

	if (reply->bad) {
		ret = np_malformed(rpc, &why);
		np_error_set(err, (int)ret, "lost the store at %s: %s", client->address,
			     why.message);
		np_rpc_close(rpc);
	}
	np_object_pool_return(&client->connections, reply->bad ? NULL : rpc);
	return ret;
}

/* Blocks mostly list the same regions in the same order. Returns the count if it is new. */
static u32 find_grant(struct grants *grants, const struct netpath_region *region)
{
	for (u32 tried = 0; tried < grants->count; tried++) {
		if (grants->regions[grants->last] == region)
			return grants->last;
		grants->last = (grants->last + 1) % grants->count;
	}
	return grants->count;
}

static u32 nr_spans_sent(const struct np_block_batch *batch, size_t block)
{
	return batch->op == NP_STORE_VERIFY ? 0 : batch->blocks[block].nr_spans;
}

/* A counting sort of the spans, by region. */
static void gather_ranges(struct grants *grants, const struct np_block_batch *batch)
{
	for (size_t i = 0; i < batch->count; i++) {
		const struct netpath_store_span *span = batch->blocks[i].spans;

		for (u32 left = nr_spans_sent(batch, i); left--; span++) {
			u32 at = find_grant(grants, span->region);

			if (at == grants->count) {
				grants->regions[grants->count++] = span->region;
				grants->ends[at + 1] = 0;
			}
			grants->ends[at + 1]++;
		}
	}
	for (u32 i = 1; i < grants->count; i++)
		grants->ends[i] += grants->ends[i - 1];
	for (size_t i = 0; i < batch->count; i++) {
		const struct netpath_store_span *span = batch->blocks[i].spans;

		for (u32 left = nr_spans_sent(batch, i); left--; span++)
			grants->ranges[grants->ends[find_grant(grants, span->region)]++] =
				(struct netpath_range){ span->offset, span->length };
	}
}

static int grant(struct grants *grants, struct np_rpc *rpc, const struct np_block_batch *batch,
		 struct netpath_error *err)
{
	struct netpath_key_opts opts = { .size = sizeof(opts), .peer = rpc->peer };
	u32 rights = batch->op == NP_STORE_PUT ? NETPATH_KEY_READ : NETPATH_KEY_WRITE;
	int ret = 0;

	gather_ranges(grants, batch);
	for (u32 i = 0, start = 0; i < grants->count && !ret; start = grants->ends[i++]) {
		opts.ranges = grants->ranges + start;
		opts.nr_ranges = grants->ends[i] - start;
		ret = netpath_key_create(grants->regions[i], rights, &opts, &grants->keys[i], err);
		grants->nr_keys += !ret;
	}
	return ret;
}

static void put_batch(struct np_bytes *request, struct grants *grants,
		      const struct np_block_batch *batch)
{
	np_bytes_put(request, batch->flags, 4);
	np_bytes_put(request, grants->count, 4);
	np_bytes_put(request, batch->count, 4);
	for (u32 i = 0; i < grants->count; i++)
		np_put_key(request, grants->keys[i]);
	for (size_t i = 0; i < batch->count; i++) {
		const struct netpath_store_span *span = batch->blocks[i].spans;

		np_bytes_append(request, &batch->blocks[i].key, sizeof(batch->blocks[i].key));
		np_bytes_put(request, nr_spans_sent(batch, i), 4);
		for (u32 left = nr_spans_sent(batch, i); left--; span++) {
			np_bytes_put(request, find_grant(grants, span->region), 4);
			np_bytes_put(request, span->offset, 8);
			np_bytes_put(request, span->length, 8);
		}
	}
}

/* Fails only if the blocks did not get their statuses. */
static int exchange(struct netpath_store *store, struct np_block_batch *batch,
		    struct grants *grants, struct netpath_error *err)
{
	struct np_rpc *rpc;
	struct np_reader reply = {};
	struct netpath_error gravest;
	int ret = take_connection(store, &rpc, err);

	if (ret)
		return ret;
	ret = grant(grants, rpc, batch, err);
	if (ret)
		return (int)return_connection(store, rpc, &reply, ret, err);
	put_batch(np_rpc_begin(rpc, batch->op), grants, batch);
	if (np_request(rpc, &reply, &gravest) && !reply.bad)
		batch->failure = gravest;
	for (size_t i = 0; i < batch->count; i++) {
		batch->blocks[i].status = np_get_status(&reply);
		batch->blocks[i].length = np_get(&reply, 8);
		reply.bad |= batch->blocks[i].status && !batch->failure.code;
	}
	return (int)return_connection(store, rpc, &reply, 0, err);
}

static void client_run(struct netpath_store *store, struct np_block_batch *batch)
{
	struct grants *grants = malloc(sizeof(*grants));
	struct netpath_error why;
	int ret;

	/* It is large, and most batches use little of it. */
	if (grants)
		grants->count = grants->nr_keys = grants->last = grants->ends[0] = 0;
	ret = grants ? exchange(store, batch, grants, &why) : np_fail_nomem(&why);
	for (size_t i = 0; ret && i < batch->count; i++)
		np_block_fail(batch, i, &why);
	/* Whatever has become of the server, nothing lands after this. */
	for (u32 i = 0; grants && i < grants->nr_keys; i++)
		netpath_key_revoke(grants->keys[i]);
	free(grants);
}

/* Send the request, whose reply starts with a count of at most @limit. */
static int64_t request_count(struct np_rpc *rpc, struct np_reader *reply, u64 limit,
			     struct netpath_error *err)
{
	int ret = np_request(rpc, reply, err);
	u64 count = ret ? 0 : np_get(reply, 4);

	reply->bad |= count > limit;
	return ret || reply->bad ? ret : (int64_t)count;
}

static int64_t client_count(struct netpath_store *store, enum np_store_op op,
			    const struct netpath_store_key *keys, size_t count,
			    struct netpath_error *err)
{
	struct np_rpc *rpc;
	struct np_bytes *request;
	struct np_reader reply;
	int64_t ret = take_connection(store, &rpc, err);

	if (ret)
		return ret;
	request = np_rpc_begin(rpc, op);
	np_bytes_put(request, count, 4);
	np_bytes_append(request, keys, count * sizeof(*keys));
	ret = request_count(rpc, &reply, count, err);
	return return_connection(store, rpc, &reply, ret, err);
}

static int64_t client_list(struct netpath_store *store, const struct netpath_store_key *after,
			   struct netpath_store_block *blocks, size_t capacity,
			   struct netpath_error *err)
{
	struct np_rpc *rpc;
	struct np_bytes *request;
	struct np_reader reply;
	int64_t ret = take_connection(store, &rpc, err);

	if (ret)
		return ret;
	request = np_rpc_begin(rpc, NP_STORE_LIST);
	np_bytes_put(request, capacity, 4);
	np_bytes_append(request, after, after ? sizeof(*after) : 0);
	ret = request_count(rpc, &reply, capacity, err);
	for (int64_t i = 0; i < ret; i++) {
		blocks[i] = (struct netpath_store_block){};
		np_get_into(&reply, &blocks[i].key, sizeof(blocks[i].key));
		blocks[i].length = np_get(&reply, 8);
	}
	return return_connection(store, rpc, &reply, ret, err);
}

static int client_stats(struct netpath_store *store, struct netpath_store_stats *stats,
			struct netpath_error *err)
{
	struct np_rpc *rpc;
	struct np_reader reply;
	int64_t ret = take_connection(store, &rpc, err);

	if (ret)
		return (int)ret;
	np_rpc_begin(rpc, NP_STORE_STATS);
	ret = request_count(rpc, &reply, UINT32_MAX, err);
	for (int64_t i = 0; i < ret && i < (int64_t)NP_STORE_COUNTERS; i++)
		*np_store_counter(stats, i) = np_get(&reply, 8);
	return (int)return_connection(store, rpc, &reply, ret < 0 ? ret : 0, err);
}

static void client_close(struct netpath_store *store)
{
	struct client *client = client_of(store);

	for (u32 i = 0; i < client->connections.nr_idle; i++)
		np_rpc_close(client->connections.idle[i]);
	free(client);
}

static const struct np_store_ops client_ops = {
	.run = client_run,
	.count = client_count,
	.list = client_list,
	.stats = client_stats,
	.close = client_close,
};

int netpath_store_connect(struct netpath_ctx *ctx, const char *address,
			  struct netpath_store **store, struct netpath_error *err)
{
	struct np_host_port parsed;
	struct client *client;
	int ret = np_host_port_parse(&parsed, address, err);

	if (ret)
		return ret;
	client = malloc(sizeof(*client) + strlen(address) + 1);
	if (!client)
		return np_fail_nomem(err);
	*client = (struct client){ { &client_ops, ctx }, NP_OBJECT_POOL_INIT };
	memcpy(client->address, address, strlen(address) + 1);
	*store = &client->store;
	return 0;
}
