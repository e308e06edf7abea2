// SPDX-License-Identifier: MIT
/* A store in this process, in a directory or on a device. */
#include <pthread.h>

#include "engine/shelf.h"

static struct rig rig;

static struct shelf start(u64 capacity)
{
	rig_init(&rig);
	rig_open_client(&rig);
	return shelf_new(&rig.client, capacity);
}

static void stop(struct shelf *shelf)
{
	netpath_store_close(shelf->store);
	rig_close(&rig);
}

static int64_t prefix_of(struct shelf *shelf, u32 first, u32 count)
{
	struct netpath_store_key keys[16];

	for (u32 i = 0; i < count; i++)
		keys[i] = key_of(first + i);
	return netpath_store_prefix(shelf->store, keys, count, &rig_error);
}

static void any_length(void)
{
	static const u64 lengths[] = { 0, 1, 4095, 4096, 4097, MiB, MiB + 1, 5 * MiB + 5 };
	struct shelf shelf = start(16 * MiB);

	for (u32 i = 0; i < ARRAY_SIZE(lengths); i++)
		CHECK_OK(shelf_put(&shelf, i, lengths[i], i + 1));
	shelf_reopen(&shelf, STORE_OPTS());
	for (u32 i = 0; i < ARRAY_SIZE(lengths); i++)
		CHECK_EQ(shelf_get(&shelf, i, lengths[i], i + 1), 0);
	CHECK_EQ(shelf_stats(&shelf).hits, ARRAY_SIZE(lengths));
	CHECK_EQ(shelf_stats(&shelf).capacity, 16 * MiB);
	stop(&shelf);
}

static void batches(void)
{
	struct shelf shelf = start(16 * MiB);

	CHECK_EQ(shelf_round_trip(&shelf, 0, 1500, 101), 1500);
	shelf_reopen(&shelf, STORE_OPTS(.flags = NETPATH_STORE_SQPOLL));
	CHECK_EQ(shelf_round_trip(&shelf, 2000, 3, 700001), 3);
	CHECK_EQ(shelf_stats(&shelf).blocks, 1503);
	stop(&shelf);
}

static void prefix_delete_and_list(void)
{
	struct netpath_store_key gone[] = { key_of(3), key_of(77) };
	struct shelf shelf = start(MiB);
	struct netpath_store_block listed[8];

	for (u32 i = 0; i < 6; i++)
		CHECK_OK(shelf_put(&shelf, i, 100, i + 1));
	CHECK_EQ(prefix_of(&shelf, 0, 8), 6);
	CHECK_EQ(netpath_store_delete(shelf.store, gone, 2, &rig_error), 1);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(prefix_of(&shelf, 0, 8), 3);
	CHECK_EQ(shelf_get(&shelf, 3, 100, 4), -ENOENT);
	CHECK_EQ(shelf_stats(&shelf).misses, 8 - 3 + 1);

	CHECK_EQ(netpath_store_list(shelf.store, NULL, listed, 2, &rig_error), 2);
	CHECK_EQ(netpath_store_list(shelf.store, &listed[1].key, listed + 2, 6, &rig_error), 3);
	for (u32 i = 1; i < 5; i++)
		CHECK(memcmp(&listed[i - 1].key, &listed[i].key, sizeof(listed->key)) < 0);
	stop(&shelf);
}

static void eviction(void)
{
	struct shelf shelf = start(4 * 64 * KiB);

	for (u32 i = 0; i < 4; i++)
		CHECK_OK(shelf_put(&shelf, i, 64 * KiB, i + 1));
	CHECK_EQ(shelf_get(&shelf, 0, 64 * KiB, 1), 0);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_OK(shelf_put(&shelf, 4, 64 * KiB, 5));
	CHECK_EQ(shelf_put(&shelf, 5, 4 * 64 * KiB + 1, 6), -EFBIG);
	CHECK_EQ(shelf_stats(&shelf).evictions, 1);
	for (u32 i = 0; i < 5; i++)
		CHECK_EQ(shelf_get(&shelf, i, 64 * KiB, i + 1), i == 1 ? -ENOENT : 0);
	stop(&shelf);
}

static void fill(struct shelf *shelf, u32 count, u64 length)
{
	for (u32 i = 0; i < count; i++)
		CHECK_OK(shelf_put(shelf, i, length, i + 1));
}

