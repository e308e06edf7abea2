// SPDX-License-Identifier: MIT
/*
 * A prompt's KV blocks, kept in a store: each run loads the prefix that earlier
 * runs computed, and stores the rest.
 *
 *	stored_prefix host /var/tmp/kv-example 64
 *	stored_prefix host /var/tmp/kv-example 160
 */
#include <netpath_store.h>

#include "example.h"

#define BLOCK_TOKENS 16
#define BLOCK_BYTES  (32 * KiB)
#define MAX_BLOCKS   256

static struct netpath_store_key keys[MAX_BLOCKS];
static struct netpath_store_span spans[MAX_BLOCKS];
static struct netpath_store_block blocks[MAX_BLOCKS];

static void describe_prompt(struct netpath_region *cache, size_t nr_blocks)
{
	static uint32_t tokens[MAX_BLOCKS * BLOCK_TOKENS];
	const char *identity = "example model, bf16, rank 0";
	struct netpath_store_key model;

	for (size_t i = 0; i < nr_blocks * BLOCK_TOKENS; i++)
		tokens[i] = i;
	netpath_store_name_key(identity, strlen(identity), &model);
	netpath_store_chain_keys(&model, tokens, nr_blocks * BLOCK_TOKENS, BLOCK_TOKENS, keys);

	for (size_t i = 0; i < nr_blocks; i++) {
		spans[i] = (struct netpath_store_span){ cache, i * BLOCK_BYTES, BLOCK_BYTES };
		blocks[i] = (struct netpath_store_block){ .key = keys[i],
							  .spans = &spans[i],
							  .nr_spans = 1 };
	}
}

static size_t load_prefix(struct netpath_store *store, size_t nr_blocks)
{
	size_t stored = check(netpath_store_prefix(store, keys, nr_blocks, &error));
	size_t loaded = 0;

	/* A block that is damaged, or was evicted since, only shortens the prefix. */
	if (netpath_store_get(store, blocks, stored, &error))
		warnx("%s", error.message);
	while (loaded < stored && !blocks[loaded].status)
		loaded++;
	return loaded;
}

int main(int argc, char **argv)
{
	size_t nr_blocks, loaded;
	struct netpath_region *cache;
	struct netpath_store *store;

	nr_blocks = open_local_context(argc, argv, "DIR TOKENS", MAX_BLOCKS * BLOCK_TOKENS) /
		    BLOCK_TOKENS;
	check(netpath_region_alloc(ctx, MAX_BLOCKS * BLOCK_BYTES, 0, &cache, &error));
	check(netpath_store_open(ctx, argv[2], NULL, &store, &error));
	describe_prompt(cache, nr_blocks);

	loaded = load_prefix(store, nr_blocks);
	for (size_t i = loaded; i < nr_blocks; i++)
		fill(cache, spans[i].offset, BLOCK_BYTES, spans[i].offset);
	/* All of the chain, so that its first blocks stay the newest. */
	check(netpath_store_put(store, blocks, nr_blocks, NETPATH_STORE_PUT_IF_ABSENT, &error));
	netpath_store_close(store);

	verify(cache, 0, nr_blocks * BLOCK_BYTES, 0);
	printf("loaded %zu blocks, and computed %zu\n", loaded, nr_blocks - loaded);
	return 0;
}
