// SPDX-License-Identifier: MIT
/* Several servers as one store: what was replaced or deleted stays so, whoever comes and goes. */
#include <stdio.h>

#include "engine/shelf.h"
#include "store/volume.h"

#define NR_SERVERS 4
#define NR_BLOCKS  60
#define LENGTH	   100
#define FIRST(n)   ((1U << (n)) - 1)

static struct rig rig;

static struct server {
	struct end end;
	struct shelf shelf;
	char *directory;
	int port;
} servers[NR_SERVERS];

/* Each has an address of its own, so that no other socket takes its port while it is down. */
static void start_server(u32 number)
{
	struct server *server = &servers[number];
	char text[32];

	snprintf(text, sizeof(text), "store-%u", number);
	server->directory = server->directory ?: strdup(scratch_path(text));
	server->shelf.end = &server->end;
	if (!server->end.ctx)
		CHECK_OK(netpath_ctx_create(&rig.server.opts, &server->end.ctx, &rig_error));
	CHECK_OK(netpath_store_open(server->end.ctx, server->directory,
				    STORE_OPTS(.capacity = 64 * MiB), &server->shelf.store,
				    &rig_error));
	snprintf(text, sizeof(text), "127.0.0.%u:%d", 10 + number, server->port);
	CHECK_OK(server->port = netpath_store_serve(server->shelf.store, text, &rig_error));
}

static void stop_server(u32 number)
{
	netpath_store_close(servers[number].shelf.store);
	servers[number].shelf.store = NULL;
}

/* A bit for each server. */
static struct shelf connect_to(u32 listed)
{
	struct shelf client = { &rig.client };
	char list[256] = "";

	for (u32 i = 0; i < NR_SERVERS; i++)
		if (listed & 1U << i)
			sprintf(list + strlen(list), "127.0.0.%u:%d,", 10 + i, servers[i].port);
	CHECK_OK(netpath_store_connect(rig.client.ctx, list, &client.store, &rig_error));
	return client;
}

static void reconnect(struct shelf *client, u32 listed)
{
	netpath_store_close(client->store);
	*client = connect_to(listed);
}

static struct shelf start(u32 count, u32 timeout_ms)
{
	rig_init(&rig);
	rig.client.opts.timeout_ms = timeout_ms ?: rig.client.opts.timeout_ms;
	rig_open_client(&rig);
	for (u32 i = 0; i < count; i++)
		start_server(i);
	return connect_to(FIRST(count));
}

static void finish(struct shelf *client)
{
	netpath_store_close(client->store);
	for (u32 i = 0; i < NR_SERVERS; i++) {
		stop_server(i);
		netpath_ctx_destroy(servers[i].end.ctx);
		free(servers[i].directory);
	}
	rig_close(&rig);
}

static void await_servers(struct shelf *client, u32 count)
{
	struct netpath_store_stats stats = { .size = sizeof(stats) };

	for (int waited = 0;
	     netpath_store_get_stats(client->store, &stats, NULL) || stats.servers != count;
	     waited += 10) {
		CHECK(waited < WAIT_MS);
		sleep_ms(10);
	}
}

/* With the one that says that it has met a peer. */
static u64 count_notes(u32 number)
{
	struct np_volume *volume = shelf_volume(&servers[number].shelf);
	u64 count;

	np_tables_lock(&volume->index.tables);
	count = volume->notes.count;
	np_tables_unlock(&volume->index.tables, NULL);
	return count;
}

static int delete_block(struct shelf *client, u32 number)
{
	struct netpath_store_key key = key_of(number);

	return (int)netpath_store_delete(client->store, &key, 1, &rig_error);
}

/* Blocks 0 to 19 are replaced, 20 to 39 deleted, 40 to 59 dropped; and 100 to 159 stay. */
static void fill(struct shelf *client)
{
	shelf_put_many(client, 0, 40, LENGTH, NULL);
	shelf_put_many(client, 40, 20, LENGTH, "old");
	shelf_put_many(client, 100, NR_BLOCKS, LENGTH, "kept");
}

static void change(struct shelf *client)
{
	for (u32 i = 0; i < 20; i++) {
		CHECK_OK(shelf_put(client, i, LENGTH, 1000));
		CHECK_OK(delete_block(client, 20 + i));
	}
	CHECK_OK(netpath_store_drop(client->store, "old", &rig_error));
}

