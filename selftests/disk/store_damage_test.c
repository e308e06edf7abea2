// SPDX-License-Identifier: MIT
/* What a store has acknowledged is intact or reported as damaged, in a directory or on a device. */
#include <sodium.h>

#include "engine/shelf.h"

#define NR_KILLS  100
#define NR_BLOCKS 8
#define LENGTH	  40001
#define SPACE	  40960ULL

static struct rig rig;

static void open_context(void)
{
	rig_init(&rig);
	rig_open_client(&rig);
}

/* A block's content is a seed, and 0 if it is deleted. */
static struct promises {
	_Atomic bool started;
	u32 operations;
	u32 acknowledged[NR_BLOCKS];
	u32 attempted[NR_BLOCKS];
} * promises;

static bool holds(struct shelf *shelf, u32 number, u32 seed)
{
	return shelf_get(shelf, number, LENGTH, seed) == (seed ? 0 : -ENOENT);
}

static struct shelf recover(void)
{
	struct shelf shelf;

	open_context();
	shelf = shelf_open(&rig.client, STORE_OPTS());
	for (u32 i = 0; i < NR_BLOCKS; i++) {
		u32 seed = promises->acknowledged[i];

		seed = holds(&shelf, i, seed) ? seed : promises->attempted[i];
		CHECK(holds(&shelf, i, seed));
		promises->acknowledged[i] = seed;
		promises->attempted[i] = seed;
	}
	CHECK_EQ(shelf_stats(&shelf).lost_records, 0);
	return shelf;
}

static void change_for_ever(void)
{
	struct shelf shelf = recover();

	for (promises->started = true;; promises->operations++) {
		u32 number = randombytes_uniform(NR_BLOCKS), seed = promises->operations % 5;
		struct netpath_store_key key = key_of(number);

		seed = promises->attempted[number] = seed ? promises->operations : 0;
		CHECK_OK(seed ? shelf_put(&shelf, number, LENGTH, seed) :
				netpath_store_delete(shelf.store, &key, 1, &rig_error));
		promises->acknowledged[number] = seed;
	}
}

static void kills(void)
{
	struct shelf shelf;

	open_context();
	netpath_store_close(shelf_new(&rig.client, MiB).store);
	rig_close(&rig);
	promises = shared_memory(sizeof(*promises));
	for (u32 i = 0; i < NR_KILLS || promises->operations < NR_KILLS; i++) {
		promises->started = false;
		kill_at_random(change_for_ever, &promises->started, 20000 + i * 200);
	}
	shelf = recover();
	netpath_store_close(shelf.store);
	rig_close(&rig);
}

#define NR_MOVES 20

/* The store is always full, so each put lies past the capacity, until a resize moves it. */
static void replace_and_resize(void)
{
	struct shelf shelf = recover();

	for (promises->started = true;; promises->operations++) {
		u32 number = promises->operations % NR_BLOCKS;

		promises->attempted[number] = promises->operations + NR_BLOCKS + 1;
		CHECK_OK(shelf_put(&shelf, number, LENGTH, promises->attempted[number]));
		promises->acknowledged[number] = promises->attempted[number];
		shelf_reopen(&shelf, STORE_OPTS(.capacity = NR_BLOCKS * SPACE + 4096));
		shelf_reopen(&shelf, STORE_OPTS(.capacity = NR_BLOCKS * SPACE));
	}
}

static void kills_when_full(void)
{
	struct shelf shelf;

	open_context();
	shelf = shelf_new(&rig.client, NR_BLOCKS * SPACE);
	promises = shared_memory(sizeof(*promises));
	for (u32 i = 0; i < NR_BLOCKS; i++) {
		promises->acknowledged[i] = promises->attempted[i] = i + 1;
		CHECK_OK(shelf_put(&shelf, i, LENGTH, i + 1));
	}
	netpath_store_close(shelf.store);
	rig_close(&rig);
	for (u32 i = 0; i < NR_MOVES || promises->operations < NR_BLOCKS; i++) {
		promises->started = false;
		kill_at_random(replace_and_resize, &promises->started, 30000 + i * i * 500);
	}
	shelf = recover();
	netpath_store_close(shelf.store);
	rig_close(&rig);
}

