// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "rpc/window.h"
#include "store/client.h"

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

/* The connection has failed, or a reply makes no sense. */
static int lose(struct np_client *client, struct netpath_error *err)
{
	struct netpath_error why;
	int ret = client->loss.code ?: np_malformed(client->rpc, &why);

	if (!client->loss.code && ret == -EINTR)
		client->loss = why;
	else if (!client->loss.code)
		np_error_set(&client->loss, ret, "lost the store at %s: %s", client->address,
			     why.message);
	if (err)
		*err = client->loss;
	return ret;
}

/* Returns @ret, unless the reply was cut short. */
static int64_t end_reply(struct np_client *client, const struct np_reader *reply, int64_t ret,
			 struct netpath_error *err)
{
	return reply->bad ? lose(client, err) : ret;
}

/* For a reply that starts with a count of at most @limit. */
static int64_t read_count(struct np_client *client, struct np_reader *reply, u64 limit,
			  struct netpath_error *err)
{
	int ret = np_await_reply(client->rpc, reply, err);
	u64 count = ret ? 0 : np_get(reply, 4);

	reply->bad |= count > limit;
	return ret || reply->bad ? ret : (int64_t)count;
}

void np_client_send_view(struct np_client *client, const struct np_view *view, u32 flags)
{
	struct np_bytes *request = np_rpc_begin(client->rpc, NP_STORE_VIEW);

	np_bytes_put(request, flags, 1);
	np_bytes_put(request, view->nr_silent, 4);
	np_bytes_put(request, view->nr_members, 4);
	for (u32 i = 0; i < view->nr_members; i++)
		np_bytes_put(request, view->members[i], 8);
	np_rpc_send(client->rpc, NULL);
	client->awaits_view = true;
}

int np_client_await_view(struct np_client *client)
{
	struct np_view_answer *answer = &client->answer;
	char stall[NETPATH_MAX_TEXT];
	struct np_reader reply;
	int64_t count;

	if (!client->awaits_view || client->loss.code)
		return client->loss.code;
	client->awaits_view = false;
	count = read_count(client, &reply, ARRAY_SIZE(answer->behind), NULL);
	reply.bad |= count < 0;
	for (answer->nr_behind = 0; answer->nr_behind < count; answer->nr_behind++)
		answer->behind[answer->nr_behind] = np_get(&reply, 8);
	answer->id = np_get(&reply, 8);
	answer->instance = np_get(&reply, 8);
	answer->stalled_ms = np_get(&reply, 8);
	answer->wants_confirmation = np_get(&reply, 1);
	if (answer->stalled_ms >= (u64)np_patience_ms(client->rpc->ctx)) {
		snprintf(stall, sizeof(stall), NP_DISK_STALLED, (double)answer->stalled_ms / 1000);
		np_rpc_fail(client->rpc, -ETIMEDOUT, stall);
		reply.bad = true;
	}
	return (int)end_reply(client, &reply, 0, NULL);
}

static int64_t await_count(struct np_client *client, struct np_reader *reply, u64 limit,
			   struct netpath_error *err)
{
	*reply = (struct np_reader){ .bad = true };
	return np_client_await_view(client) ?: read_count(client, reply, limit, err);
}

/* If the connection fails, waiting for the answer says so. */
static int64_t request_count(struct np_client *client, struct np_reader *reply, u64 limit,
			     struct netpath_error *err)
{
	np_rpc_send(client->rpc, NULL);
	return await_count(client, reply, limit, err);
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
	np_bytes_put(message, batch->behind, 4);
	np_bytes_put_string(message, batch->model ?: "");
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
		if (np_get(&reply, 1) && batch->written)
			batch->written[i] = true;
		reply.bad |= batch->blocks[i].status && !batch->failure.code;
	}
	while (!reply.bad && request->nr_notified < nr_writes && !rpc->failure.code)
		np_rpc_await(rpc);
	if (request->write_failure.code)
		np_blocks_fail(batch, &request->write_failure);
	return !reply.bad && request->nr_notified >= nr_writes;
}

static void finish_oldest(struct np_client *client, struct exchange *exchange,
			  struct np_store_call *call)
{
	struct request *request = request_of(exchange, exchange->oldest);

	if (!np_client_await_view(client) && await_answer(client->rpc, request)) {
		np_batch_finish(call, &request->batch);
	} else {
		lose(client, &call->fatal);
		/* First, so that revoking does not wait for a transfer that will never end. */
		np_rpc_shutdown(client->rpc);
		fail_batch(call, &request->batch, &client->loss);
	}
	revoke_keys(request);
	exchange->oldest++;
	exchange->count--;
	exchange->bytes -= request->bytes;
	exchange->message_bytes -= request->message_bytes;
}

void np_client_run(struct np_client *client, struct np_store_call *call)
{
	struct exchange *exchange = malloc(sizeof(*exchange));
	struct np_rpc *rpc = client->rpc;
	struct np_block_batch batch;
	struct netpath_error why;

	if (!exchange) {
		np_fail_nomem(&why);
		np_blocks_fail(&call->all, &why);
		return;
	}
	/* It is large, and most calls use little of it. */
	exchange->oldest = exchange->count = exchange->bytes = exchange->message_bytes = 0;
	exchange->rpc = rpc;
	rpc->handle = store_write_notified;
	rpc->data = exchange;
	for (;;) {
		if (has_room(exchange) && np_batch_start(call, &batch))
			send_batch(exchange, call, &batch);
		else if (exchange->count)
			finish_oldest(client, exchange, call);
		else
			break;
	}
	rpc->handle = NULL;
	free(exchange);
}

