// SPDX-License-Identifier: MIT
/*
 * Consume bytes where the NIC put them. The consumer has no destination region:
 * it borrows each fragment from the receive pool, reads it and gives it back,
 * so the stream can be longer than the pool.
 *
 *	lent_fragments recv host 127.0.0.1:7000 &
 *	lent_fragments send host 127.0.0.1:7000
 */
#include "example.h"

#define LENGTH (24 * MiB)

/* A GPU kernel would find the fragment's dma-buf with netpath_region_get_extent(). */
static void consume(const struct netpath_fragment *fragment)
{
	if (fragment->host_address)
		verify_bytes(fragment->host_address, fragment->length, fragment->offset);
	else
		verify(fragment->pool, fragment->pool_offset, fragment->length, fragment->offset);
}

static void run_consumer(const char *address)
{
	struct netpath_peer *producer = accept_sender(address);
	struct netpath_key *key;
	uint64_t consumed = 0;

	check(netpath_key_create_lent(ctx, LENGTH, NULL, &key, &error));
	give_key(producer, key);

	/*
	 * Fragments come in any order. Freeing an event, as the next await() does,
	 * gives its fragments back; until then they hold the producer up.
	 */
	while (consumed < LENGTH) {
		const struct netpath_event *event = await(NETPATH_EVENT_FRAGMENTS);

		for (size_t i = 0; i < event->nr_fragments; i++) {
			consume(&event->fragments[i]);
			consumed += event->fragments[i].length;
		}
	}
	await(NETPATH_EVENT_PEER_LOST);
}

/* To the producer, a lent key is like any other. */
static void run_producer(const char *address)
{
	struct netpath_remote_key *key;
	struct netpath_region *region;
	struct netpath_peer *consumer;
	struct netpath_desc desc;

	check(netpath_region_alloc(ctx, LENGTH, 0, &region, &error));
	fill(region, 0, LENGTH, 0);

	check(netpath_connect(ctx, address, &consumer, &error));
	key = take_key();

	desc = (struct netpath_desc){ .region = region, .key = key, .length = LENGTH };
	check(netpath_write(consumer, &desc, 1, NULL, &error));
	netpath_remote_key_free(key);
	await(NETPATH_EVENT_COMPLETION);
}

int main(int argc, char **argv)
{
	if (open_context(argc, argv, 1))
		run_producer(argv[3]);
	else
		run_consumer(argv[3]);
	report();
	return 0;
}
