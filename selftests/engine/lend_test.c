// SPDX-License-Identifier: MIT
/* Fragments that are lent rather than placed. */
#include "lend.h"
#include "pair.h"

static void lent_then_notified(void)
{
	struct area lent;
	u64 bytes = 0;

	pair_start(20 * MiB + 3);
	lent = area_lent(server, here.length);
	write_area(client, &here, &lent, OPTS(NOTE("all")));
	while (bytes < here.length)
		bytes += consume(next_event(server, FRAGMENTS), 1);
	CHECK_EQ(bytes, here.length);
	CHECK_OK(next_status(server, NOTIFICATION));
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_EQ(stats_of(server).bounced_bytes, variant->path == NETPATH_PATH_DEVMEM ? 0 : bytes);

	write_area(client, &here, &lent, OPTS(.flags = NETPATH_TRANSFER_CHECKSUM));
	CHECK_EQ(next_status(client, COMPLETION), -EOPNOTSUPP);
	area_free(&lent);
	pair_stop();
}

static void lent_and_placed(void)
{
	struct netpath_desc descs[2000];
	struct area lent;
	u64 bytes = 0;

	pair_start(ARRAY_SIZE(descs) * 1000);
	lent = area_lent(server, here.length);
	for (u64 i = 0; i < ARRAY_SIZE(descs); i++)
		descs[i] = (struct netpath_desc){ here.region, i * 1000,
						  i % 2 ? lent.remote : there.remote, i * 1000,
						  1000 };
	CHECK_OK(netpath_write(client->peer, descs, ARRAY_SIZE(descs), NULL, &rig_error));
	while (bytes < here.length / 2)
		bytes += consume(next_event(server, FRAGMENTS), 1);
	CHECK_OK(next_status(client, COMPLETION));
	for (u64 i = 0; i < ARRAY_SIZE(descs); i++)
		CHECK(area_holds(&there, i * 1000, 1000, i % 2 ? 0 : 1, i * 1000));
	area_free(&lent);
	pair_stop();
}

static void hoarder_starves_nobody(void)
{
	struct netpath_peer *hoarder;
	struct netpath_event *event;
	struct area lent;
	u64 bytes = 0;

	pair_start(48 * MiB);
	hoarder = client->peer;
	rig_connect(&rig);
	lent = area_lent(server, here.length);
	write_area(&(struct end){ .peer = hoarder }, &here, &lent, OPTS(.user_data = 1));
	wait_until_received(server, 1);

	/* Nobody takes the server's events, so the first write can only stall. */
	write_area(client, &here, &there, OPTS(.user_data = 2));
	event = next_event(client, COMPLETION);
	CHECK(event->user_data == 2 && !event->status);
	netpath_event_free(event);
	CHECK(area_holds(&there, 0, there.length, 1, 0));

	while (bytes < here.length)
		bytes += consume(next_event(server, FRAGMENTS), 1);
	CHECK_OK(next_status(client, COMPLETION));
	area_free(&lent);
	pair_stop();
}

static void outlive_their_peer(void)
{
	struct netpath_event *held, *event;
	struct area lent;

	pair_start(48 * MiB);
	lent = area_lent(server, here.length);
	write_area(client, &here, &lent, NULL);
	held = next_event(server, FRAGMENTS);
	netpath_peer_close(client->peer);
	next_status(client, COMPLETION);
	next_status(client, PEER_LOST);
	do {
		CHECK(!netpath_event_wait(server->ctx, WAIT_MS, &event));
	} while (consume(event, 1));

	/* Had its pages gone back to the pool, this would overwrite them. */
	rig_connect(&rig);
	pair_check_alive();
	CHECK(consume(held, 1));
	area_free(&lent);
	pair_stop();
}

static const struct test_case cases[] = {
	{ "lent bytes arrive whole, before their notification", lent_then_notified },
	{ "one transfer mixes lent and placed ranges", lent_and_placed },
	{ "a consumer that holds one peer's fragments starves no other", hoarder_starves_nobody },
	{ "fragments stay valid after their peer is lost", outlive_their_peer },
};

RIG_MAIN(cases)