/* Both return how many keys they have dealt with. */
static size_t send_keys(struct np_client *client, const struct np_key_batch *all, size_t first)
{
	size_t count = min_u64(all->count - first, NP_REQUEST_KEYS);
	struct np_bytes *request = np_rpc_begin(client->rpc, all->op);

	np_bytes_put(request, all->flags, 4);
	np_bytes_put(request, all->count - first - count, 4);
	np_bytes_put(request, count, 4);
	np_bytes_append(request, all->keys + first, count * sizeof(*all->keys));
	np_rpc_send(client->rpc, NULL);
	return count;
}

static size_t await_keys(struct np_client *client, const struct np_key_batch *all, size_t first,
			 struct netpath_error *failure)
{
	size_t count = min_u64(all->count - first, NP_REQUEST_KEYS);
	struct netpath_error why;
	struct np_reader reply;
	int64_t ret = await_count(client, &reply, count, &why);

	for (size_t i = 0; i < count && ret >= 0; i++)
		all->found[first + i] |= np_get(&reply, 1) != 0;
	if (end_reply(client, &reply, ret, &why) < 0)
		*failure = why;
	return count;
}

int np_client_run_keys(struct np_client *client, const struct np_key_batch *all,
		       struct netpath_error *err)
{
	struct netpath_error failure = {};
	size_t sent = 0, answered = 0;

	for (;;) {
		if (sent < all->count && !failure.code &&
		    sent - answered < NP_MAX_PIPELINED * (size_t)NP_REQUEST_KEYS)
			sent += send_keys(client, all, sent);
		else if (answered < sent)
			answered += await_keys(client, all, answered, &failure);
		else
			break;
	}
	if (err && failure.code)
		*err = failure;
	return failure.code;
}

int64_t np_client_drop(struct np_client *client, const char *model, struct netpath_error *err)
{
	struct np_reader reply;
	int64_t ret;

	np_bytes_put_string(np_rpc_begin(client->rpc, NP_STORE_DROP), model);
	ret = request_count(client, &reply, UINT32_MAX, err);
	return end_reply(client, &reply, ret, err);
}

int64_t np_client_list(struct np_client *client, const struct netpath_store_key *after,
		       struct netpath_store_block *blocks, size_t capacity,
		       struct netpath_error *err)
{
	struct np_bytes *request = np_rpc_begin(client->rpc, NP_STORE_LIST);
	struct np_reader reply;
	int64_t ret;

	np_bytes_put(request, capacity, 4);
	np_bytes_append(request, after, after ? sizeof(*after) : 0);
	ret = request_count(client, &reply, capacity, err);
	for (int64_t i = 0; i < ret; i++) {
		blocks[i] = (struct netpath_store_block){};
		np_get_into(&reply, &blocks[i].key, sizeof(blocks[i].key));
		blocks[i].length = np_get(&reply, 8);
	}
	return end_reply(client, &reply, ret, err);
}

int64_t np_client_models(struct np_client *client, const char *after,
			 struct netpath_store_model *models, size_t capacity,
			 struct netpath_error *err)
{
	struct np_bytes *request = np_rpc_begin(client->rpc, NP_STORE_MODELS);
	struct np_reader reply;
	int64_t ret;

	np_bytes_put(request, capacity, 4);
	np_bytes_put_string(request, after);
	ret = request_count(client, &reply, capacity, err);
	for (int64_t i = 0; i < ret; i++) {
		np_get_string(&reply, models[i].name, sizeof(models[i].name));
		models[i].blocks = np_get(&reply, 8);
		models[i].bytes = np_get(&reply, 8);
	}
	return end_reply(client, &reply, ret, err);
}

int np_client_stats(struct np_client *client, struct netpath_store_stats *stats,
		    struct netpath_error *err)
{
	struct np_reader reply;
	int64_t ret;

	np_rpc_begin(client->rpc, NP_STORE_STATS);
	ret = request_count(client, &reply, UINT32_MAX, err);
	for (int64_t i = 0; i < ret && i < (int64_t)NP_STORE_COUNTERS; i++)
		*np_store_counter(stats, i) = np_get(&reply, 8);
	return (int)end_reply(client, &reply, ret < 0 ? ret : 0, err);
}

int np_client_get_notes(struct np_client *client, struct np_note_page *page,
			struct netpath_error *err)
{
	struct np_reader reply;
	int64_t ret;

	np_bytes_put(np_rpc_begin(client->rpc, NP_STORE_NOTES), page->id, 8);
	ret = request_count(client, &reply, ARRAY_SIZE(page->notes), err);
	page->count = ret < 0 ? 0 : ret;
	if (ret >= 0) {
		np_get_into(&reply, page->notes, page->count * sizeof(*page->notes));
		page->serial = np_get(&reply, 8);
	}
	return (int)end_reply(client, &reply, ret < 0 ? ret : 0, err);
}

int np_client_send_notes(struct np_client *client, enum np_store_op op,
			 const struct np_note_page *page, struct netpath_error *err)
{
	struct np_bytes *request = np_rpc_begin(client->rpc, op);
	struct np_reader reply;
	int64_t ret;

	np_bytes_put(request, page->id, 8);
	np_bytes_put(request, page->serial, 8);
	np_bytes_put(request, page->count, 4);
	np_bytes_append(request, page->notes, page->count * sizeof(*page->notes));
	ret = request_count(client, &reply, 0, err);
	return (int)end_reply(client, &reply, ret, err);
}
