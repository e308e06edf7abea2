// SPDX-License-Identifier: MIT
/* Answering a client's requests, in order. Nothing in them is trusted. */
#include "store/server.h"

#define SPAN_BYTES 20 /* in a message */

const struct np_service np_store_service = { "store", 3 };

static void free_request(struct np_store_conn *conn, struct np_store_request *request)
{
	list_del(&request->node);
	conn->nr_requests--;
	conn->request_bytes -= request->message_bytes;
	while (request->nr_keys)
		netpath_remote_key_free(request->keys[--request->nr_keys]);
	free(request);
}

static struct np_store_request *new_request(size_t nr_blocks, size_t nr_keys, size_t nr_spans)
{
	struct np_store_request *request = calloc(
		1, sizeof(*request) + nr_blocks * sizeof(*request->blocks) +
			   nr_keys * sizeof(void *) +
			   nr_spans * (sizeof(*request->spans) + sizeof(*request->key_of_span)));

	if (!request)
		return NULL;
	request->keys = (struct netpath_remote_key **)(request->blocks + nr_blocks);
	request->spans = (struct netpath_store_span *)(request->keys + nr_keys);
	request->key_of_span = (u32 *)(request->spans + nr_spans);
	request->batch = (struct np_block_batch){ .blocks = request->blocks,
						  .count = nr_blocks,
						  .written = request->written,
						  .model = request->model };
	request->fetch = (struct np_piece_cursor){ &request->batch, request->wanted };
	return request;
}

static void parse_block(struct np_store_request *request, struct np_reader *body, size_t max_spans,
			struct netpath_store_block *block)
{
	block->spans = request->spans + request->nr_spans;
	np_get_into(body, &block->key, sizeof(block->key));
	block->nr_spans = np_get(body, 4);
	body->bad |= block->nr_spans > NETPATH_STORE_MAX_SPANS ||
		     request->nr_spans + block->nr_spans > max_spans;
	for (u32 i = 0; i < block->nr_spans && !body->bad; i++) {
		struct netpath_store_span *span = &request->spans[request->nr_spans];
		u32 key = request->key_of_span[request->nr_spans++] = np_get(body, 4);

		span->offset = np_get(body, 8);
		span->length = np_get(body, 8);
		body->bad |= key >= request->nr_keys ||
			     !np_range_ok(block->length, span->length, NETPATH_STORE_MAX_BLOCK);
		block->length += span->length;
	}
}

/* Append it to the connection's requests. If that returns NULL, the connection has failed. */
static struct np_store_request *parse_batch(struct np_store_conn *conn,
					    struct np_rpc_message *message)
{
	struct np_reader *body = &message->body;
	size_t message_bytes = body->left,
	       max_spans = min_u64(body->left / SPAN_BYTES, NP_BATCH_SPANS);
	u32 id = np_get(body, 4), flags = np_get(body, 4);
	u32 nr_keys = np_get(body, 4), nr_blocks = np_get(body, 4);
	struct np_store_request *request;
	u64 bytes = 0;

	if (flags & ~NETPATH_STORE_PUT_IF_ABSENT || nr_keys > NP_BATCH_SPANS ||
	    nr_blocks > NP_BATCH_BLOCKS) {
		np_malformed(conn->rpc, NULL);
		return NULL;
	}
	request = new_request(nr_blocks, nr_keys, max_spans);
	if (!request) {
		np_rpc_fail(conn->rpc, -ENOMEM, "out of memory");
		return NULL;
	}
	request->id = id;
	request->batch.op = message->type;
	request->batch.flags = flags;
	request->message_bytes = message_bytes;
	list_add_tail(&request->node, &conn->requests);
	conn->nr_requests++;
	conn->request_bytes += message_bytes;

	while (request->nr_keys < nr_keys && !body->bad)
		request->keys[request->nr_keys++] = np_get_key(body);
	for (size_t i = 0; i < nr_blocks && !body->bad; i++) {
		parse_block(request, body, max_spans, &request->blocks[i]);
		bytes += request->blocks[i].length;
	}
	request->batch.behind = np_get(body, 4);
	np_get_string(body, request->model, sizeof(request->model));
	if (!body->bad && bytes <= NP_BATCH_BYTES)
		return request;
	free_request(conn, request);
	np_malformed(conn->rpc, NULL);
	return NULL;
}

struct np_store_request *np_store_conn_read_ahead(struct np_store_conn *conn)
{
	struct np_rpc_message message;

	if (conn->nr_requests == NP_MAX_PIPELINED ||
	    conn->request_bytes >= NP_MAX_PIPELINED_BYTES ||
	    !np_rpc_next_is(conn->rpc, NP_STORE_PUT) ||
	    np_rpc_receive(conn->rpc, 0, &message, NULL))
		return NULL;
	return parse_batch(conn, &message);
}

