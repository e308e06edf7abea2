// SPDX-License-Identifier: MIT
/* A store that a server writes into its clients' regions, on every path. */
#include <stdio.h>

#include "rpc/server.h"
#include "shelf.h"
#include "store/store.h"

static struct rig rig;

static struct shelf serve(void)
{
	struct shelf shelf;

	rig_enter(SERVER);
	if (!rig.server.ctx)
		CHECK_OK(netpath_ctx_create(&rig.server.opts, &rig.server.ctx, &rig_error));
	shelf = shelf_open(&rig.server, STORE_OPTS(.capacity = 16 * MiB));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	CHECK_OK(rig.port = netpath_store_serve(shelf.store, rig.address, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	rig_enter(CLIENT);
	return shelf;
}

static struct shelf dial(void)
{
	struct shelf shelf = { &rig.client };

	if (!rig.client.ctx)
		rig_open_client(&rig);
	CHECK_OK(netpath_store_connect(rig.client.ctx, rig.address, &shelf.store, &rig_error));
	return shelf;
}

static void stop(struct shelf *server, struct shelf *client)
{
	expect_no_event(&rig.client, 0);
	expect_no_event(&rig.server, 0);
	netpath_store_close(client->store);
	netpath_store_close(server->store);
	rig_close(&rig);
}

static void round_trip(void)
{
	struct netpath_store_key keys[] = { key_of(0), key_of(1), key_of(2) };
	struct shelf server, client;
	struct netpath_store_block listed;

	rig_init(&rig);
	server = serve();
	client = dial();
	CHECK_EQ(shelf_round_trip(&client, 0, 5, 400001), 5);
	CHECK_EQ(stats_of(&rig.client).rx_bytes, 5 * NR_LAYERS * 400001);
	if (variant->path == NETPATH_PATH_DEVMEM)
		CHECK_EQ(stats_of(&rig.client).bounced_bytes, 0);

	CHECK_EQ(netpath_store_delete(client.store, keys + 2, 1, &rig_error), 1);
	CHECK_EQ(netpath_store_prefix(client.store, keys, 3, &rig_error), 2);
	CHECK_EQ(netpath_store_list(client.store, NULL, &listed, 1, &rig_error), 1);
	CHECK_EQ(listed.length, NR_LAYERS * 400001);
	CHECK_EQ(shelf_get(&client, 2, 100, 1), -ENOENT);
	CHECK_EQ(shelf_get(&client, 1, 100, 1), -EMSGSIZE);
	CHECK_EQ(shelf_stats(&client).blocks, 4);
	stop(&server, &client);
}

static void damage(void)
{
	struct shelf server, client;

	rig_init(&rig);
	server = serve();
	client = dial();
	CHECK_OK(shelf_put(&client, 0, 4097, 5));
	file_flip_bit(shelf_blocks_file(), 4096);
	CHECK_EQ(shelf_get(&client, 0, 4097, 5), -EBADMSG);
	CHECK(strstr(rig_error.message, "damaged"));
	CHECK_EQ(stats_of(&rig.client).rx_bytes, 0);
	stop(&server, &client);
}

static void restart(void)
{
	struct shelf server, client;

	rig_init(&rig);
	server = serve();
	client = dial();
	CHECK_OK(shelf_put(&client, 0, 4097, 5));
	netpath_store_close(server.store);
	CHECK(shelf_get(&client, 0, 4097, 5) < 0);
	CHECK(strstr(rig_error.message, rig.address));
	/* In case that call was the one to learn of the close. */
	CHECK_EQ(shelf_get(&client, 0, 4097, 5), -ECONNREFUSED);
	server = serve();
	CHECK_EQ(shelf_get(&client, 0, 4097, 5), 0);
	stop(&server, &client);
}

static void longest_prefix(void)
{
	struct netpath_store_key keys[] = { key_of(0), key_of(1), key_of(2) };
	struct netpath_store *stores[3];
	struct shelf server, client, local = { &rig.client };
	size_t best;

	rig_init(&rig);
	netpath_store_close(serve().store);
	stores[0] = dial().store;
	rig.port = 0;
	server = serve();
	client = dial();
	CHECK_OK(netpath_store_open(rig.client.ctx, scratch_path("local"), STORE_OPTS(),
				    &local.store, &rig_error));
	stores[1] = local.store;
	stores[2] = client.store;
	CHECK(!shelf_put(&local, 0, 10, 1) && !shelf_put(&local, 2, 10, 1));
	CHECK(!shelf_put(&client, 0, 10, 1) && !shelf_put(&client, 1, 10, 1));

	CHECK_EQ(netpath_store_longest_prefix(stores, 3, keys, 3, &best, &rig_error), 2);
	CHECK_EQ(best, 2);
	CHECK_EQ(netpath_store_longest_prefix(stores, 2, keys, 3, &best, &rig_error), 1);
	CHECK_EQ(best, 1);
	netpath_store_close(stores[0]);
	netpath_store_close(stores[1]);
	stop(&server, &client);
}

static struct area nosy_area;
static _Atomic int within, outside, afterwards;

static int peek(struct np_rpc *rpc, struct netpath_remote_key *key, u64 offset)
{
	struct netpath_desc desc = { nosy_area.region, 0, key, offset, 1 };

	return transfer_status(rpc->peer, netpath_read, &desc);
}

/* Takes a put of one block, and tries its key again during the next request. */
static void nosy_server(struct np_rpc *rpc, void *unused)
{
	struct netpath_remote_key *key;
	struct np_rpc_message request;
	struct np_bytes *reply;

	CHECK_OK(script_receive(rpc, &request));
	/* The id, the flags and two counts. */
	np_get_bytes(&request.body, 16);
	key = np_get_key(&request.body);
	CHECK(key);
	within = peek(rpc, key, 100) ?: peek(rpc, key, 309);
	outside = (peek(rpc, key, 99) == -EACCES) + (peek(rpc, key, 200) == -EACCES) +
		  (peek(rpc, key, 310) == -EACCES);
	reply = np_reply_begin(rpc, 0, NULL);
	np_bytes_put(reply, 0, 4);
	np_put_status(reply, 0);
	np_bytes_put(reply, 110, 8);
	np_bytes_put(reply, 1, 1);
	CHECK_OK(np_rpc_send(rpc, &rig_error));

	CHECK_OK(script_receive(rpc, &request));
	afterwards = peek(rpc, key, 100);
	netpath_remote_key_free(key);
	reply = np_reply_begin(rpc, 0, NULL);
	np_bytes_put(reply, 1, 4);
	np_bytes_put(reply, 0, 1);
	CHECK_OK(np_rpc_send(rpc, &rig_error));
	np_rpc_receive(rpc, -1, &request, NULL);
}

static void keys_are_narrow(void)
{
	struct netpath_store_span spans[3];
	struct netpath_store_block block = { key_of(0), spans, 3 };
	struct area area, other;
	struct np_rpc_server *server;
	struct shelf client;

	rig_init(&rig);
	rig_enter(SERVER);
	CHECK_OK(netpath_ctx_create(&rig.server.opts, &rig.server.ctx, &rig_error));
	nosy_area = area_new(&rig.server, 1, 0);
	snprintf(rig.address, sizeof(rig.address), "%s:0", rig.host);
	CHECK_OK(rig.port = np_rpc_server_start(rig.server.ctx, rig.address, &np_store_service,
						nosy_server, NULL, &server, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	rig_enter(CLIENT);
	client = dial();
	area = area_new(&rig.client, 4096, 1);
	other = area_new(&rig.client, 4096, 2);
	spans[0] = (struct netpath_store_span){ area.region, 300, 10 };
	spans[1] = (struct netpath_store_span){ other.region, 200, 50 };
	spans[2] = (struct netpath_store_span){ area.region, 100, 50 };
	CHECK_OK(netpath_store_put(client.store, &block, 1, 0, &rig_error));
	CHECK_EQ(netpath_store_prefix(client.store, &block.key, 1, &rig_error), 0);
	CHECK_EQ(within, 0);
	CHECK_EQ(outside, 3);
	CHECK(afterwards < 0);
	netpath_store_close(client.store);
	np_rpc_server_stop(server);
	np_rpc_server_free(server);
	area_free(&other);
	area_free(&area);
	area_free(&nosy_area);
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "a server writes blocks straight into a client's regions", round_trip },
	{ "a server reaches only the spans of a request, and only during it", keys_are_narrow,
	  true },
	{ "a damaged block is not sent", damage, true },
	{ "a client outlasts its server's restart", restart, true },
	{ "the store with the longest prefix is found, past a dead one", longest_prefix, true },
};

RIG_MAIN(cases)
