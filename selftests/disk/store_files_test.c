// SPDX-License-Identifier: MIT
/* What only happens to a store in files. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/shelf.h"
#include "store/volume.h"

static struct rig rig;

static struct shelf start(void)
{
	rig_init(&rig);
	rig_open_client(&rig);
	return shelf_open(&rig.client, STORE_OPTS(.capacity = 64 * MiB));
}

static void stop(struct shelf *shelf)
{
	netpath_store_close(shelf->store);
	rig_close(&rig);
}

static void full_disk(void)
{
	struct shelf shelf = start();

	CHECK_OK(shelf_put(&shelf, 0, 4097, 1));
	CHECK_EQ(shelf_get(&shelf, 0, 4097, 1), 0);
	limit_file_size(2 * MiB);
	CHECK_EQ(shelf_put(&shelf, 0, 3 * MiB, 2), -ENOSPC);
	CHECK(strstr(rig_error.message, "disk is full"));
	CHECK_EQ(shelf_stats(&shelf).disk_full, 1);
	CHECK_EQ(shelf_get(&shelf, 0, 4097, 1), 0);
	limit_file_size(UINT64_MAX);
	CHECK_OK(shelf_put(&shelf, 1, 3 * MiB, 2));
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_get(&shelf, 0, 4097, 1), 0);
	CHECK_EQ(shelf_get(&shelf, 1, 3 * MiB, 2), 0);
	stop(&shelf);
}

static void torn_tail(void)
{
	struct shelf shelf = start();

	CHECK_OK(shelf_put(&shelf, 0, 5000, 1));
	netpath_store_close(shelf.store);
	file_append_junk(shelf_catalog_file(), 5555);
	file_append_junk(shelf_blocks_file(), 777);
	shelf = shelf_open(&rig.client, STORE_OPTS());
	CHECK_OK(shelf_put(&shelf, 1, 5000, 2));
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_get(&shelf, 0, 5000, 1), 0);
	CHECK_EQ(shelf_get(&shelf, 1, 5000, 2), 0);
	CHECK_EQ(shelf_stats(&shelf).lost_records, 0);
	stop(&shelf);
}

static void cut_short(void)
{
	struct shelf shelf = start();

	CHECK_OK(shelf_put(&shelf, 0, 5000, 1));
	CHECK_OK(shelf_put(&shelf, 1, 5000, 2));
	CHECK(!truncate(shelf_blocks_file(), 8192 + 4999));
	CHECK_EQ(shelf_get(&shelf, 0, 5000, 1), 0);
	CHECK_EQ(shelf_get(&shelf, 1, 5000, 2), -EBADMSG);
	netpath_store_close(shelf.store);
	CHECK(!truncate(shelf_catalog_file(), (off_t)file_size(shelf_catalog_file()) - 8192));
	shelf = shelf_open(&rig.client, STORE_OPTS());
	CHECK(shelf_stats(&shelf).lost_records);
	stop(&shelf);
}

static void catalog_stays_small(void)
{
	struct shelf shelf = start();

	for (u32 i = 1; i <= 600; i++)
		CHECK_OK(shelf_put(&shelf, i % 3, 100, i));
	CHECK(file_size(shelf_catalog_file()) < 3 * MiB);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(shelf_get(&shelf, 0, 100, 600), 0);
	stop(&shelf);
}

/* More than are rewritten at once. They are empty. */
#define NR_MANY 100000
#define IN_TURN 1000

static u64 bytes_of_process(const char *name)
{
	FILE *file = fopen("/proc/thread-self/io", "re");
	char text[512] = "";

	CHECK(file && fread(text, 1, sizeof(text) - 1, file) && strstr(text, name));
	fclose(file);
	return strtoull(strstr(text, name) + strlen(name), NULL, 10);
}

/* What a crash would leave now is what the writer has. */
static void compare_with_reader(struct shelf *shelf)
{
	struct shelf reader = shelf_open(shelf->end, STORE_OPTS(.flags = NETPATH_STORE_READ_ONLY));
	struct np_index *ours = &shelf_volume(shelf)->index,
			*theirs = &shelf_volume(&reader)->index;
	struct np_entry *entry, *other;
	struct netpath_store_key key = {};

	CHECK_EQ(shelf_stats(&reader).blocks, shelf_stats(shelf).blocks);
	CHECK(!shelf_volume(&reader)->catalog.outdated);
	np_tables_lock(&ours->tables);
	np_tables_lock(&theirs->tables);
	while ((entry = np_index_after(ours, &key))) {
		key = entry->key;
		other = np_index_find(theirs, &key);
		CHECK(other && other->used == entry->used && other->length == entry->length);
		CHECK(!entry->model || !strcmp(theirs->models[other->model].name, "late"));
		free(entry);
		free(other);
	}
	np_tables_unlock(&theirs->tables, NULL);
	np_tables_unlock(&ours->tables, NULL);
	netpath_store_close(reader.store);
}