static void answer_batch(struct np_store_conn *conn, struct np_store_request *request)
{
	struct np_block_batch *batch = &request->batch;
	struct np_bytes *reply;

	np_volume_run(conn->volume, &conn->caller, batch,
		      batch->op == NP_STORE_VERIFY ? NULL : &conn->io);
	np_store_io_end_request(conn);
	reply = np_reply_begin(conn->rpc, batch->failure.code, &batch->failure);
	np_bytes_put(reply, request->nr_writes, 4);
	for (size_t i = 0; i < batch->count; i++) {
		np_put_status(reply, batch->blocks[i].status);
		np_bytes_put(reply, batch->blocks[i].length, 8);
		np_bytes_put(reply, request->written[i], 1);
	}
	np_rpc_send(conn->rpc, NULL);
	free_request(conn, request);
	np_buffer_pool_trim(&conn->volume->buffers, NP_WINDOW_IDLE_MS);
}

static struct np_bytes *reply_with_count(struct np_store_conn *conn, int64_t count,
					 const struct netpath_error *why)
{
	struct np_bytes *reply = np_reply_begin(conn->rpc, count < 0 ? (int)count : 0, why);

	np_bytes_put(reply, count < 0 ? 0 : count, 4);
	return reply;
}

static void answer_keys(struct np_store_conn *conn, enum np_store_op op, struct np_reader *request)
{
	bool found[NP_REQUEST_KEYS];
	struct np_key_batch batch = { op, np_get(request, 4), .found = found };
	struct netpath_error why;
	int ret;

	batch.behind = np_get(request, 4);
	batch.count = np_get(request, 4);
	batch.keys = np_get_bytes(request, batch.count * sizeof(*batch.keys));
	request->bad |= batch.count > NP_REQUEST_KEYS ||
			batch.flags & ~(NETPATH_STORE_PEEK | NP_LOOKUP_LEADING);
	if (request->bad)
		return;
	memset(found, 0, batch.count);
	ret = np_volume_run_keys(conn->volume, &conn->caller, &batch, &why);
	np_bytes_append(reply_with_count(conn, ret ?: (int64_t)batch.count, &why), found,
			ret ? 0 : batch.count);
}

static void answer_list(struct np_store_conn *conn, struct np_reader *request)
{
	size_t capacity = min_u64(np_get(request, 4), NP_BATCH_BLOCKS);
	const struct netpath_store_key *after =
		request->left ? np_get_bytes(request, sizeof(*after)) : NULL;
	struct netpath_store_block *blocks = calloc(capacity + 1, sizeof(*blocks));
	struct netpath_error why;
	struct np_bytes *reply;
	int64_t count;

	count = blocks ?
			np_volume_list(conn->volume, &conn->caller, after, blocks, capacity, &why) :
			np_fail_nomem(&why);
	reply = reply_with_count(conn, count, &why);
	for (int64_t i = 0; i < count; i++) {
		np_bytes_append(reply, &blocks[i].key, sizeof(blocks[i].key));
		np_bytes_put(reply, blocks[i].length, 8);
	}
	free(blocks);
}

static void answer_stats(struct np_store_conn *conn)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };
	struct np_bytes *reply = reply_with_count(conn, NP_STORE_COUNTERS, NULL);

	netpath_store_get_stats(&conn->volume->store, &stats, NULL);
	for (size_t i = 0; i < NP_STORE_COUNTERS; i++)
		np_bytes_put(reply, *np_store_counter(&stats, i), 8);
}

static void answer_drop(struct np_store_conn *conn, struct np_reader *request)
{
	char model[NP_MODEL_TEXT];
	struct netpath_error why;

	np_get_string(request, model, sizeof(model));
	request->bad |= !*model;
	if (!request->bad)
		reply_with_count(conn, np_volume_drop(conn->volume, &conn->caller, model, &why),
				 &why);
}

static void answer_models(struct np_store_conn *conn, struct np_reader *request)
{
	size_t capacity = min_u64(np_get(request, 4), NP_BATCH_BLOCKS);
	struct netpath_store_model *models = calloc(capacity + 1, sizeof(*models));
	char after[NP_MODEL_TEXT];
	struct netpath_error why;
	struct np_bytes *reply;
	int64_t count;

	np_get_string(request, after, sizeof(after));
	count = models ? netpath_store_list_models(&conn->volume->store, after, models, capacity,
						   &why) :
			 np_fail_nomem(&why);
	reply = reply_with_count(conn, count, &why);
	for (int64_t i = 0; i < count; i++) {
		np_bytes_put_string(reply, models[i].name);
		np_bytes_put(reply, models[i].blocks, 8);
		np_bytes_put(reply, models[i].bytes, 8);
	}
	free(models);
}