static void unfinished_puts(void)
{
	struct shelf shelf = start(8 * MiB);

	fill(&shelf, 8, MiB);
	for (u32 sent = 0; sent < 8; sent += 7) {
		CHECK_EQ(shelf_put_cut_off(&shelf, 0, 8 * MiB, sent * MiB), -EREMOTEIO);
		CHECK_EQ(shelf_put_cut_off(&shelf, 99, 8 * MiB, sent * MiB), -EREMOTEIO);
	}
	shelf_reopen(&shelf, STORE_OPTS());
	for (u32 i = 0; i < 8; i++)
		CHECK_EQ(shelf_get(&shelf, i, MiB, i + 1), 0);
	/* One that finishes evicts only what its old block does not make up for. */
	CHECK_OK(shelf_put(&shelf, 0, 3 * MiB, 9));
	CHECK_EQ(shelf_stats(&shelf).evictions, 2);
	CHECK_EQ(shelf_stats(&shelf).bytes, 8 * MiB);
	stop(&shelf);
}

/* The disk has room for the capacity and no more; a device must have 32 MiB. */
static void no_spare_room(void)
{
	struct shelf shelf = start(28 * MiB);

	fill(&shelf, 1, 2 * MiB);
	for (u32 i = 1; i < 14; i++)
		CHECK_OK(shelf_put_cut_off(&shelf, i, 2 * MiB, UINT64_MAX));
	if (!getenv("NETPATH_TEST_DEVICE"))
		limit_file_size(28 * MiB);
	CHECK(shelf_put_cut_off(&shelf, 0, 20 * MiB, 15 * MiB) < 0);
	CHECK_EQ(shelf_put(&shelf, 99, 9 * MiB, 99), -ENOSPC);
	CHECK(strstr(rig_error.message, "lower --capacity"));
	CHECK_EQ(shelf_stats(&shelf).evictions, 0);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_get(&shelf, 0, 2 * MiB, 1), 0);

	CHECK_OK(shelf_put(&shelf, 99, 4 * MiB, 99));
	CHECK_EQ(shelf_stats(&shelf).bytes, 28 * MiB);
	/* Old and new do not fit side by side. */
	CHECK(shelf_put_cut_off(&shelf, 99, 27 * MiB, UINT64_MAX) < 0);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_stats(&shelf).blocks, 13);
	CHECK_EQ(shelf_get(&shelf, 99, 4 * MiB, 99), 0);
	stop(&shelf);
}

#define SMALL	 (32 * KiB)
#define NR_SMALL 832

/* On a device of 32 MiB, the large blocks soon find only the holes of small ones. */
static void mixed_sizes(void)
{
	static struct netpath_store_key keys[NR_SMALL];
	struct shelf shelf = start(NR_SMALL * SMALL);
	const u32 nr_large = 8, each = MiB / SMALL;
	bool found[NR_SMALL];

	shelf_put_many(&shelf, 0, NR_SMALL, SMALL, NULL);
	for (u32 i = 0; i < NR_SMALL; i++)
		keys[i] = key_of(i * 337 % NR_SMALL);
	CHECK_EQ(netpath_store_prefix(shelf.store, keys, NR_SMALL, &rig_error), NR_SMALL);
	for (u32 i = 1; i <= nr_large; i++) {
		CHECK_OK(shelf_put(&shelf, NR_SMALL + i, MiB, i));
		CHECK_EQ(shelf_stats(&shelf).evictions, i * each);
	}
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_OK(netpath_store_contains(shelf.store, keys, NR_SMALL, 0, found, &rig_error));
	for (u32 i = 0; i < NR_SMALL; i++)
		CHECK_EQ(found[i], i < NR_SMALL - nr_large * each);
	CHECK_EQ(shelf_get_many(&shelf, 0, NR_SMALL, SMALL), NR_SMALL - nr_large * each);
	for (u32 i = 1; i <= nr_large; i++)
		CHECK_EQ(shelf_get(&shelf, NR_SMALL + i, MiB, i), 0);
	stop(&shelf);
}

