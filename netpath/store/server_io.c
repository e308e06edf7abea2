// SPDX-License-Identifier: MIT
/*
 * Moving blocks between a server's bounce buffers and a client's regions, a buffer in each
 * transfer. The window spans requests, so that the link stays full between two batches.
 *
 * A get does not wait for its writes: each notifies the client, and the reply says how many
 * there are. A put reads ahead, also for the puts behind it while it commits.
 */
#include "store/server.h"

/* A connection gets these even while others have the whole pool, so that each makes progress. */
#define VITAL_BUFFERS 2

static struct np_store_conn *conn_of(struct np_store_io *io)
{
	return container_of(io, struct np_store_conn, io);
}

static struct np_store_request *current(struct np_store_conn *conn)
{
	return container_of(conn->requests.next, struct np_store_request, node);
}

/* NULL if the window is full, or there is no memory. */
static struct np_pooled_buffer *get_buffer(struct np_store_conn *conn)
{
	u64 window = np_window_bytes(&conn->window, conn->rpc->round_trip);
	struct np_pooled_buffer *pooled = NULL;

	if (conn->nr_buffers * NP_MAX_BUFFER < window)
		pooled = np_buffer_pool_get(&conn->volume->buffers,
					    conn->nr_buffers < VITAL_BUFFERS);
	conn->nr_buffers += !!pooled;
	return pooled;
}

static void put_buffer(struct np_store_conn *conn, struct np_pooled_buffer *pooled)
{
	conn->nr_buffers--;
	np_buffer_pool_put(&conn->volume->buffers, pooled);
}

/* The transport's codes mean other things to the store. */
static void transfer_failed(struct np_pooled_buffer *pooled, const char *reason)
{
	np_error_set(&pooled->failure, -EREMOTEIO, "the server's transfer failed: %s", reason);
}

/* Returns whether it has started. If it cannot, the buffer says why. */
static bool start_transfer(struct np_store_conn *conn, const struct np_store_request *request,
			   struct np_pooled_buffer *pooled)
{
	struct netpath_transfer_opts opts = { .size = sizeof(opts),
					      .user_data = (uintptr_t)pooled };
	struct np_span_walk walk = { &pooled->buffer, &request->batch };
	struct netpath_store_span part;
	u32 id = htole32(request->id);
	struct netpath_error why;
	size_t count = 0;
	int64_t ret;
	u64 at;

	pooled->request_id = request->id;
	pooled->put = request->batch.op == NP_STORE_PUT ? request : NULL;
	pooled->failure.code = 0;
	while (np_span_step(&walk, &part, &at))
		conn->descs[count++] = (struct netpath_desc){
			pooled->region, at,
			request->keys[request->key_of_span[walk.span - request->spans]],
			part.offset, part.length
		};
	if (!count)
		return false;
	if (!pooled->put) {
		opts.notification = &id;
		opts.notification_length = sizeof(id);
		ret = netpath_write(conn->rpc->peer, conn->descs, count, &opts, &why);
	} else {
		ret = netpath_read(conn->rpc->peer, conn->descs, count, &opts, &why);
	}
	if (ret < 0)
		transfer_failed(pooled, why.message);
	pooled->moving = ret > 0;
	conn->nr_moving += pooled->moving;
	return pooled->moving;
}

/* In place of the notification that the write did not bring. */
static void report_failed_write(struct np_store_conn *conn, const struct np_pooled_buffer *pooled)
{
	u8 notification[4 + NETPATH_MAX_TEXT], *at = notification;
	struct netpath_transfer_opts opts = { .size = sizeof(opts), .notification = notification };
	struct netpath_error why;

	np_put(&at, pooled->request_id, 4);
	np_put_bytes(&at, pooled->failure.message, strlen(pooled->failure.message));
	opts.notification_length = at - notification;
	if (netpath_notify(conn->rpc->peer, &opts, &why) < 0)
		np_rpc_fail(conn->rpc, why.code, why.message);
}

static void store_transfer_done(void *data, const struct netpath_event *event)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct np_pooled_buffer *pooled = (struct np_pooled_buffer *)(uintptr_t)event->user_data;
	struct np_store_conn *conn = data;

	if (event->type != NETPATH_EVENT_COMPLETION)
		return;
	pooled->moving = false;
	conn->nr_moving--;
	if (event->status)
		transfer_failed(pooled, event->reason);
	else
		np_window_deliver(&conn->window, NP_MAX_BUFFER, conn->rpc->round_trip, np_now());
	if (!pooled->put && event->status)
		report_failed_write(conn, pooled);
	if (!pooled->put)
		put_buffer(conn, pooled);
}

static struct np_store_buffer *take_for_get(struct np_store_conn *conn,
					    struct np_piece_cursor *cursor, bool wait)
{
	struct np_pooled_buffer *pooled;

	np_rpc_poll(conn->rpc, NULL);
	while (!(pooled = get_buffer(conn))) {
		if (!wait || !conn->nr_moving)
			return NULL;
		np_rpc_wait(conn->rpc, -1);
	}
	np_store_buffer_fill(&pooled->buffer, cursor);
	return &pooled->buffer;
}

