// SPDX-License-Identifier: MIT
/* A volume's end of one client's connection. Nothing in a request is trusted. */
#include "store/volume.h"

const struct np_service np_store_service = { "store", 2 };

/* One request's worth. Its spans have no regions; each has one of the client's keys instead. */
struct visit {
	struct np_volume *volume;
	struct np_rpc *rpc;
	struct np_mover mover;
	struct list_head moved;
	u32 nr_keys;
	struct netpath_remote_key *keys[NP_BATCH_SPANS];
	u32 nr_spans;
	struct netpath_store_span spans[NP_BATCH_SPANS];
	u32 key_of_span[NP_BATCH_SPANS];
	struct netpath_store_block blocks[NP_BATCH_BLOCKS];
	struct netpath_desc descs[NETPATH_STORE_MAX_SPANS];
};

/* The transport's codes mean other things to the store. */
static int transfer_failed(const char *reason, struct netpath_error *err)
{
	return np_fail(err, -EREMOTEIO, "the server's transfer failed: %s", reason);
}

static int start_transfer(struct np_mover *mover, const struct np_block_batch *batch,
			  struct np_move *move, struct netpath_error *err)
{
	struct visit *visit = container_of(mover, struct visit, mover);
	struct np_span_walk walk = { batch->blocks[move->block].spans, move->skip, move->length };
	struct netpath_transfer_opts opts = { .size = sizeof(opts), .user_data = (uintptr_t)move };
	struct netpath_store_span part;
	size_t count = 0;
	int64_t id;

	for (u64 at = move->at; np_span_step(&walk, &part); at += part.length)
		visit->descs[count++] = (struct netpath_desc){
			move->bounce->region, at,
			visit->keys[visit->key_of_span[walk.span - visit->spans]], part.offset,
			part.length
		};
	id = move->to_spans ? netpath_write(visit->rpc->peer, visit->descs, count, &opts, err) :
			      netpath_read(visit->rpc->peer, visit->descs, count, &opts, err);
	return id < 0 ? transfer_failed(err->message, err) : 1;
}

static void transfer_done(void *data, const struct netpath_event *event)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct np_move *move = (struct np_move *)(uintptr_t)event->user_data;
	struct visit *visit = data;

	if (event->type != NETPATH_EVENT_COMPLETION)
		return;
	move->failure.code = 0;
	if (event->status)
		transfer_failed(event->reason, &move->failure);
	list_add_tail(&move->node, &visit->moved);
}

static struct np_move *reap_transfer(struct np_mover *mover, bool wait, struct netpath_error *err)
{
	struct visit *visit = container_of(mover, struct visit, mover);
	struct np_move *move;

	while (list_empty(&visit->moved) && np_rpc_wait(visit->rpc, wait ? -1 : 0))
		;
	move = list_pop(&visit->moved, struct np_move, node);
	if (move)
		*err = move->failure;
	return move;
}

static void parse_block(struct visit *visit, struct np_reader *request,
			struct netpath_store_block *block)
{
	*block = (struct netpath_store_block){ .spans = visit->spans + visit->nr_spans };
	np_get_into(request, &block->key, sizeof(block->key));
	block->nr_spans = np_get(request, 4);
	request->bad |= block->nr_spans > NETPATH_STORE_MAX_SPANS ||
			visit->nr_spans + block->nr_spans > NP_BATCH_SPANS;
	for (u32 i = 0; i < block->nr_spans && !request->bad; i++) {
		struct netpath_store_span *span = &visit->spans[visit->nr_spans];
		u32 key = visit->key_of_span[visit->nr_spans++] = np_get(request, 4);

		span->offset = np_get(request, 8);
		span->length = np_get(request, 8);
		request->bad |= key >= visit->nr_keys ||
				!np_range_ok(block->length, span->length, NETPATH_STORE_MAX_BLOCK);
		block->length += span->length;
	}
}

static void parse_batch(struct visit *visit, struct np_reader *request,
			struct np_block_batch *batch)
{
	u64 nr_keys, bytes = 0;

