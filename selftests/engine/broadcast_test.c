// SPDX-License-Identifier: MIT
/*
 * Broadcasts and served directories, on every path and into every kind of memory.
 *
 * In the VM the members take turns in the namespaces, so that each hop crosses the NICs:
 *
 *   a: publisher           member 1
 *             \           /        \
 *   b:         member 0 --          member 2
 */
#include <netpath_broadcast.h>
#include <netpath_directory.h>
#include <pthread.h>
#include <stdio.h>
#include <zlib.h>

#include "broadcast/subscriber.h"
#include "scratch.h"

#define NR_MEMBERS 3
#define LENGTH	   1500001
#define SKIPPED	   77 /* of the publisher's region */
#define TAKEN	   (LENGTH - SKIPPED)

struct member {
	struct end end;
	char address[64];
	struct netpath_subscriber *subscriber;
	struct area area;
	struct netpath_receipt receipt;
	pthread_t thread;
	int result;
};

static struct rig rig;
static struct member members[NR_MEMBERS];
static struct netpath_publisher *publisher;
static struct area source;

static void open_all(u32 flags)
{
	const char *addresses[NR_MEMBERS];

	rig_init(&rig);
	for (int i = 0; i < NR_MEMBERS; i++) {
		struct member *member = &members[i];
		const char *host = rig.host;
		int port;

#ifdef IN_VM
		host = i % 2 ? "192.0.2.1" : host;
#endif
		rig_enter(i % 2 ? CLIENT : SERVER);
		member->end = rig.server;
		member->end.opts.pool_size = 16 * MiB;
		member->end.opts.queues = 1;
		CHECK_OK(netpath_ctx_create(&member->end.opts, &member->end.ctx, &rig_error));
		snprintf(member->address, sizeof(member->address), "%s:0", host);
		CHECK_OK(port = netpath_subscriber_create(member->end.ctx, member->address,
							  &member->subscriber, &rig_error));
		snprintf(member->address, sizeof(member->address), "%s:%d", host, port);
		member->area = area_new(&member->end, LENGTH, 0);
		addresses[i] = member->address;
	}
	rig.client.opts.flags |= NETPATH_CTX_SEND_ONLY;
	rig_open_client(&rig);
	source = area_new(&rig.client, LENGTH, 1);
	CHECK_OK(netpath_publisher_create(rig.client.ctx, addresses, NR_MEMBERS, flags, &publisher,
					  &rig_error));
}

static void close_all(void)
{
	netpath_publisher_destroy(publisher);
	area_free(&source);
	for (struct member *member = members; member < members + NR_MEMBERS; member++) {
		netpath_subscriber_destroy(member->subscriber);
		area_free(&member->area);
		rig.server = member->end;
		rig_close(&rig);
	}
}

static void *receive(void *data)
{
	struct member *member = data;
	/* The halves change places. */
	const struct netpath_pick picks[] = {
		{ 0, SKIPPED, 0, TAKEN / 2, TAKEN / 2 },
		{ 0, SKIPPED + TAKEN / 2, 0, 0, TAKEN / 2 },
	};
	struct netpath_order order = { .picks = picks, .nr_picks = ARRAY_SIZE(picks) };
	struct netpath_offer *offer;

	CHECK_OK(netpath_subscriber_poll(member->subscriber, WAIT_MS, &offer, &rig_error));
	CHECK(offer->description_length == 5 && !strcmp(offer->description, "test"));
	order.offer = offer->id;
	free(offer);
	member->receipt.size = sizeof(member->receipt);
	member->result = netpath_subscriber_receive(member->subscriber, &member->area.region, 1,
						    &order, 1, &member->receipt, &rig_error);
	netpath_subscriber_answer(member->subscriber, &order.offer, 1,
				  member->result ? rig_error.message : NULL);
	return NULL;
}

static void *receive_in_turn(void *data)
{
	for (int i = 0; i < NR_MEMBERS; i++)
		receive(&members[i]);
	return NULL;
}

static void publish(void)
{
	const struct netpath_publication what = { sizeof(what), &source.region, 1, "test", 5,
						  WAIT_MS };
	struct netpath_error outcomes[NR_MEMBERS];

	CHECK_OK(netpath_publish(publisher, &what, outcomes, &rig_error));
	for (int i = 0; i < NR_MEMBERS; i++)
		if (outcomes[i].code)
			rig_fail(__FILE__, __LINE__, "member %d: %s", i, outcomes[i].message);
}

static void publish_in_turn(void)
{
	CHECK(!pthread_create(&members->thread, NULL, receive_in_turn, NULL));
	publish();
	pthread_join(members->thread, NULL);
}

