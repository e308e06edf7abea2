// SPDX-License-Identifier: MIT
/*
 * Hand one request's KV cache from a prefill worker to a decode worker. Each
 * has a paged cache, with a region for every layer, and each keeps the request
 * in whichever blocks it had free. One transfer moves them all.
 *
 *	kv_blocks recv host 127.0.0.1:7000 &
 *	kv_blocks send host 127.0.0.1:7000
 */
#include "example.h"

#define LAYERS	       8
#define CACHE_BLOCKS   64 /* in each layer */
#define REQUEST_BLOCKS 24
#define BLOCK	       (32 * KiB)

struct cache {
	struct netpath_region *layers[LAYERS];
	uint8_t ids[CACHE_BLOCKS]; /* the request has the first few, in every layer */
};

/* After a while in service, a cache's free list is in no order. */
static void open_cache(struct cache *cache, unsigned int seed)
{
	for (int layer = 0; layer < LAYERS; layer++)
		check(netpath_region_alloc(ctx, CACHE_BLOCKS * BLOCK, 0, &cache->layers[layer],
					   &error));
	for (int i = 0; i < CACHE_BLOCKS; i++) {
		int other = rand_r(&seed) % (i + 1);

		cache->ids[i] = cache->ids[other];
		cache->ids[other] = i;
	}
}

/* Which part of the test data belongs in the request's @block of @layer. */
static uint64_t position(int layer, int block)
{
	return (layer * REQUEST_BLOCKS + block) * BLOCK;
}

static void run_decode(const char *address)
{
	struct netpath_peer *prefill = accept_sender(address);
	struct netpath_range blocks[REQUEST_BLOCKS];
	struct netpath_key_opts opts = {
		.size = sizeof(opts),
		.peer = prefill,
		.ranges = blocks,
		.nr_ranges = REQUEST_BLOCKS,
	};
	struct cache cache = {};
	struct netpath_key *key;

	/* The keys cover only this request's blocks, since the others are other users'. */
	open_cache(&cache, 1);
	for (int i = 0; i < REQUEST_BLOCKS; i++)
		blocks[i] = (struct netpath_range){ cache.ids[i] * BLOCK, BLOCK };
	for (int layer = 0; layer < LAYERS; layer++) {
		check(netpath_key_create(cache.layers[layer], NETPATH_KEY_WRITE, &opts, &key,
					 &error));
		give_key(prefill, key);
	}
	notify(prefill, cache.ids, REQUEST_BLOCKS);

	await(NETPATH_EVENT_NOTIFICATION);
	for (int layer = 0; layer < LAYERS; layer++)
		for (int i = 0; i < REQUEST_BLOCKS; i++)
			verify(cache.layers[layer], cache.ids[i] * BLOCK, BLOCK,
			       position(layer, i));
	await(NETPATH_EVENT_PEER_LOST);
}

static void write_request(struct netpath_peer *decode, const struct cache *cache,
			  struct netpath_remote_key **keys, const uint8_t *remote_ids)
{
	struct netpath_desc descs[LAYERS * REQUEST_BLOCKS];
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.notification = "request 1",
		.notification_length = 9,
	};
	size_t count = 0;

	for (int layer = 0; layer < LAYERS; layer++)
		for (int i = 0; i < REQUEST_BLOCKS; i++)
			descs[count++] = (struct netpath_desc){
				.region = cache->layers[layer],
				.local_offset = cache->ids[i] * BLOCK,
				.key = keys[layer],
				.remote_offset = remote_ids[i] * BLOCK,
				.length = BLOCK,
			};
	/* This checks every range, so a bad id from the peer does no harm. */
	check(netpath_write(decode, descs, count, &opts, &error));
}

static void run_prefill(const char *address)
{
	struct netpath_remote_key *keys[LAYERS];
	const struct netpath_event *request;
	struct netpath_peer *decode;
	struct cache cache = {};

	open_cache(&cache, 2);
	for (int layer = 0; layer < LAYERS; layer++)
		for (int i = 0; i < REQUEST_BLOCKS; i++)
			fill(cache.layers[layer], cache.ids[i] * BLOCK, BLOCK, position(layer, i));

	/* Notifications arrive in the order in which they were sent. */
	check(netpath_connect(ctx, address, &decode, &error));
	for (int layer = 0; layer < LAYERS; layer++)
		keys[layer] = take_key();
	request = await(NETPATH_EVENT_NOTIFICATION);
	if (request->notification_length != REQUEST_BLOCKS)
		errx(1, "the peer sent no block ids; run kv_blocks at both ends");

	write_request(decode, &cache, keys, request->notification);
	for (int layer = 0; layer < LAYERS; layer++)
		netpath_remote_key_free(keys[layer]);
	await(NETPATH_EVENT_COMPLETION);
}

int main(int argc, char **argv)
{
	if (open_context(argc, argv, 1))
		run_prefill(argv[3]);
	else
		run_decode(argv[3]);
	report();
	return 0;
}