static struct np_pooled_buffer *first_fetched(struct np_store_conn *conn)
{
	return list_first(&conn->fetched, struct np_pooled_buffer, buffer.node);
}

static void drop_first_fetched(struct np_store_conn *conn)
{
	struct np_pooled_buffer *pooled = first_fetched(conn);

	while (pooled->moving)
		np_rpc_wait(conn->rpc, -1);
	list_del(&pooled->buffer.node);
	put_buffer(conn, pooled);
}

/* The first request with something left to fetch. */
static struct np_store_request *next_to_fetch(struct np_store_conn *conn)
{
	struct np_store_request *request;

	list_for_each_entry(request, &conn->requests, node)
		if (np_piece_cursor_seek(&request->fetch))
			return request;
	while ((request = np_store_conn_read_ahead(conn))) {
		np_volume_guess_wanted(conn->volume, &conn->caller, &request->batch,
				       request->wanted);
		if (np_piece_cursor_seek(&request->fetch))
			break;
	}
	return request;
}

static void fetch_ahead(struct np_store_conn *conn)
{
	struct np_store_request *request;
	struct np_pooled_buffer *pooled;

	np_rpc_poll(conn->rpc, NULL);
	while ((request = next_to_fetch(conn)) && (pooled = get_buffer(conn))) {
		np_store_buffer_fill(&pooled->buffer, &request->fetch);
		start_transfer(conn, request, pooled);
		list_add_tail(&pooled->buffer.node, &conn->fetched);
	}
}

/* A block that the guess skipped can be gone by now. Buffers come in order, so all start over. */
static void follow_plan(struct np_store_conn *conn, const bool *wanted)
{
	struct np_store_request *request = current(conn), *each;
	bool missed = false;

	for (size_t i = 0; i < request->batch.count; i++) {
		missed |= wanted[i] && !request->wanted[i];
		request->wanted[i] = wanted[i];
	}
	request->planned = true;
	if (!missed)
		return;
	while (!list_empty(&conn->fetched))
		drop_first_fetched(conn);
	list_for_each_entry(each, &conn->requests, node)
		each->fetch = (struct np_piece_cursor){ &each->batch, each->wanted };
}

static struct np_store_buffer *take_for_put(struct np_store_conn *conn,
					    struct np_piece_cursor *cursor, bool wait)
{
	struct np_store_request *request = current(conn);
	const struct np_buffered_piece *last;
	struct np_pooled_buffer *pooled;

	if (!request->planned)
		follow_plan(conn, cursor->wanted);
	for (;;) {
		fetch_ahead(conn);
		pooled = first_fetched(conn);
		if (pooled && pooled->put == request && !pooled->moving)
			break;
		if (!wait || !conn->nr_moving)
			return NULL;
		np_rpc_wait(conn->rpc, -1);
	}
	list_del(&pooled->buffer.node);
	if (pooled->failure.code)
		np_store_buffer_fail(&pooled->buffer, &request->batch, &pooled->failure);
	last = &pooled->buffer.pieces[pooled->buffer.count - 1];
	cursor->block = last->block;
	cursor->piece = last->number + 1;
	return &pooled->buffer;
}

static struct np_store_buffer *remote_take(struct np_store_io *io, struct np_piece_cursor *cursor,
					   bool wait)
{
	return cursor->batch->op == NP_STORE_PUT ? take_for_put(conn_of(io), cursor, wait) :
						   take_for_get(conn_of(io), cursor, wait);
}

static void remote_give(struct np_store_io *io, struct np_block_batch *batch,
			struct np_store_buffer *buffer)
{
	struct np_pooled_buffer *pooled = container_of(buffer, struct np_pooled_buffer, buffer);
	struct np_store_conn *conn = conn_of(io);

	if (batch->op == NP_STORE_PUT) {
		put_buffer(conn, pooled);
		fetch_ahead(conn);
	} else if (start_transfer(conn, current(conn), pooled)) {
		current(conn)->nr_writes++;
	} else {
		if (pooled->failure.code)
			np_store_buffer_fail(buffer, batch, &pooled->failure);
		put_buffer(conn, pooled);
	}
}

static void remote_flush(struct np_store_io *io)
{
	while (conn_of(io)->nr_moving)
		np_rpc_wait(conn_of(io)->rpc, -1);
}

void np_store_io_init(struct np_store_conn *conn)
{
	conn->io = (struct np_store_io){ remote_take, remote_give, remote_flush };
	conn->window.floor =
		max_u64(conn->volume->opts.depth * NP_PIECE, VITAL_BUFFERS * NP_MAX_BUFFER);
	list_init(&conn->fetched);
	conn->rpc->handle = store_transfer_done;
	conn->rpc->data = conn;
}

void np_store_io_end_request(struct np_store_conn *conn)
{
	while (!list_empty(&conn->fetched) && first_fetched(conn)->put == current(conn))
		drop_first_fetched(conn);
}

void np_store_io_exit(struct np_store_conn *conn)
{
	while (!list_empty(&conn->fetched))
		drop_first_fetched(conn);
	np_buffer_pool_trim(&conn->volume->buffers, 0);
}