static bool holds(const struct member *member, u32 seed)
{
	return area_holds(&member->area, TAKEN / 2, TAKEN / 2, seed, SKIPPED) &&
	       area_holds(&member->area, 0, TAKEN / 2, seed, SKIPPED + TAKEN / 2);
}

static void chain(void)
{
	open_all(0);
	publish_in_turn();
	CHECK_EQ(stats_of(&rig.client).tx_bytes, TAKEN);
	for (int i = 0; i < NR_MEMBERS; i++) {
		struct netpath_ctx_stats stats = stats_of(&members[i].end);

		CHECK(holds(&members[i], 1));
		CHECK_EQ(members[i].receipt.relayed_bytes, i ? TAKEN : 0);
		if (variant->path != NETPATH_PATH_DEVMEM)
			continue;
		CHECK_EQ(stats.bounced_bytes + stats_of(&rig.client).bounced_bytes, 0);
		CHECK_EQ(stats.devmem_bytes, i < NR_MEMBERS - 1 ? 2 * TAKEN : TAKEN);
	}
	close_all();
}

static void flip_byte(const struct area *area, u64 offset)
{
	u8 byte;

	CHECK_OK(netpath_region_get(area->region, offset, &byte, 1, &rig_error));
	byte ^= 1;
	CHECK_OK(netpath_region_put(area->region, offset, &byte, 1, &rig_error));
}

static void deltas(void)
{
	open_all(NETPATH_PUBLISHER_DELTAS);
	flip_byte(&source, 100000);
	publish_in_turn();

	/* The same bytes but one, in another region. */
	area_free(&source);
	source = area_new(&rig.client, LENGTH, 1);
	flip_byte(&members[2].area, 5);
	publish_in_turn();
	for (int i = 0; i < NR_MEMBERS; i++) {
		CHECK(holds(&members[i], 1));
		CHECK_EQ(members[i].receipt.delta, i < 2);
		CHECK_EQ(members[i].receipt.bytes, i < 2 ? NETPATH_BROADCAST_PAGE : TAKEN);
		CHECK_EQ(members[i].receipt.relayed_bytes, i ? members[i].receipt.bytes : 0);
	}
	close_all();
}

#ifndef IN_VM
static void *receive_and_scribble(void *data)
{
	struct member *member = data;

	receive(member);
	CHECK(!member->result && holds(member, 2));
	/* Else the sanitizers would see the race that the checksums are there for. */
	netpath_subscriber_release(member->subscriber);
	area_fill(&member->area, 3);
	return NULL;
}

static void all_at_once(void)
{
	open_all(0);
	area_fill(&source, 2);
	for (int round = 0; round < 10; round++) {
		for (int i = 0; i < NR_MEMBERS; i++)
			CHECK(!pthread_create(&members[i].thread, NULL, receive_and_scribble,
					      &members[i]));
		publish();
		for (int i = 0; i < NR_MEMBERS; i++)
			pthread_join(members[i].thread, NULL);
	}
	close_all();
}

static void *spoil_first_relay(void *data)
{
	receive(&members[0]);
	flip_byte(&members[0].area, 600000);
	receive(&members[1]);

	/* With its lock taken it cannot look first, as if the change came a moment later. */
	flip_byte(&members[1].area, 600000);
	pthread_mutex_lock(&members[1].subscriber->call_lock);
	receive(&members[2]);
	pthread_mutex_unlock(&members[1].subscriber->call_lock);
	flip_byte(&members[1].area, 600000);
	return NULL;
}

static void changed_relay(void)
{
	open_all(0);
	CHECK(!pthread_create(&members->thread, NULL, spoil_first_relay, NULL));
	publish();
	pthread_join(members->thread, NULL);
	CHECK(holds(&members[1], 1) && holds(&members[2], 1));
	CHECK_EQ(members[1].receipt.relayed_bytes, 0);
	CHECK(members[2].receipt.relayed_bytes && members[2].receipt.relayed_bytes < TAKEN);
	close_all();
}