static void expect_changed(struct shelf *client)
{
	for (u32 i = 0; i < NR_BLOCKS; i++) {
		int ret = shelf_get(client, i, LENGTH, 1000);

		CHECK(ret == -ENOENT || (!ret && i < 20));
	}
}

static void a_server_returns(void)
{
	struct shelf client = start(3, 0);

	fill(&client);
	stop_server(0);
	change(&client);
	/* Nobody who was there remembers, but for the disks. */
	for (u32 i = 1; i < 3; i++) {
		shelf_rewrite(&servers[i].shelf);
		stop_server(i);
		start_server(i);
	}
	start_server(0);
	reconnect(&client, FIRST(3));
	expect_changed(&client);
	CHECK_EQ(shelf_get_many(&client, 100, NR_BLOCKS, LENGTH), NR_BLOCKS);
	CHECK_EQ(count_notes(1), 2);
	finish(&client);
}

static void the_list_changes(void)
{
	for (u32 count = 1; count <= NR_SERVERS; count += 3) {
		struct shelf client = start(NR_SERVERS, 0);

		reconnect(&client, FIRST(3));
		fill(&client);
		reconnect(&client, FIRST(count));
		change(&client);
		reconnect(&client, FIRST(3));
		expect_changed(&client);
		CHECK_EQ(shelf_get_many(&client, 100, NR_BLOCKS, LENGTH), NR_BLOCKS);
		finish(&client);
		memset(servers, 0, sizeof(servers));
	}
}

static void the_witness_is_gone(void)
{
	struct shelf client = start(2, 0);

	fill(&client);
	stop_server(0);
	change(&client);
	stop_server(1);
	start_server(0);
	/* This client believes at first that the other is still there. */
	await_servers(&client, 1);
	expect_changed(&client);
	reconnect(&client, FIRST(2));
	expect_changed(&client);
	shelf_put_many(&client, 200, 10, LENGTH, NULL);
	CHECK_EQ(shelf_get_many(&client, 200, 10, LENGTH), 10);

	start_server(1);
	await_servers(&client, 2);
	expect_changed(&client);
	CHECK_EQ(shelf_get_many(&client, 100, NR_BLOCKS, LENGTH), NR_BLOCKS);
	/* Now that it has caught up, it can be trusted alone. */
	stop_server(1);
	CHECK(shelf_get_many(&client, 100, NR_BLOCKS, LENGTH) > 0);
	finish(&client);
}

static void a_minority_only_adds(void)
{
	struct netpath_store_block block = { key_of(500) };
	struct shelf client = start(3, 0);

	fill(&client);
	stop_server(0);
	stop_server(1);
	await_servers(&client, 1);
	CHECK_EQ(shelf_put(&client, 0, LENGTH, 1000), -EHOSTDOWN);
	CHECK(strstr(rig_error.message, "replace=False"));
	CHECK_EQ(delete_block(&client, 0), -EHOSTDOWN);
	CHECK_EQ(netpath_store_drop(client.store, "old", &rig_error), -EHOSTDOWN);
	CHECK_OK(netpath_store_put(client.store, &block, 1, NETPATH_STORE_PUT_IF_ABSENT,
				   &rig_error));
	CHECK_EQ(shelf_get_many(&client, 500, 1, 0), 1);
	start_server(0);
	start_server(1);
	await_servers(&client, 3);
	CHECK_EQ(shelf_get_many(&client, 0, NR_BLOCKS, LENGTH), NR_BLOCKS);
	finish(&client);
}

static void too_much_is_missed(void)
{
	const u32 count = 300000;
	struct netpath_store_key *keys = calloc(count, sizeof(*keys));
	struct shelf client = start(2, 0);

	CHECK(keys);
	fill(&client);
	stop_server(0);
	for (u32 i = 0; i < count; i++)
		*(u32 *)keys[i].bytes = htobe32(i);
	CHECK_EQ(netpath_store_delete(client.store, keys, count, &rig_error), 0);
	change(&client);
	CHECK_EQ(count_notes(1), 2);
	stop_server(1);
	start_server(1);
	start_server(0);
	await_servers(&client, 2);
	expect_changed(&client);
	CHECK_EQ(shelf_stats(&servers[0].shelf).blocks, 0);
	free(keys);
	finish(&client);
}