/* No window can be cleared by moving: each has a large block, and those are in use. */
static void small_between_large(void)
{
	struct shelf shelf = start(28 * MiB);
	const u32 nr_large = 18, each = 16;

	for (u32 i = 0; i < nr_large; i++) {
		CHECK_OK(shelf_put(&shelf, i, MiB, i + 1));
		shelf_put_many(&shelf, 100 + i * each, each, SMALL, NULL);
	}
	shelf_put_many(&shelf, 1000, each, SMALL, NULL);
	for (u32 i = 0; i < nr_large; i++)
		CHECK_EQ(prefix_of(&shelf, i, 1), 1);
	CHECK_OK(shelf_put(&shelf, 99, MiB, 99));
	CHECK(shelf_stats(&shelf).evictions <= 3 * MiB / SMALL);
	CHECK_EQ(shelf_get(&shelf, 99, MiB, 99), 0);
	stop(&shelf);
}

#define CHAIN 2500

static int64_t chain_prefix(struct shelf *shelf)
{
	static struct netpath_store_key keys[CHAIN];

	for (u32 i = 0; i < CHAIN; i++)
		keys[i] = key_of(i);
	return netpath_store_prefix(shelf->store, keys, CHAIN, &rig_error);
}

static void long_chains(void)
{
	struct shelf shelf = start(CHAIN * 4 * KiB);

	shelf_put_many(&shelf, 0, CHAIN, 100, NULL);
	shelf_reopen(&shelf, STORE_OPTS());
	shelf_put_many(&shelf, 10000, 100, 100, NULL);
	CHECK_EQ(chain_prefix(&shelf), CHAIN - 100);
	/* That has made the other chain the oldest, and so does a get. */
	shelf_put_many(&shelf, 20000, 300, 100, NULL);
	CHECK_EQ(shelf_get_many(&shelf, 0, CHAIN, 100), CHAIN - 300);
	shelf_reopen(&shelf, STORE_OPTS());
	shelf_put_many(&shelf, 30000, 1500, 100, NULL);
	CHECK_EQ(chain_prefix(&shelf), CHAIN - 1500);
	stop(&shelf);
}

static u64 blocks_of(struct shelf *shelf, const char *name)
{
	struct netpath_store_model model = {};

	while (netpath_store_list_models(shelf->store, model.name, &model, 1, &rig_error) == 1)
		if (!strcmp(model.name, name))
			return model.blocks;
	return 0;
}

static void models(void)
{
	struct shelf shelf = start(16 * MiB);

	shelf_put_many(&shelf, 0, 1100, 100, "a");
	shelf_put_many(&shelf, 2000, 5, 100, "b");
	shelf_put_many(&shelf, 1090, 20, 100, "c");
	CHECK_EQ(netpath_store_drop(shelf.store, "b", &rig_error), 5);
	/* This takes the number that "b" had. */
	shelf_put_many(&shelf, 3000, 7, 100, "d");
	shelf_put_many(&shelf, 2000, 3, 100, "b");
	for (int pass = 0; pass < 2; pass++) {
		shelf_reopen(&shelf, STORE_OPTS());
		CHECK(blocks_of(&shelf, "a") == 1090 && blocks_of(&shelf, "b") == 3 &&
		      blocks_of(&shelf, "c") == 20 && blocks_of(&shelf, "d") == 7);
		shelf_rewrite(&shelf);
	}
	CHECK_EQ(netpath_store_drop(shelf.store, "a", &rig_error), 1090);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_stats(&shelf).blocks, 30);
	CHECK_EQ(shelf_get_many(&shelf, 0, 1110, 100), 20);
	stop(&shelf);
}

#define ODD_LENGTH (MiB + 5000)
#define ODD_SPACE  (MiB + 8192)

