// SPDX-License-Identifier: MIT
/*
 * The store's two ends, each against a scripted other end. What a script holds back shows
 * what the real end does not wait for.
 */
#include <stdio.h>

#include "engine/shelf.h"
#include "store/volume.h"

#define BLOCK (16 * KiB)

static struct rig rig;
static struct shelf server;

static struct np_volume *volume(void)
{
	return shelf_volume(&server);
}

static void open_contexts(void)
{
	rig_init(&rig);
	CHECK_OK(netpath_ctx_create(&rig.server.opts, &rig.server.ctx, &rig_error));
	rig_open_client(&rig);
	snprintf(rig.address, sizeof(rig.address), "%s:0", rig.host);
}

static void serve(u64 capacity)
{
	const struct netpath_store_opts opts = { .size = sizeof(opts), .capacity = capacity };

	open_contexts();
	server = shelf_open(&rig.server, &opts);
	CHECK_OK(rig.port = netpath_store_serve(server.store, rig.address, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
}

static struct shelf connect_client(void)
{
	struct shelf client = { &rig.client };

	CHECK_OK(netpath_store_connect(rig.client.ctx, rig.address, &client.store, &rig_error));
	return client;
}

static struct np_rpc *connect_script(void)
{
	struct np_rpc *rpc;

	CHECK_OK(np_service_connect(rig.client.ctx, rig.address, &np_store_service, &rpc,
				    &rig_error));
	return rpc;
}

static void finish(struct np_rpc *rpc)
{
	np_rpc_close(rpc);
	netpath_store_close(server.store);
	rig_close(&rig);
}

/* Blocks @first and up, of @length bytes each, which lie in order under @key. */
static struct np_bytes *begin_batch(struct np_rpc *rpc, enum np_store_op op, u32 flags,
				    const struct netpath_key *key, u32 first, u32 count, u64 length)
{
	struct np_bytes *message = np_rpc_begin(rpc, op);

	np_bytes_put(message, 77, 4);
	np_bytes_put(message, flags, 4);
	np_bytes_put(message, 1, 4);
	np_bytes_put(message, count, 4);
	np_put_key(message, key);
	for (u32 i = 0; i < count; i++) {
		struct netpath_store_key name = key_of(first + i);

		np_bytes_append(message, &name, sizeof(name));
		np_bytes_put(message, 1, 4);
		np_bytes_put(message, 0, 4);
		np_bytes_put(message, i * length, 8);
		np_bytes_put(message, length, 8);
	}
	np_bytes_put(message, 0, 4);
	np_bytes_put_string(message, "");
	return message;
}

static u32 pool_size(void)
{
	struct np_buffer_pool *pool = &volume()->buffers;
	u32 count;

	pthread_mutex_lock(&pool->lock);
	count = pool->count;
	pthread_mutex_unlock(&pool->lock);
	return count;
}

static void many_batches(void)
{
	const u32 count = 3 * NP_BATCH_BLOCKS + 1;
	struct shelf client;

	serve(64 * MiB);
	client = connect_client();
	CHECK_EQ(shelf_round_trip(&client, 0, count, 1501), count);
	CHECK_EQ(stats_of(&rig.client).rx_bytes, count * NR_LAYERS * 1501);
	CHECK(pool_size() > 0);
	for (int waited = 0; pool_size(); waited += 20) {
		CHECK(waited < WAIT_MS);
		sleep_ms(20);
	}
	CHECK_EQ(shelf_round_trip(&client, 0, 1, 1501), 1);
	netpath_store_close(client.store);
	finish(NULL);
}

/* The script keeps what is lent to it, so the server's writes cannot all finish. */
static void get_does_not_wait(void)
{
	const u32 nr_batches = 2, count = 768;
	struct netpath_event *event, **kept = NULL;
	size_t nr_kept = 0, capacity = 0;
	u32 nr_replies = 0, nr_writes = 0, nr_notified = 0;
	struct area source, lent;
	struct np_reader reply;
	struct np_rpc *rpc;

	serve(64 * MiB);
	rpc = connect_script();
	source = area_new(&rig.client, count * BLOCK, 1);
	lent = area_lent(&rig.client, count * BLOCK);
	begin_batch(rpc, NP_STORE_PUT, 0, source.key, 0, count, BLOCK);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
	for (u32 i = 0; i < nr_batches; i++) {
		begin_batch(rpc, NP_STORE_GET, 0, lent.key, 0, count, BLOCK);
		CHECK_OK(np_rpc_send(rpc, &rig_error));
	}
	while (nr_replies < nr_batches) {
		CHECK_EQ(netpath_queue_poll(rpc->queue, &event, 1, WAIT_MS), 1);
		kept = np_grow(kept, &capacity, nr_kept + 1, sizeof(void *));
		CHECK(kept);
		kept[nr_kept++] = event;
		nr_notified += event->type == NETPATH_EVENT_NOTIFICATION;
		if (event->type != NETPATH_EVENT_MESSAGE)
			continue;
		reply = (struct np_reader){ event->message, event->message_length };
		/* Success, and no reason. */
		CHECK_EQ(np_get(&reply, 4), 0);
		nr_writes += np_get(&reply, 4);
		nr_replies++;
	}
	CHECK_EQ(nr_writes, nr_batches * count * BLOCK / NP_MAX_BUFFER);
	CHECK(nr_notified < nr_writes);
	while (nr_kept)
		netpath_event_free(kept[--nr_kept]);
	free(kept);
	np_rpc_close(rpc);
	area_free(&lent);
	area_free(&source);
	finish(NULL);
}

/* Two puts, of which the server has both before it can start the first. */
static void put_twice(struct np_rpc *rpc, const struct area *source, u32 first, u32 second,
		      u32 count)
{
	const u32 starts[] = { first, second };
	struct netpath_event *sent;
	struct np_reader reply;

	np_fair_lock(&volume()->write_lock);
	CHECK_OK(np_rpc_poll(rpc, &rig_error));
	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		struct np_bytes *message = begin_batch(rpc, NP_STORE_PUT,
						       NETPATH_STORE_PUT_IF_ABSENT, source->key,
						       starts[i], count, BLOCK);

		CHECK_OK(netpath_send(rpc->peer, message->data, message->length,
				      OPTS(.tag = NP_STORE_PUT,
					   .queue = netpath_ctx_queue(rpc->ctx)),
				      &rig_error));
		sent = next_event(&rig.client, NETPATH_EVENT_COMPLETION);
		netpath_event_free(sent);
	}
	np_fair_unlock(&volume()->write_lock);
	for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
		CHECK_OK(np_await_reply(rpc, &reply, &rig_error));
}

static void put_reads_ahead(void)
{
	struct area source;
	struct np_rpc *rpc;

	serve(4 * BLOCK);
	rpc = connect_script();
	source = area_new(&rig.client, 4 * BLOCK, 1);
	/* Only before the first has committed does the second look as if it were needed. */
	put_twice(rpc, &source, 0, 0, 4);
	CHECK_EQ(stats_of(&rig.server).rx_bytes, 8 * BLOCK);
	CHECK_EQ(shelf_stats(&server).puts, 4);

	put_twice(rpc, &source, 0, 0, 4);
	CHECK_EQ(stats_of(&rig.server).rx_bytes, 8 * BLOCK);

	/* The first evicts blocks 0 to 3, which were there when the second was read ahead. */
	put_twice(rpc, &source, 10, 0, 4);
	CHECK_EQ(shelf_stats(&server).puts, 12);
	CHECK_EQ(shelf_get(&server, 0, BLOCK, 1), 0);
	area_free(&source);
	finish(rpc);
}

static void note_notification(void *data, const struct netpath_event *event)
{
	struct np_reader body = { event->notification, event->notification_length };

	CHECK_EQ(np_get(&body, 4), 77);
	np_copy_printable(data, NETPATH_MAX_TEXT, body.at, body.left);
}

static void failed_write_is_reported(void)
{
	const struct netpath_key_opts opts = { .size = sizeof(opts),
					       .ranges = &(struct netpath_range){ 0, 1 },
					       .nr_ranges = 1 };
	char reason[NETPATH_MAX_TEXT] = "";
	struct netpath_key *narrow;
	struct np_reader reply;
	struct area target;
	struct np_rpc *rpc;

	serve(MiB);
	CHECK_OK(shelf_put(&server, 0, BLOCK, 1));
	rpc = connect_script();
	rpc->handle = note_notification;
	rpc->data = reason;
	target = area_new(&rig.client, BLOCK, 0);
	CHECK_OK(netpath_key_create(target.region, NETPATH_KEY_WRITE, &opts, &narrow, &rig_error));
	begin_batch(rpc, NP_STORE_GET, 0, narrow, 0, 1, BLOCK);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
	CHECK_EQ(np_get(&reply, 4), 1);
	while (!*reason)
		CHECK(np_rpc_wait(rpc, WAIT_MS));
	CHECK(strstr(reason, "the server's transfer failed"));
	netpath_key_revoke(narrow);
	area_free(&target);
	finish(rpc);
}

static void answer_get(struct np_rpc *rpc, u32 count, u32 nr_writes)
{
	struct np_bytes *reply = np_reply_begin(rpc, 0, NULL);

	np_bytes_put(reply, nr_writes, 4);
	while (count--) {
		np_put_status(reply, 0);
		np_bytes_put(reply, 1, 8);
		np_bytes_put(reply, 0, 1);
	}
	CHECK_OK(np_rpc_send(rpc, &rig_error));
}

/* Answers once it has all three batches, and only then says that the second one's write failed. */
static void late_server(struct np_rpc *rpc, void *unused)
{
	struct np_rpc_message request;

	for (u32 id = 0; id < 3; id++) {
		CHECK_OK(script_receive(rpc, &request));
		CHECK_EQ(np_get(&request.body, 4), id);
	}
	for (u32 id = 0; id < 3; id++)
		answer_get(rpc, NP_BATCH_BLOCKS, id == 1);
	CHECK_OK(netpath_notify(rpc->peer,
				OPTS(.notification = "\1\0\0\0lost", .notification_length = 8),
				&rig_error));
	np_rpc_receive(rpc, -1, &request, NULL);
}

static void client_does_not_wait(void)
{
	static struct netpath_store_block blocks[3 * NP_BATCH_BLOCKS];
	struct np_rpc_server *script;
	struct netpath_store_span span;
	struct shelf client;
	struct area target;

	open_contexts();
	CHECK_OK(rig.port = np_rpc_server_start(rig.server.ctx, rig.address, &np_store_service,
						late_server, NULL, &script, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	client = connect_client();
	target = area_new(&rig.client, 1, 0);
	span = (struct netpath_store_span){ target.region, 0, 1 };
	for (u32 i = 0; i < ARRAY_SIZE(blocks); i++)
		blocks[i] = (struct netpath_store_block){ key_of(i), &span, 1 };
	CHECK_EQ(netpath_store_get(client.store, blocks, ARRAY_SIZE(blocks), &rig_error),
		 -EREMOTEIO);
	CHECK(!strcmp(rig_error.message, "lost"));
	for (u32 i = 0; i < ARRAY_SIZE(blocks); i++)
		CHECK_EQ(blocks[i].status, i / NP_BATCH_BLOCKS == 1 ? -EREMOTEIO : 0);
	netpath_store_close(client.store);
	np_rpc_server_stop(script);
	np_rpc_server_free(script);
	area_free(&target);
	rig_close(&rig);
}

static void expect_hang_up(struct np_rpc *rpc)
{
	struct np_reader reply;

	CHECK_EQ(np_request(rpc, &reply, NULL), -ECONNRESET);
	np_rpc_close(rpc);
}

static void malformed_requests(void)
{
	struct np_bytes *message;
	struct np_reader reply;
	struct area source;
	struct np_rpc *rpc;

	serve(MiB);
	source = area_new(&rig.client, BLOCK, 1);
	/* Each field that is bounded, from the start of the message and from its end. */
	for (const int *at = (const int[]){ 7, 11, 15, 18, -26, -22, -6, -1, 0 }; *at; at++) {
		rpc = connect_script();
		message = begin_batch(rpc, NP_STORE_PUT, 0, source.key, 0, 1, BLOCK);
		message->data[*at < 0 ? message->length + *at : (size_t)*at] ^= 0x40;
		expect_hang_up(rpc);
	}
	rpc = connect_script();
	begin_batch(rpc, NP_STORE_PUT, 0, source.key, 0, 1, BLOCK)->length--;
	expect_hang_up(rpc);
	rpc = connect_script();
	np_bytes_put(np_rpc_begin(rpc, NP_STORE_LOOKUP), 1, 4);
	expect_hang_up(rpc);
	rpc = connect_script();
	for (message = np_rpc_begin(rpc, NP_STORE_STATS); message->length <= NP_RPC_MAX_MESSAGE;)
		np_bytes_put(message, 0, 8);
	expect_hang_up(rpc);

	rpc = connect_script();
	np_rpc_begin(rpc, 1ULL << 32 | NP_STORE_STATS);
	CHECK_EQ(np_request(rpc, &reply, NULL), -EOPNOTSUPP);
	begin_batch(rpc, NP_STORE_PUT, 0, source.key, 0, 1, BLOCK);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
	CHECK_EQ(shelf_stats(&server).puts, 1);
	area_free(&source);
	finish(rpc);
}

static void other_services(void)
{
	struct np_rpc *rpc;

	serve(MiB);
	CHECK_EQ(np_service_connect(rig.client.ctx, rig.address, &(struct np_service){ "store", 1 },
				    &rpc, &rig_error),
		 -EPROTONOSUPPORT);
	CHECK(strstr(rig_error.message,
		     "the store speaks version 3 and its client version 1; upgrade the client"));
	CHECK_EQ(np_service_connect(rig.client.ctx, rig.address,
				    &(struct np_service){ "standby", 2 }, &rpc, &rig_error),
		 -EOPNOTSUPP);
	CHECK(strstr(rig_error.message, "it is a store"));
	finish(NULL);
}

static const struct test_case cases[] = {
	{ "a call of several batches arrives, and its buffers go back when idle", many_batches },
	{ "a client sends all batches unanswered, and waits for their writes",
	  client_does_not_wait },
	{ "a server answers gets with 24 MiB of small blocks on their way", get_does_not_wait },
	{ "a server reads the next put before it commits, and copes with a wrong guess",
	  put_reads_ahead },
	{ "a write that fails after the answer is reported", failed_write_is_reported },
	{ "a malformed request ends only its connection", malformed_requests },
	{ "a client of another version or service is told both", other_services },
};

RIG_MAIN_IN(cases, .once = true)
