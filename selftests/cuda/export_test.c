// SPDX-License-Identifier: MIT
/* Exporting regions as large as a GPU. The double's memory costs nothing until it is touched. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "binds.h"
#include "core/context.h"
#include "gpu.h"
#include "memory/scan.h"

#define PAGE  ((u64)sysconf(_SC_PAGESIZE))
#define PIECE (4 * GiB)

static char warning[NETPATH_MAX_TEXT];

static void keep_warning(void *data, enum netpath_log_level level, const char *message)
{
	if (level == NETPATH_LOG_WARNING)
		np_copy_printable(warning, sizeof(warning), message, strlen(message));
}

/* Returns the address of @length bytes, which is not that of a page. */
static CUdeviceptr start(enum netpath_path path, u64 length)
{
	CUdeviceptr address;

	setenv("CUDA_DOUBLE", "static_bar", 1);
	gpu_use(0);
	rig_init(&rig);
	client->opts.path = path;
	client->opts.log = keep_warning;
	rig_open_client(&rig);
	CU(cuMemAlloc(&address, length));
	return address;
}

static int register_range(CUdeviceptr address, u64 length, struct netpath_region **region)
{
	return netpath_region_register_device(client->ctx, address, length, region, &rig_error);
}

static int count_descriptors(void)
{
	int count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

static void fills_static_bar(void)
{
	CUdeviceptr address = start(NETPATH_PATH_DEVMEM, 180 * GiB);
	struct netpath_region *region;

	/* NVML has 76 GiB free. Memory that is registered again takes no more of BAR1 either. */
	for (int i = 0; i < 3; i++)
		CHECK_OK(register_range(address, 100 * GiB, &region));
	rig_close(&rig);
}

static void exported_in_pieces(void)
{
	CUdeviceptr address = start(NETPATH_PATH_DEVMEM, 180 * GiB);
	int before = count_descriptors(), pieces = 0;
	struct netpath_region *region;
	struct netpath_extent extent;
	struct stat file;
	u64 at = 0;

	CHECK_OK(register_range(address, 180 * GiB, &region));
	CHECK_EQ(netpath_region_length(region), 180 * GiB);
	CHECK_EQ(netpath_region_device_address(region), address);
	for (; !netpath_region_get_extent(region, at, &extent); at += extent.length, pieces++) {
		CHECK(!fstat(extent.fd, &file) && fcntl(extent.fd, F_GETFD) == FD_CLOEXEC);
		CHECK_EQ(extent.offset, at ? 0 : address % PAGE);
		CHECK_EQ(file.st_size, pieces < 45 ? PIECE : PAGE);
	}
	CHECK_EQ(at, 180 * GiB);
	CHECK_EQ(pieces, 46);
	CHECK_EQ(count_descriptors(), before + pieces);
	CHECK_OK(netpath_region_destroy(region, &rig_error));
	CHECK_EQ(count_descriptors(), before);
	rig_close(&rig);
}

/* Over loopback that is tcp, so the GPU copies and checksums at both ends. */
static void transfers_cross_pieces(void)
{
	CUdeviceptr address = start(NETPATH_PATH_AUTO, 180 * GiB);
	const u64 from = 180 * GiB - PIECE - MiB - 7, to = PIECE - 70001, length = 2 * MiB;
	static char bytes[2 * MiB], expected[2 * MiB];
	struct netpath_desc desc;

	server->opts.path = NETPATH_PATH_AUTO;
	rig_connect(&rig);
	here = gpu_area(client, address, 180 * GiB, 0);
	there = gpu_area(server, address, 180 * GiB, 0);
	pattern_fill(expected, 5, 0, length);
	CHECK_OK(netpath_region_put(here.region, from, expected, length, &rig_error));
	desc = (struct netpath_desc){ here.region, from, there.remote, to, length };
	CHECK_OK(netpath_write(client->peer, &desc, 1, OPTS(.flags = NETPATH_TRANSFER_CHECKSUM),
			       &rig_error));
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(!*warning);
	pair_stop();

	/* A region that is too small to have pieces sees the same bytes at that address. */
	rig_open_client(&rig);
	here = gpu_area(client, address + to, length, 0);
	CHECK_OK(netpath_region_get(here.region, 0, bytes, length, &rig_error));
	CHECK(!memcmp(bytes, expected, length));
	area_free(&here);
	rig_close(&rig);
}

/* There are descriptors for only some of the pieces. */
static int register_halfway(enum netpath_path path, struct netpath_region **region)
{
	CUdeviceptr address = start(path, 180 * GiB);
	int before = count_descriptors(), ret;
	struct rlimit files, few;

	CHECK(!getrlimit(RLIMIT_NOFILE, &files));
	few = (struct rlimit){ before + 20, files.rlim_max };
	CHECK(!setrlimit(RLIMIT_NOFILE, &few));
	ret = register_range(address, 180 * GiB, region);
	CHECK(!setrlimit(RLIMIT_NOFILE, &files));
	CHECK_EQ(count_descriptors(), before);
	CU(ret ? cuMemFree(address) : CUDA_SUCCESS);
	return ret;
}

static void fails_halfway(void)
{
	struct netpath_region *region;
	struct netpath_extent extent;

	CHECK_REFUSED(register_halfway(NETPATH_PATH_DEVMEM, &region), -EMFILE, "ulimit -n");
	rig_close(&rig);
	CHECK_OK(register_halfway(NETPATH_PATH_AUTO, &region));
	CHECK(strstr(warning, "bounced") && strstr(warning, "ulimit -n"));
	CHECK_EQ(netpath_region_get_extent(region, 0, &extent), -EOPNOTSUPP);
	CHECK_OK(netpath_region_put(region, PIECE - 1000, warning, 1, &rig_error));
	rig_close(&rig);
}

static void names_what_is_not_exported(void)
{
	CUdeviceptr address = start(NETPATH_PATH_DEVMEM, MiB);
	struct netpath_region *region;

	setenv("CUDA_DOUBLE", "static_bar max_export=0", 1);
	CHECK_REFUSED(register_range(address, MiB, &region), -ENOMEM, "cudaMallocAsync()");
	CHECK(strstr(rig_error.message, "use the tcp path"));
	rig_close(&rig);
}

static void scanned_on_the_gpu(void)
{
	CUdeviceptr address = start(NETPATH_PATH_DEVMEM, MiB);
	struct np_device *device = &client->ctx->transport.device;
	struct netpath_region *region;
	struct np_scan scan;

	device->max_export = 256 * KiB;
	CHECK_OK(register_range(address, MiB, &region));
	CHECK_EQ(region->nr_extents, 5);
	CHECK_OK(np_scan_open(&scan, region, device, 4096, &rig_error));
	CHECK(scan.on_device);
	CHECK_OK(np_scan_run(&scan, &rig_error));
	memset(scan.changed, 0, scan.nr_pages);
	CHECK_OK(netpath_region_put(region, MiB - 1, "x", 1, &rig_error));
	CHECK_OK(np_scan_run(&scan, &rig_error));
	for (u64 page = 0; page < scan.nr_pages; page++)
		CHECK_EQ(!!scan.changed[page], page == scan.nr_pages - 1);
	np_scan_close(&scan);
	rig_close(&rig);
}

/* The kernel refuses each bind to it, which counts as done all the same. */
static const struct np_link no_nic = { .ifindex = INT_MAX };

static void find_service(void *service)
{
	*(struct np_loop **)service =
		np_transport_nic_service(&client->ctx->transport, no_nic.ifindex, true);
}

static void add_link(void *service)
{
	CHECK_EQ(np_tx_nics_add_link(&client->ctx->transport.tx_nics, &no_nic, service), 0);
}

/* What a sending lane does as it is set up. */
static void open_lane(void)
{
	struct np_loop *service;

	np_loop_run(&client->ctx->transport.service, find_service, &service);
	np_loop_run(service, add_link, service);
}

static void bound_in_background(void)
{
	CUdeviceptr address = round_up_u64(start(NETPATH_PATH_DEVMEM, 180 * GiB + MiB), PAGE);
	struct netpath_region *large, *small;

	CHECK_OK(register_range(address, 180 * GiB, &large));
	CHECK_OK(register_range(address, MiB, &small));
	binds_allowed = 1;
	open_lane();
	CHECK(np_tx_binding_find(small->buffers, no_nic.ifindex));
	CHECK_EQ(binds_ended, 1);

	binds_allowed = INT_MAX;
	wait_for_binds(&binds_ended, 1 + 45);
	CHECK_OK(register_range(address, 180 * GiB, &large));
	CHECK_EQ(binds_ended, 1 + 45 + 45);
	open_lane();
	rig_close(&rig);
	CHECK_EQ(binds_begun, 1 + 45 + 45);
}

static void *allow_one_more(void *region)
{
	struct np_tx_nics *nics = &client->ctx->transport.tx_nics;

	/* Destroying takes it off the list, and then waits. */
	for (bool listed = true; listed; sleep_ms(5)) {
		pthread_mutex_lock(&nics->lock);
		listed = list_first(&nics->regions, struct netpath_region, tx_node) == region;
		pthread_mutex_unlock(&nics->lock);
	}
	binds_allowed++;
	return NULL;
}

static void freed_while_binding(void)
{
	CUdeviceptr address = round_up_u64(start(NETPATH_PATH_DEVMEM, 180 * GiB + MiB), PAGE);
	struct netpath_region *regions[3];
	pthread_t thread;

	for (int i = 0; i < 3; i++)
		CHECK_OK(register_range(address, 180 * GiB, &regions[i]));
	binds_allowed = 2;
	open_lane();
	wait_for_binds(&binds_begun, 3);
	/* One that is not being bound waits for nothing, and one that is, for one piece. */
	CHECK_OK(netpath_region_destroy(regions[1], &rig_error));
	CHECK(!pthread_create(&thread, NULL, allow_one_more, regions[0]));
	CHECK_OK(netpath_region_destroy(regions[0], &rig_error));
	CHECK(!pthread_join(thread, NULL));
	CHECK_EQ(binds_ended, 3);

	/* The last goes with its context. */
	wait_for_binds(&binds_begun, 4);
	CHECK(!pthread_create(&thread, NULL, allow_one_more, regions[2]));
	rig_close(&rig);
	CHECK(!pthread_join(thread, NULL));
	CHECK_EQ(binds_begun, 4);
}

static void kernel_is_spared(void)
{
	u64 limit = PAGE * 32 * MiB;
	int fd = memfd_create("huge", 0);
	struct np_binding binding;

	CHECK(!ftruncate(fd, (off_t)limit));
	CHECK_REFUSED(__real_np_bind_tx(&binding, &no_nic, fd, &rig_error), -E2BIG, "keep each");
	CHECK_EQ(np_bind_rx(&binding, &no_nic, 0, fd, 0, NULL), -E2BIG);
	CHECK(np_bind_rx(&binding, &no_nic, 0, fd, 2 * PAGE, NULL) != -E2BIG);
	CHECK(!ftruncate(fd, (off_t)limit - 1));
	CHECK(__real_np_bind_tx(&binding, &no_nic, fd, NULL) != -E2BIG);
}

static const struct test_case cases[] = {
	{ "with static BAR1, regions register beyond what NVML calls free", fills_static_bar,
	  true },
	{ "180 GiB are exported in pieces, a descriptor each", exported_in_pieces, true },
	{ "a checksummed write crosses pieces at both ends", transfers_cross_pieces, true },
	{ "an export that fails halfway keeps no piece, and says why", fails_halfway, true },
	{ "a refused export names the memory that cannot be exported", names_what_is_not_exported,
	  true },
	{ "a region in pieces is still scanned on the GPU", scanned_on_the_gpu, true },
	{ "a first lane does not wait for 180 GiB to be bound, but registering does",
	  bound_in_background, true },
	{ "a region or its context can go while it is being bound", freed_while_binding, true },
	{ "a dma-buf that the kernel cannot bind is not offered to it", kernel_is_spared },
};

RIG_MAIN_IN(cases, .gpu = true)