static void lower_capacity(void)
{
	struct netpath_store_key gone[] = { key_of(0), key_of(1), key_of(3) };
	struct shelf shelf = start(16 * MiB);

	fill(&shelf, 7, ODD_LENGTH);
	CHECK_EQ(netpath_store_delete(shelf.store, gone, 3, &rig_error), 3);
	CHECK_EQ(shelf_get(&shelf, 2, ODD_LENGTH, 3), 0);
	shelf_reopen(&shelf, STORE_OPTS(.capacity = 4 * ODD_SPACE));
	CHECK_EQ(shelf_stats(&shelf).blocks, 4);
	netpath_store_close(shelf.store);

	CHECK_EQ(netpath_store_open(rig.client.ctx, shelf_path(),
				    STORE_OPTS(.capacity = 2 * ODD_SPACE), &shelf.store,
				    &rig_error),
		 -EFBIG);
	CHECK(strstr(rig_error.message, "evict 2 of the store's 4 blocks (2113536 bytes)") &&
	      strstr(rig_error.message, "NETPATH_STORE_EVICT"));
	shelf = shelf_open(&rig.client, STORE_OPTS());
	CHECK_EQ(shelf_stats(&shelf).capacity, 4 * ODD_SPACE);
	CHECK_EQ(shelf_stats(&shelf).blocks, 4);

	shelf_reopen(&shelf, STORE_OPTS(.capacity = 2 * ODD_SPACE, .flags = NETPATH_STORE_EVICT));
	CHECK_EQ(shelf_stats(&shelf).evictions, 2);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_stats(&shelf).capacity, 2 * ODD_SPACE);
	CHECK_EQ(shelf_get(&shelf, 2, ODD_LENGTH, 3), 0);
	CHECK_EQ(shelf_get(&shelf, 6, ODD_LENGTH, 7), 0);
	stop(&shelf);
}

static void one_key_twice(void)
{
	struct shelf shelf = start(MiB);
	struct area areas[] = { area_new(shelf.end, 5000, 1), area_new(shelf.end, 5000, 2) };
	struct netpath_store_span spans[] = { { areas[0].region, 0, 5000 },
					      { areas[1].region, 0, 5000 } };
	struct netpath_store_block blocks[] = { { key_of(0), spans, 1 },
						{ key_of(0), spans + 1, 1 } };

	CHECK_OK(netpath_store_put(shelf.store, blocks, 2, 0, &rig_error));
	CHECK_EQ(shelf_get(&shelf, 0, 5000, 2), 0);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_get(&shelf, 0, 5000, 2), 0);
	area_free(&areas[0]);
	area_free(&areas[1]);
	stop(&shelf);
}

static void replacing(void)
{
	struct shelf shelf = start(MiB);
	struct area other = area_new(shelf.end, 5000, 9);
	struct netpath_store_span span = { other.region, 0, other.length };
	struct netpath_store_block block = { key_of(1), &span, 1 };

	CHECK_OK(shelf_put(&shelf, 1, 70000, 1));
	CHECK_OK(shelf_put(&shelf, 1, 5000, 2));
	CHECK_OK(
		netpath_store_put(shelf.store, &block, 1, NETPATH_STORE_PUT_IF_ABSENT, &rig_error));
	span.length--;
	CHECK_EQ(netpath_store_put(shelf.store, &block, 1, NETPATH_STORE_PUT_IF_ABSENT, &rig_error),
		 -EMSGSIZE);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_get(&shelf, 1, 5000, 2), 0);
	CHECK_EQ(shelf_get(&shelf, 1, 70000, 1), -EMSGSIZE);
	CHECK_EQ(shelf_stats(&shelf).bytes, 8192);
	area_free(&other);
	stop(&shelf);
}

static void dram_tier(void)
{
	struct shelf shelf = start(16 * MiB);

	shelf_reopen(&shelf, STORE_OPTS(.dram = 2 * MiB + 4096));
	for (u32 i = 0; i < 3; i++)
		CHECK_OK(shelf_put(&shelf, i, MiB, i + 1));
	CHECK_EQ(shelf_get(&shelf, 2, MiB, 3), 0);
	CHECK_EQ(shelf_stats(&shelf).read_bytes, 0);
	CHECK_EQ(shelf_get(&shelf, 0, MiB, 1), 0);
	CHECK_EQ(shelf_stats(&shelf).read_bytes, MiB);
	CHECK_OK(shelf_put(&shelf, 0, MiB, 7));
	CHECK_EQ(shelf_get(&shelf, 0, MiB, 7), 0);
	CHECK_EQ(shelf_stats(&shelf).dram_read_bytes, 2 * MiB);
	CHECK(shelf_stats(&shelf).dram_bytes <= 2 * MiB + 4096);
	stop(&shelf);
}

