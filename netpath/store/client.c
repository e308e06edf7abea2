// SPDX-License-Identifier: MIT
/*
 * A store that another process serves. Each call has a connection to itself, and sends its
 * batches without waiting for the answers to those before.
 */
#include "base/address.h"
#include "base/fork.h"
#include "rpc/window.h"
#include "store/object_pool.h"
#include "store/store.h"

struct client {
	struct netpath_store store;
	struct np_object_pool connections;
	char address[];
};

/* The spans of one batch, by region. */
struct grants {
	u32 count;
	u32 last; /* where the last search ended */
	struct netpath_region *regions[NP_BATCH_SPANS];
	/* The ranges of each region, which end at its entry in @ends. */
	struct netpath_range ranges[NP_BATCH_SPANS];
	u32 ends[NP_BATCH_SPANS + 1];
};

/* A batch that has been sent. */
struct request {
	struct np_block_batch batch;
	u64 bytes;
	size_t message_bytes;
	/* They let the server reach its spans, until it is answered. */
	struct netpath_key **keys;
	u32 nr_keys;
	u32 nr_notified;
	struct netpath_error write_failure;
};

/* One call's requests. Their ids count from 0, and @count from @oldest on are unanswered. */
struct exchange {
	struct np_rpc *rpc;
	u32 oldest;
	u32 count;
	u64 bytes;
	size_t message_bytes;
	struct request requests[NP_MAX_PIPELINED]; /* by id */
	struct grants grants;
};

static struct client *client_of(struct netpath_store *store)
{
	return container_of(store, struct client, store);
}

static int take_connection(struct netpath_store *store, struct np_rpc **rpc,
			   struct netpath_error *err)
{
	struct client *client = client_of(store);
	void *idle;
	int ret = np_object_pool_take(&client->connections, &idle, err);

	if (ret)
		return ret;
	*rpc = idle;
	if (*rpc && !np_rpc_poll(*rpc, NULL))
		return 0;
	np_rpc_close(*rpc);
	ret = np_service_connect(store->ctx, client->address, &np_store_service, rpc, err);
	if (ret)
		np_object_pool_return(&client->connections, NULL);
	return ret;
}

static int explain_loss(struct netpath_store *store, struct np_rpc *rpc, struct netpath_error *err)
{
	struct netpath_error why;
	int ret = np_malformed(rpc, &why);

	if (ret == -EINTR)
		return np_fail(err, ret, "%s", why.message);
	return np_fail(err, ret, "lost the store at %s: %s", client_of(store)->address,
		       why.message);
}

/* Returns @ret, unless the reply was cut short. */
static int64_t return_connection(struct netpath_store *store, struct np_rpc *rpc,
				 const struct np_reader *reply, int64_t ret,
				 struct netpath_error *err)
{
	struct client *client = client_of(store);