	batch->flags = np_get(request, 4);
	nr_keys = np_get(request, 4);
	batch->count = np_get(request, 4);
	request->bad |= batch->flags & ~NETPATH_STORE_PUT_IF_ABSENT || nr_keys > NP_BATCH_SPANS ||
			batch->count > NP_BATCH_BLOCKS;
	while (visit->nr_keys < nr_keys && !request->bad)
		visit->keys[visit->nr_keys++] = np_get_key(request);
	visit->nr_spans = 0;
	for (size_t i = 0; i < batch->count && !request->bad; i++) {
		parse_block(visit, request, &batch->blocks[i]);
		bytes += batch->blocks[i].length;
	}
	request->bad |= bytes > NP_BATCH_BYTES;
}

static void answer_batch(struct visit *visit, enum np_store_op op, struct np_reader *request)
{
	struct np_block_batch batch = { .op = op, .blocks = visit->blocks };
	struct np_bytes *reply;

	parse_batch(visit, request, &batch);
	if (!request->bad) {
		np_volume_run(visit->volume, &batch, &visit->mover);
		reply = np_reply_begin(visit->rpc, batch.failure.code, &batch.failure);
		for (size_t i = 0; i < batch.count; i++) {
			np_put_status(reply, batch.blocks[i].status);
			np_bytes_put(reply, batch.blocks[i].length, 8);
		}
	}
	while (visit->nr_keys)
		netpath_remote_key_free(visit->keys[--visit->nr_keys]);
}

static struct np_bytes *reply_with_count(struct visit *visit, int64_t count,
					 const struct netpath_error *why)
{
	struct np_bytes *reply = np_reply_begin(visit->rpc, count < 0 ? (int)count : 0, why);

	np_bytes_put(reply, count < 0 ? 0 : count, 4);
	return reply;
}

static void answer_count(struct visit *visit, enum np_store_op op, struct np_reader *request)
{
	struct netpath_store *store = &visit->volume->store;
	size_t count = np_get(request, 4);
	const struct netpath_store_key *keys = np_get_bytes(request, count * sizeof(*keys));
	struct netpath_error why;

	request->bad |= count > NP_BATCH_BLOCKS;
	if (!request->bad)
		reply_with_count(visit, store->ops->count(store, op, keys, count, &why), &why);
}

static void answer_list(struct visit *visit, struct np_reader *request)
{
	size_t capacity = np_get(request, 4);
	const struct netpath_store_key *after =
		request->left ? np_get_bytes(request, sizeof(*after)) : NULL;
	struct netpath_error why;
	struct np_bytes *reply;
	int64_t count;

	count = netpath_store_list(&visit->volume->store, after, visit->blocks, capacity, &why);
	reply = reply_with_count(visit, count, &why);
	for (int64_t i = 0; i < count; i++) {
		np_bytes_append(reply, &visit->blocks[i].key, sizeof(visit->blocks[i].key));
		np_bytes_put(reply, visit->blocks[i].length, 8);
	}
}

static void answer_stats(struct visit *visit)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	struct np_bytes *reply = reply_with_count(visit, NP_STORE_COUNTERS, NULL);

	netpath_store_get_stats(&visit->volume->store, &stats, NULL);
	for (size_t i = 0; i < NP_STORE_COUNTERS; i++)
		np_bytes_put(reply, *np_store_counter(&stats, i), 8);
}

static int answer(struct visit *visit, struct np_rpc_message *message)
{
	struct np_reader *request = &message->body;
	u64 op = message->type;

	if (op == NP_STORE_PUT || op == NP_STORE_GET || op == NP_STORE_VERIFY)
		answer_batch(visit, op, request);
	else if (op == NP_STORE_PREFIX || op == NP_STORE_DELETE)
		answer_count(visit, op, request);
	else if (op == NP_STORE_LIST)
		answer_list(visit, request);
	else if (op == NP_STORE_STATS)
		answer_stats(visit);
	else
		np_reply_unknown(visit->rpc);
	return request->bad ? np_malformed(visit->rpc, NULL) : np_rpc_send(visit->rpc, NULL);
}

void np_store_serve_client(struct np_rpc *rpc, void *volume)
{
	struct visit *visit = calloc(1, sizeof(*visit));
	struct np_rpc_message request;

	if (!visit)
		return;
	visit->volume = volume;
	visit->rpc = rpc;
	visit->mover = (struct np_mover){ start_transfer, reap_transfer };
	list_init(&visit->moved);
	rpc->handle = transfer_done;
	rpc->data = visit;
	while (!np_rpc_receive(rpc, -1, &request, NULL) && !answer(visit, &request))
		;
	np_rpc_shutdown(rpc);
	free(visit);
}