static void one_writer(void)
{
	struct shelf shelf = start(MiB), reader;
	struct netpath_store *second;

	CHECK_OK(shelf_put(&shelf, 1, 5000, 1));
	CHECK_EQ(netpath_store_open(rig.client.ctx, shelf_path(),
				    STORE_OPTS(.flags = NETPATH_STORE_FORMAT), &second, &rig_error),
		 -EBUSY);
	CHECK(strstr(rig_error.message, "another writer"));
	reader = shelf_open(shelf.end, STORE_OPTS(.flags = NETPATH_STORE_READ_ONLY));
	CHECK_EQ(shelf_get(&reader, 1, 5000, 1), 0);
	CHECK_EQ(shelf_put(&reader, 2, 5000, 2), -EROFS);
	netpath_store_close(reader.store);
	stop(&shelf);
}

static void bad_batches(void)
{
	struct shelf shelf = start(MiB);
	struct area area = area_new(shelf.end, 4096, 1);
	struct netpath_store_span spans[] = { { area.region, 0, 4096 },
					      { area.region, UINT64_MAX, 2 } };
	struct netpath_store_block blocks[] = { { key_of(0), spans, 1 },
						{ key_of(1), spans + 1, 1 } };

	CHECK_EQ(netpath_store_put(shelf.store, blocks, 2, 0, &rig_error), -ERANGE);
	CHECK_EQ(netpath_store_put(shelf.store, blocks, 1, 1 << 9, &rig_error), -EINVAL);
	blocks[0].nr_spans = NETPATH_STORE_MAX_SPANS + 1;
	CHECK_EQ(netpath_store_put(shelf.store, blocks, 1, 0, &rig_error), -E2BIG);
	CHECK_EQ(shelf_stats(&shelf).blocks, 0);
	area_free(&area);
	stop(&shelf);
}

#define CHURN_BLOCKS 12
#define CHURN_LENGTH 70001

static void *churn(void *shelf)
{
	static _Atomic u32 turn;

	for (u32 i = 0; i < 60; i++) {
		u32 number = turn++ * 7 % CHURN_BLOCKS;
		int ret = shelf_get(shelf, number, CHURN_LENGTH, number + 1);

		CHECK(!ret || ret == -ENOENT);
		CHECK_OK(shelf_put(shelf, number * 5 % CHURN_BLOCKS, CHURN_LENGTH,
				   number * 5 % CHURN_BLOCKS + 1));
	}
	return NULL;
}

static void threads(void)
{
	struct shelf shelf = start(CHURN_BLOCKS / 2 * CHURN_LENGTH);
	pthread_t churners[6];

	for (u32 i = 0; i < ARRAY_SIZE(churners); i++)
		CHECK(!pthread_create(&churners[i], NULL, churn, &shelf));
	for (u32 i = 0; i < ARRAY_SIZE(churners); i++)
		pthread_join(churners[i], NULL);
	CHECK(shelf_stats(&shelf).evictions && shelf_stats(&shelf).hits);
	CHECK_EQ(shelf_stats(&shelf).damaged, 0);
	stop(&shelf);
}

static const struct test_case cases[] = {
	{ "blocks of any length outlast a close", any_length },
	{ "batches of scattered blocks come back", batches },
	{ "prefix and list know what was deleted", prefix_delete_and_list },
	{ "the block used least recently is evicted", eviction },
	{ "puts that do not finish cost a full store nothing", unfinished_puts },
	{ "with no spare room a large put is refused, and a small one evicts", no_spare_room },
	{ "large blocks evict as many small ones as they need, by use", mixed_sizes },
	{ "also where large ones lie between those", small_between_large },
	{ "a chain of several batches loses its end first", long_chains },
	{ "labels outlast a close and a rewrite, and a drop takes only its own", models },
	{ "a lower capacity keeps what fits, and evicts by use only if told", lower_capacity },
	{ "of two blocks with one key, the later is stored", one_key_twice },
	{ "a put replaces, unless it is told not to", replacing },
	{ "the DRAM tier spares the disk", dram_tier },
	{ "a second writer is refused, a reader is not", one_writer },
	{ "a bad batch stores nothing", bad_batches },
	{ "gets that race with evictions are right or miss", threads },
};

RIG_MAIN_IN(cases, .once = true)