	if (reply->bad) {
		ret = explain_loss(store, rpc, err);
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

static int grant(struct exchange *exchange, struct request *request, struct netpath_error *err)
{
	struct netpath_key_opts opts = { .size = sizeof(opts), .peer = exchange->rpc->peer };
	u32 rights = request->batch.op == NP_STORE_PUT ? NETPATH_KEY_READ : NETPATH_KEY_WRITE;
	struct grants *grants = &exchange->grants;
	int ret;

	grants->count = grants->last = grants->ends[0] = 0;
	gather_ranges(grants, &request->batch);
	request->keys = calloc(grants->count + 1, sizeof(void *));
	ret = request->keys ? 0 : np_fail_nomem(err);
	for (u32 i = 0, start = 0; i < grants->count && !ret; start = grants->ends[i++]) {
		opts.ranges = grants->ranges + start;
		opts.nr_ranges = grants->ends[i] - start;
		ret = netpath_key_create(grants->regions[i], rights, &opts, &request->keys[i], err);
		request->nr_keys += !ret;
	}
	return ret;
}

/* Whatever has become of the server, nothing lands after this. */
static void revoke_keys(struct request *request)
{
	for (u32 i = 0; i < request->nr_keys; i++)
		netpath_key_revoke(request->keys[i]);
	free(request->keys);
}

static void put_batch(struct np_bytes *message, struct grants *grants,
		      const struct request *request)
{
	const struct np_block_batch *batch = &request->batch;

	np_bytes_put(message, batch->flags, 4);
	np_bytes_put(message, grants->count, 4);
	np_bytes_put(message, batch->count, 4);
	for (u32 i = 0; i < grants->count; i++)
		np_put_key(message, request->keys[i]);
	for (size_t i = 0; i < batch->count; i++) {
		const struct netpath_store_span *span = batch->blocks[i].spans;

		np_bytes_append(message, &batch->blocks[i].key, sizeof(batch->blocks[i].key));
		np_bytes_put(message, nr_spans_sent(batch, i), 4);
		for (u32 left = nr_spans_sent(batch, i); left--; span++) {
			np_bytes_put(message, find_grant(grants, span->region), 4);
			np_bytes_put(message, span->offset, 8);
			np_bytes_put(message, span->length, 8);
		}
	}
}

static struct request *request_of(struct exchange *exchange, u32 id)
{
	return &exchange->requests[id % NP_MAX_PIPELINED];
}

static void fail_batch(struct np_store_call *call, struct np_block_batch *batch,
		       const struct netpath_error *why)
{
	batch->failure.code = 0;
	for (size_t i = 0; i < batch->count; i++)
		np_block_fail(batch, i, why);
	np_batch_finish(call, batch);
}

/* The server can use no more than a window beyond the batch that it is at. */
static bool has_room(struct exchange *exchange)
{
	return !exchange->count ||
	       (exchange->count < NP_MAX_PIPELINED &&
		exchange->message_bytes < NP_MAX_PIPELINED_BYTES &&
		exchange->bytes - request_of(exchange, exchange->oldest)->bytes < NP_WINDOW_MAX);
}

/* If the connection fails, waiting for the answer says so. */
static void send_batch(struct exchange *exchange, struct np_store_call *call,
		       struct np_block_batch *batch)
{
	struct request *request = request_of(exchange, exchange->oldest + exchange->count);
	struct netpath_error why;
	struct np_bytes *message;

	*request = (struct request){ .batch = *batch };
	if (grant(exchange, request, &why)) {
		revoke_keys(request);
		fail_batch(call, batch, &why);
		return;
	}
	message = np_rpc_begin(exchange->rpc, batch->op);
	np_bytes_put(message, exchange->oldest + exchange->count, 4);
	put_batch(message, &exchange->grants, request);
	request->message_bytes = message->length;
	for (size_t i = 0; i < batch->count; i++)
		request->bytes += batch->blocks[i].length;
	exchange->count++;
	exchange->bytes += request->bytes;
	exchange->message_bytes += request->message_bytes;
	np_rpc_send(exchange->rpc, NULL);
}

/* One of the server's writes has ended. Text after the batch's id says why it failed. */
static void store_write_notified(void *data, const struct netpath_event *event)
{
	struct np_reader body = { event->notification, event->notification_length };
	struct exchange *exchange = data;
	u32 id = np_get(&body, 4);
	struct request *request = request_of(exchange, id);

	if (body.bad || id - exchange->oldest >= exchange->count) {
		np_rpc_fail(exchange->rpc, -EPROTO, "it reports a write that was not asked for");
		return;
	}
	request->nr_notified++;
	if (!body.left)
		return;
	request->write_failure.code = -EREMOTEIO;
	np_copy_printable(request->write_failure.message, sizeof(request->write_failure.message),
			  body.at, body.left);
}

/* Returns whether the blocks have their statuses, and a get's bytes have landed. */
static bool await_answer(struct np_rpc *rpc, struct request *request)
{
	struct np_block_batch *batch = &request->batch;
	struct netpath_error gravest;
	struct np_reader reply;
	u32 nr_writes;

	if (np_await_reply(rpc, &reply, &gravest) && !reply.bad)
		batch->failure = gravest;
	nr_writes = np_get(&reply, 4);
	for (size_t i = 0; i < batch->count; i++) {
		batch->blocks[i].status = np_get_status(&reply);
		batch->blocks[i].length = np_get(&reply, 8);
		reply.bad |= batch->blocks[i].status && !batch->failure.code;
	}
	while (!reply.bad && request->nr_notified < nr_writes && !rpc->failure.code)
		np_rpc_await(rpc);
	if (request->write_failure.code)
		np_blocks_fail(batch, &request->write_failure);
	return !reply.bad && request->nr_notified >= nr_writes;
}

/* Returns false if the connection has failed, and the batch with it. */
static bool finish_oldest(struct netpath_store *store, struct exchange *exchange,
			  struct np_store_call *call, bool connected)
{
	struct request *request = request_of(exchange, exchange->oldest);
	struct netpath_error why;

	connected = connected && await_answer(exchange->rpc, request);
	if (connected) {
		np_batch_finish(call, &request->batch);
	} else {
		explain_loss(store, exchange->rpc, &why);
		/* First, so that revoking does not wait for a transfer that will never end. */
		np_rpc_shutdown(exchange->rpc);
		fail_batch(call, &request->batch, &why);
		call->fatal = why;
	}
	revoke_keys(request);
	exchange->oldest++;
	exchange->count--;
	exchange->bytes -= request->bytes;
	exchange->message_bytes -= request->message_bytes;
	return connected;
}

static void run_exchange(struct netpath_store *store, struct exchange *exchange,
			 struct np_store_call *call)
{
	struct np_rpc *rpc = exchange->rpc;
	struct np_block_batch batch;
	bool connected = true;

	/* It is large, and most calls use little of it. */
	exchange->oldest = exchange->count = exchange->bytes = exchange->message_bytes = 0;
	rpc->handle = store_write_notified;
	rpc->data = exchange;
	for (;;) {
		if (has_room(exchange) && np_batch_start(call, &batch))
			send_batch(exchange, call, &batch);
		else if (exchange->count)
			connected = finish_oldest(store, exchange, call, connected);
		else
			break;
	}
	rpc->handle = NULL;
	if (!connected)
		np_rpc_close(rpc);
	np_object_pool_return(&client_of(store)->connections, connected ? rpc : NULL);
}

static void client_run(struct netpath_store *store, struct np_store_call *call)
{
	struct exchange *exchange;
	struct netpath_error why;

	if (!call->all.count)
		return;
	exchange = malloc(sizeof(*exchange));
	if (exchange ? take_connection(store, &exchange->rpc, &why) : np_fail_nomem(&why))
		np_blocks_fail(&call->all, &why);
	else
		run_exchange(store, exchange, call);
	free(exchange);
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

	/* All first, so that they linger at the same time. */
	for (u32 i = 0; i < client->connections.nr_idle; i++)
		netpath_peer_disconnect(((struct np_rpc *)client->connections.idle[i])->peer);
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
	*client =
		(struct client){ { &client_ops, ctx, np_fork_generation() }, NP_OBJECT_POOL_INIT };
	memcpy(client->address, address, strlen(address) + 1);
	*store = &client->store;
	return 0;
}
