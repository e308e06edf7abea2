// SPDX-License-Identifier: MIT
/* What only happens to a store in files. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "disk/file.h"
#include "engine/shelf.h"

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
	{ "the blocks take no more of the disk than the capacity", space_is_returned },
	{ "a put into files that were removed fails", removed_under_writer },
	{ "a newer format is refused", newer_version },
};

RIG_MAIN_IN(cases, .once = true)