static void compaction_in_steps(void)
{
	struct shelf shelf = start();
	struct np_catalog *catalog = &shelf_volume(&shelf)->catalog;
	u64 generation;
	u32 nr_steps = 0;

	shelf_put_many(&shelf, 0, NR_MANY, 0, NULL);
	generation = catalog->log.committed.generation;
	for (u32 turn = 0; catalog->log.committed.generation == generation; turn++) {
		struct netpath_store_key gone = key_of(turn * 7);

		CHECK(turn < 2 * NR_MANY / IN_TURN);
		shelf_put_many(&shelf, turn * IN_TURN % NR_MANY, IN_TURN, 0,
			       turn % 2 ? "late" : NULL);
		shelf_put_many(&shelf, NR_MANY + turn, 1, 100, NULL);
		CHECK_OK(netpath_store_delete(shelf.store, &gone, 1, &rig_error));
		if (catalog->compaction.running && ++nr_steps == 5)
			compare_with_reader(&shelf);
	}
	CHECK(nr_steps >= 8);
	compare_with_reader(&shelf);
	for (u32 i = 0; i < 4; i++)
		shelf_put_many(&shelf, 0, 1, 0, NULL);
	CHECK(np_file_usage(catalog->log.file) < NR_MANY * 140ULL);
	stop(&shelf);
}

static int get_alone(u32 number)
{
	struct netpath_store_key key = key_of(number);
	struct shelf reader = { &rig.client };
	int ret;

	CHECK_OK(np_store_prepare(rig.client.ctx, shelf_path(),
				  STORE_OPTS(.flags = NETPATH_STORE_READ_ONLY), &key, &reader.store,
				  &rig_error));
	ret = shelf_get(&reader, number, number % 1000 ? 0 : 100, number + 1);
	netpath_store_close(reader.store);
	return ret;
}

static void one_of_many(void)
{
	struct netpath_store_key gone = key_of(2000), used = key_of(1000);
	struct shelf shelf = start();
	u64 read, size, first;

	shelf_put_many(&shelf, 0, NR_MANY, 0, NULL);
	for (u32 i = 0; i < NR_MANY / 2; i += 1000)
		shelf_put_many(&shelf, i, 1, 100, NULL);
	shelf_reopen(&shelf, STORE_OPTS());
	CHECK_EQ(netpath_store_delete(shelf.store, &gone, 1, &rig_error), 1);
	shelf_put_many(&shelf, NR_MANY, 1, 100, NULL);
	CHECK_EQ(shelf_get(&shelf, 0, 100, 1), 0);
	first = shelf_volume(&shelf)->catalog.log.committed.start;
	size = file_size(shelf_catalog_file());
	netpath_store_close(shelf.store);
	np_store_record_use(rig.client.ctx, shelf_path(), &used);
	CHECK_EQ(file_size(shelf_catalog_file()) - size, 4 * NP_SECTOR);

	read = bytes_of_process("rchar: ");
	CHECK_EQ(get_alone(3000), 0);
	CHECK(bytes_of_process("rchar: ") - read < 8 * NP_RECORD_BYTES);
	for (u32 i = 0; i < NR_MANY / 2; i += 500)
		CHECK_EQ(get_alone(i), i == 2000 ? -ENOENT : 0);
	CHECK_EQ(get_alone(NR_MANY), 0);
	CHECK_EQ(get_alone(NR_MANY + 1), -ENOENT);

	/* Whichever record the search meets, it goes on with the twin. */
	for (u32 i = 0; i < 10; i++)
		file_flip_bit(shelf_catalog_file(),
			      first + 2 * NP_RECORD_BYTES * i + (i % 2 ? 9 : 99));
	for (u32 i = 3000; i < 13000; i += 1000)
		CHECK_EQ(get_alone(i), 0);
	shelf = shelf_open(&rig.client,
			   STORE_OPTS(.capacity = 8 * KiB, .flags = NETPATH_STORE_EVICT));
	CHECK_EQ(shelf_get_many(&shelf, 0, 1, 100) + shelf_get_many(&shelf, 1000, 1, 100), 2);
	stop(&shelf);
}