static void answer_view(struct np_store_conn *conn, struct np_reader *request)
{
	struct np_view *view = &conn->view;
	u32 flags = np_get(request, 1);
	struct np_view_answer answer;
	struct np_bytes *reply;

	view->nr_silent = np_get(request, 4);
	view->nr_members = np_get(request, 4);
	request->bad |= view->nr_members > ARRAY_SIZE(view->members);
	for (u32 i = 0; i < view->nr_members && !request->bad; i++)
		view->members[i] = np_get(request, 8);
	if (request->bad)
		return;
	np_peers_meet(conn->volume, view, flags, &conn->caller, &answer);
	reply = reply_with_count(conn, answer.nr_behind, NULL);
	for (u32 i = 0; i < answer.nr_behind; i++)
		np_bytes_put(reply, answer.behind[i], 8);
	np_bytes_put(reply, answer.id, 8);
	np_bytes_put(reply, answer.instance, 8);
	np_bytes_put(reply, answer.stalled_ms, 8);
	np_bytes_put(reply, answer.wants_confirmation, 1);
}

static void answer_notes(struct np_store_conn *conn, struct np_reader *request)
{
	struct np_note notes[NP_BATCH_BLOCKS];
	u64 serial;
	size_t count = np_peers_list_notes(conn->volume, np_get(request, 8), notes, &serial);
	struct np_bytes *reply = reply_with_count(conn, (int64_t)count, NULL);

	np_bytes_append(reply, notes, count * sizeof(*notes));
	np_bytes_put(reply, serial, 8);
}

static void take_notes(struct np_store_conn *conn, enum np_store_op op, struct np_reader *request)
{
	u64 id = np_get(request, 8), serial = np_get(request, 8);
	size_t count = np_get(request, 4);
	const struct np_note *notes = np_get_bytes(request, count * sizeof(*notes));
	struct netpath_error why;
	int ret;

	request->bad |= count > NP_BATCH_BLOCKS;
	if (request->bad)
		return;
	ret = op == NP_STORE_CATCH_UP ?
		      np_volume_catch_up(conn->volume, notes, count, &why) :
		      np_peers_clear_notes(conn->volume, id, notes, count, serial, &why);
	reply_with_count(conn, ret, &why);
}

static void take_request(struct np_store_conn *conn, struct np_rpc_message *message)
{
	switch (message->type) {
	case NP_STORE_PUT:
	case NP_STORE_GET:
	case NP_STORE_VERIFY:
		parse_batch(conn, message);
		return;
	case NP_STORE_LOOKUP:
	case NP_STORE_DELETE:
		answer_keys(conn, message->type, &message->body);
		break;
	case NP_STORE_DROP:
		answer_drop(conn, &message->body);
		break;
	case NP_STORE_MODELS:
		answer_models(conn, &message->body);
		break;
	case NP_STORE_VIEW:
		answer_view(conn, &message->body);
		break;
	case NP_STORE_NOTES:
		answer_notes(conn, &message->body);
		break;
	case NP_STORE_CATCH_UP:
	case NP_STORE_CAUGHT_UP:
		take_notes(conn, message->type, &message->body);
		break;
	case NP_STORE_LIST:
		answer_list(conn, &message->body);
		break;
	case NP_STORE_STATS:
		answer_stats(conn);
		break;
	default:
		np_reply_unknown(conn->rpc);
	}
	if (message->body.bad)
		np_malformed(conn->rpc, NULL);
	else
		np_rpc_send(conn->rpc, NULL);
}

static int await_request(struct np_store_conn *conn, struct np_rpc_message *message)
{
	int ret;

	do {
		ret = np_rpc_receive(conn->rpc, NP_WINDOW_IDLE_MS, message, NULL);
	} while (ret == -EAGAIN && conn->nr_moving);
	if (ret != -EAGAIN)
		return ret;
	np_window_reset(&conn->window);
	np_buffer_pool_trim(&conn->volume->buffers, NP_WINDOW_IDLE_MS);
	return np_rpc_receive(conn->rpc, -1, message, NULL);
}

void np_store_serve_client(struct np_rpc *rpc, void *volume)
{
	struct np_store_conn *conn = calloc(1, sizeof(*conn));
	struct np_store_request *request, *next;
	struct np_rpc_message message;

	if (!conn)
		return;
	conn->volume = volume;
	conn->rpc = rpc;
	list_init(&conn->requests);
	np_store_io_init(conn);
	while (!rpc->failure.code) {
		request = list_first(&conn->requests, struct np_store_request, node);
		if (request)
			answer_batch(conn, request);
		else if (!await_request(conn, &message))
			take_request(conn, &message);
	}
	np_rpc_shutdown(rpc);
	np_store_io_exit(conn);
	list_for_each_entry_safe(request, next, &conn->requests, node)
		free_request(conn, request);
	free(conn);
}