static void *order_wrongly(void *data)
{
	struct netpath_subscriber *subscriber = members->subscriber;
	struct netpath_receipt receipt = { .size = sizeof(receipt) };
	const struct netpath_pick wrong[] = {
		{ 1, 0, 0, 0, 1 },	{ 0, LENGTH, 0, 0, 1 },		 { 0, 0, 1, 0, 1 },
		{ 0, 0, 0, LENGTH, 1 }, { 0, UINT64_MAX, 0, 0, LENGTH },
	};
	struct netpath_order order = { .nr_picks = 1 };
	struct netpath_offer *offer;

	CHECK_OK(netpath_subscriber_poll(subscriber, WAIT_MS, &offer, &rig_error));
	for (order.picks = wrong; order.picks < wrong + ARRAY_SIZE(wrong); order.picks++) {
		order.offer = offer->id;
		CHECK_EQ(netpath_subscriber_receive(subscriber, &members->area.region, 1, &order, 1,
						    &receipt, NULL),
			 -ERANGE);
	}
	order = (struct netpath_order){ offer->id + 1 };
	CHECK_EQ(netpath_subscriber_receive(subscriber, NULL, 0, &order, 1, &receipt, NULL),
		 -ESTALE);
	CHECK(!receipt.touched);
	netpath_subscriber_answer(subscriber, &offer->id, 1, "no\nthanks");
	free(offer);
	receive(&members[1]);
	return receive(&members[2]);
}

static void wrong_orders(void)
{
	struct netpath_publication what = { sizeof(what), NULL, 1, "test", 5, WAIT_MS };
	struct netpath_error outcomes[NR_MEMBERS];

	open_all(0);
	what.regions = &members->area.region;
	CHECK_EQ(netpath_publish(publisher, &what, outcomes, NULL), -EINVAL);
	what.regions = &source.region;
	CHECK(!pthread_create(&members->thread, NULL, order_wrongly, NULL));
	CHECK_EQ(netpath_publish(publisher, &what, outcomes, NULL), 2);
	pthread_join(members->thread, NULL);
	CHECK(outcomes->code == -ECANCELED && !strcmp(outcomes->message, "no?thanks"));
	close_all();
}
#endif

static void expect_file(struct netpath_directory *directory, struct end *end, const u8 *bytes)
{
	struct area area = area_new(end, LENGTH, 0);
	const struct netpath_pick picks[] = {
		{ 0, 1200000, 0, 0, LENGTH - 1200000 },
		{ 0, 3, 0, LENGTH - 1200000 + 3, 1200000 - 3 },
	};
	const struct netpath_span spans[] = { { area.region, picks[1].offset, picks[1].length },
					      { area.region, 0, picks[0].length } };
	const struct netpath_pick beyond = { 0, 1, 0, 0, LENGTH };
	uint64_t length;
	uint32_t crc;

	CHECK(!strcmp(netpath_directory_get_file(directory, 0, &length), "file"));
	CHECK(length == LENGTH && !netpath_directory_get_file(directory, 1, &length));
	CHECK_EQ(netpath_directory_read(directory, &area.region, 1, &beyond, 1, NULL), -ERANGE);
	CHECK_OK(netpath_directory_read(directory, &area.region, 1, picks, 2, &rig_error));
	CHECK(area_holds(&area, picks[0].length, 3, 0, 0));
	CHECK_OK(netpath_checksum(end->ctx, spans, 2, &crc, &rig_error));
	CHECK_EQ(crc, crc32(0, bytes + 3, LENGTH - 3));
	area_free(&area);
}

static void directories(void)
{
	struct netpath_directory *local, *remote;
	const char *path = scratch_path("file");
	FILE *file = fopen(path, "w");
	static u8 bytes[LENGTH];

	pattern_fill(bytes, 4, 0, LENGTH);
	CHECK(file && fwrite(bytes, LENGTH, 1, file) && !fclose(file));
	rig_init(&rig);
	rig_enter(SERVER);
	CHECK_OK(netpath_ctx_create(&rig.server.opts, &rig.server.ctx, &rig_error));
	CHECK_EQ(netpath_directory_open(rig.server.ctx, &path, 1, &local, &rig_error), 1);
	expect_file(local, &rig.server, bytes);

	snprintf(rig.address, sizeof(rig.address), "%s:0", rig.host);
	CHECK_OK(rig.port = netpath_directory_serve(local, rig.address, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	rig_open_client(&rig);
	CHECK_OK(netpath_directory_connect(rig.client.ctx, rig.address, &remote, &rig_error));
	expect_file(remote, &rig.client, bytes);
	if (variant->path == NETPATH_PATH_DEVMEM)
		CHECK_EQ(stats_of(&rig.client).bounced_bytes, 0);
	netpath_directory_close(local);
	netpath_directory_close(remote);
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "a chain of subscribers costs the publisher one copy", chain },
	{ "a delta is relayed, and so is the full copy for a base that has changed", deltas },
#ifndef IN_VM
	{ "subscribers relay while they receive, and leave at once", all_at_once },
	{ "what a relay has changed comes from the publisher", changed_relay },
	{ "wrong orders are refused, and the publisher hears why", wrong_orders, true },
#endif
	{ "a file is read from the disk, and from a peer", directories },
};

RIG_MAIN(cases)