static void too_many_models(void)
{
	struct netpath_store_block block = { key_of(NETPATH_STORE_MAX_MODELS) };
	struct netpath_store_put_opts opts = { .size = sizeof(opts), .model = "one more" };
	struct shelf shelf = { &rig.client };
	char name[16];

	rig_init(&rig);
	rig_open_client(&rig);
	CHECK_OK(netpath_store_open(rig.client.ctx, NULL, STORE_OPTS(.capacity = MiB), &shelf.store,
				    &rig_error));
	for (u32 i = 0; i < NETPATH_STORE_MAX_MODELS; i++) {
		snprintf(name, sizeof(name), "%u", i);
		shelf_put_many(&shelf, i, 1, 0, name);
	}
	CHECK_EQ(netpath_store_put_with(shelf.store, &block, 1, &opts, &rig_error), -E2BIG);
	CHECK_EQ(netpath_store_drop(shelf.store, "17", &rig_error), 1);
	CHECK_OK(netpath_store_put_with(shelf.store, &block, 1, &opts, &rig_error));
	stop(&shelf);
}

static void memory_is_returned(void)
{
	struct shelf shelf = { &rig.client };

	rig_init(&rig);
	rig_open_client(&rig);
	CHECK_OK(netpath_store_open(rig.client.ctx, NULL, STORE_OPTS(.capacity = 8 * MiB),
				    &shelf.store, &rig_error));
	for (u32 i = 0; i < 40; i++) {
		u64 length = 4 * KiB << i % 8;
		u32 count = MiB / length;

		shelf_put_many(&shelf, i * 1000, count, length, NULL);
		CHECK_EQ(shelf_get_many(&shelf, i * 1000, count, length), count);
		CHECK(np_file_usage(shelf_volume(&shelf)->data) <= 8 * MiB + 8 * MiB / 32);
	}
	stop(&shelf);
}

static u64 disk_usage(void)
{
	struct stat status;

	CHECK(!stat(shelf_blocks_file(), &status));
	return (u64)status.st_blocks * 512;
}

static void space_is_returned(void)
{
	struct shelf shelf = start();
	/* For the file system's own records. */
	u64 slack = 64 * KiB;

	shelf_reopen(&shelf, STORE_OPTS(.capacity = 4 * MiB));
	for (u32 i = 0; i < 12; i++) {
		CHECK_OK(shelf_put(&shelf, i, i < 8 ? MiB + i * 100000 : MiB, i + 1));
		CHECK(disk_usage() <= 4 * MiB + 4 * MiB / 32 + slack);
	}
	CHECK_EQ(shelf_put_cut_off(&shelf, 99, 4 * MiB, 3 * MiB), -EREMOTEIO);
	CHECK(disk_usage() <= 4 * MiB + 4 * MiB / 32 + slack);
	shelf_reopen(&shelf, STORE_OPTS(.capacity = 2 * MiB, .flags = NETPATH_STORE_EVICT));
	CHECK(disk_usage() <= 2 * MiB + slack);
	CHECK_EQ(shelf_get(&shelf, 11, MiB, 12), 0);
	stop(&shelf);
}

static void removed_under_writer(void)
{
	struct shelf shelf = start();

	CHECK(!unlink(shelf_catalog_file()));
	CHECK_EQ(shelf_put(&shelf, 0, 5000, 1), -ESTALE);
	CHECK(strstr(rig_error.message, "was removed"));
	stop(&shelf);
}

static void newer_version(void)
{
	struct shelf shelf = start();
	u64 head[64];
	int fd;

	netpath_store_close(shelf.store);
	fd = open(shelf_catalog_file(), O_RDWR);
	CHECK_EQ(pread(fd, head, sizeof(head), 0), sizeof(head));
	head[1] = htole64(3);
	head[63] = htole64(np_checksum(head, 63 * sizeof(*head), 0));
	CHECK_EQ(pwrite(fd, head, sizeof(head), 0), sizeof(head));
	close(fd);
	CHECK_EQ(netpath_store_open(rig.client.ctx, shelf_path(), NULL, &shelf.store, &rig_error),
		 -EPROTONOSUPPORT);
	CHECK(strstr(rig_error.message, "upgrade"));
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "4,097 bytes from an odd address come back, and a full disk is an error", full_disk },
	{ "a torn tail loses nothing", torn_tail },
	{ "files that were cut short are reported", cut_short },
	{ "the catalog does not grow with its history", catalog_stays_small },
	{ "a large catalog is compacted in steps, and is whole after each", compaction_in_steps },
	{ "a get of one block reads and writes little of a large catalog", one_of_many },
	{ "a label beyond the limit is refused until another is dropped", too_many_models },
	{ "a store in memory keeps to its capacity", memory_is_returned },
	{ "the blocks take no more of the disk than the capacity", space_is_returned },
	{ "a put into files that were removed fails", removed_under_writer },
	{ "a newer format is refused", newer_version },
};

RIG_MAIN_IN(cases, .once = true)