static void flipped_block(void)
{
	struct netpath_store_key keys[] = { key_of(0), key_of(1) };
	struct netpath_store_block block = { keys[1] };
	struct shelf shelf;

	open_context();
	shelf = shelf_new(&rig.client, 8 * MiB);
	CHECK_OK(shelf_put(&shelf, 0, LENGTH, 1000001));
	CHECK_OK(shelf_put(&shelf, 1, LENGTH, 1000002));
	file_flip_bit(shelf_blocks_file(), file_find_pattern(shelf_blocks_file(), 1000002) + 9999);

	CHECK_EQ(shelf_get(&shelf, 1, LENGTH, 1000002), -EBADMSG);
	CHECK(strstr(rig_error.message, "damaged"));
	CHECK_EQ(netpath_store_verify(shelf.store, &block, 1, &rig_error), -EBADMSG);
	CHECK_EQ(netpath_store_prefix(shelf.store, keys, 2, &rig_error), 1);
	CHECK_EQ(shelf_stats(&shelf).damaged, 2);
	CHECK_EQ(shelf_get(&shelf, 0, LENGTH, 1000001), 0);
	CHECK_OK(shelf_put(&shelf, 1, LENGTH, 3));
	CHECK_EQ(shelf_get(&shelf, 1, LENGTH, 3), 0);
	netpath_store_close(shelf.store);
	rig_close(&rig);
}

/* The head and these three puts take two sectors each. */
#define CATALOG_SECTORS 8

static void fill_catalog(void)
{
	struct shelf shelf;

	open_context();
	shelf = shelf_new(&rig.client, MiB);
	CHECK_OK(shelf_put(&shelf, 0, LENGTH, 1));
	CHECK_OK(shelf_put(&shelf, 0, LENGTH, 2));
	CHECK_OK(shelf_put(&shelf, 1, LENGTH, 3));
	netpath_store_close(shelf.store);
}

static void flipped_catalog(void)
{
	static const u32 places[] = { 3, 9, 20, 27, 60, 66, 100, 506 };

	fill_catalog();
	for (u32 i = 0; i < CATALOG_SECTORS * ARRAY_SIZE(places); i++) {
		u64 offset = i / ARRAY_SIZE(places) * 4096 + places[i % ARRAY_SIZE(places)];
		struct shelf shelf;

		file_flip_bit(shelf_catalog_file(), offset);
		shelf = shelf_open(&rig.client, STORE_OPTS(.flags = NETPATH_STORE_READ_ONLY));
		CHECK(holds(&shelf, 0, 2) && holds(&shelf, 1, 3));
		netpath_store_close(shelf.store);
		file_flip_bit(shelf_catalog_file(), offset);
	}
	rig_close(&rig);
}

static void lost_record(void)
{
	struct shelf shelf;

	fill_catalog();
	file_flip_bit(shelf_catalog_file(), 4 * 4096 + 70);
	file_flip_bit(shelf_catalog_file(), 5 * 4096 + 70);
	shelf = shelf_open(&rig.client, STORE_OPTS());
	CHECK_EQ(shelf_stats(&shelf).lost_records, 1);
	CHECK_EQ(shelf_get(&shelf, 0, LENGTH, 1), -ENOENT);
	CHECK(strstr(rig_error.message, "damaged catalog"));
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK(holds(&shelf, 1, 3) && !shelf_stats(&shelf).lost_records);
	netpath_store_close(shelf.store);
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "100 kills lose nothing that was acknowledged", kills },
	{ "nor do kills while a full store replaces and moves blocks", kills_when_full },
	{ "a flipped bit in a block is reported, and a put repairs it", flipped_block },
	{ "a flipped bit anywhere in the catalog loses nothing", flipped_catalog },
	{ "a lost record does not bring back the block that it replaced", lost_record },
};

RIG_MAIN_IN(cases, .once = true)