static u32 roll(u32 *state, u32 sides)
{
	return rand_r(state) % sides;
}

/* A block is what was last put, or missing. A change that is refused changes nothing. */
static void random_walk(void)
{
	struct shelf clients[] = { start(3, 0), connect_to(FIRST(3)) };
	u32 seeds[8] = {}, state = 1, nr_up = 3, nr_found = 0;

	CHECK_EQ(shelf_stats(clients).servers, 3);
	for (u32 step = 1; step <= 600; step++) {
		struct shelf *client = &clients[roll(&state, 2)];
		u32 number = roll(&state, 8), server = roll(&state, 3), what = roll(&state, 16);
		int ret;

		if (what < 2 && !servers[server].shelf.store) {
			start_server(server);
			nr_up++;
			reconnect(client, FIRST(3));
		} else if (what == 0 && nr_up > 1) {
			stop_server(server);
			nr_up--;
		} else if (what < 6) {
			/* One that meets a loss halfway can fail, and yet have happened. */
			shelf_stats(client);
			ret = what == 5 ? delete_block(client, number) :
					  shelf_put(client, number, LENGTH, step);
			CHECK(ret >= 0 || ret == -EHOSTDOWN);
			if (ret >= 0)
				seeds[number] = what == 5 ? 0 : step;
		} else {
			ret = shelf_get(client, number, LENGTH, seeds[number]);
			CHECK(ret != -EILSEQ);
			CHECK(ret == -ENOENT || (!ret && seeds[number]));
			nr_found += !ret;
		}
	}
	CHECK(nr_found > 50);
	netpath_store_close(clients[1].store);
	finish(clients);
}

static void a_disk_hangs(void)
{
	struct shelf client = start(3, 1500);
	struct np_volume *volume = shelf_volume(&servers[0].shelf);

	shelf_put_many(&client, 0, NR_BLOCKS, LENGTH, NULL);
	np_fair_lock(&volume->write_lock);
	np_file_begin_wait(volume->data, true);
	shelf_put_many(&client, 100, NR_BLOCKS, LENGTH, NULL);
	CHECK_EQ(shelf_get_many(&client, 100, NR_BLOCKS, LENGTH), NR_BLOCKS);
	CHECK_EQ(shelf_stats(&client).servers, 2);
	np_file_end_wait(volume->data, true);
	np_fair_unlock(&volume->write_lock);
	await_servers(&client, 3);
	CHECK_EQ(shelf_get_many(&client, 0, NR_BLOCKS, LENGTH), NR_BLOCKS);
	finish(&client);
}

static void large_calls(void)
{
	const u32 count = 3 * NP_REQUEST_KEYS, stored = 4000;
	struct netpath_store_key *keys = calloc(count, sizeof(*keys));
	struct shelf client = start(2, 0);
	bool *found = calloc(count, 1);

	CHECK(keys && found);
	CHECK_EQ(shelf_round_trip(&client, count - stored, stored, 301), stored);
	for (u32 i = 0; i < count; i++)
		keys[i] = key_of(i);
	CHECK_EQ(netpath_store_contains(client.store, keys, count, 0, found, &rig_error), stored);
	for (u32 i = 0; i < count; i++)
		CHECK_EQ(found[i], i >= count - stored);
	CHECK_EQ(netpath_store_prefix(client.store, keys, count, &rig_error), 0);
	CHECK_EQ(shelf_stats(&client).lookups, 2 * count);
	CHECK_EQ(shelf_stats(&client).lookup_hits, stored);
	free(found);
	free(keys);
	finish(&client);
}

static const struct test_case cases[] = {
	{ "calls of many requests are split and put together", large_calls },
	{ "a server that returns loses what was changed, and keeps the rest", a_server_returns },
	{ "so do those that a client has left out, or has added to", the_list_changes },
	{ "it hides its blocks while all who could know better are down", the_witness_is_gone },
	{ "with most servers down, blocks are added but not changed", a_minority_only_adds },
	{ "a server that has missed too much starts empty", too_much_is_missed },
	{ "no order of stops, starts and changes brings old bytes back", random_walk },
	{ "a server whose disk hangs is passed over", a_disk_hangs },
};

RIG_MAIN_IN(cases, .once = true)
