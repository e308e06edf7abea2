// SPDX-License-Identifier: MIT
/* GPU memory that the application owns, and the device's copies and checksums. */
#include <zlib.h>

#include "core/context.h"
#include "gpu.h"

#define SEGMENT (20 * MiB)

static void check_write(const struct area *from, const struct area *to, u32 seed)
{
	struct netpath_event *event;

	write_area(client, from, to, OPTS(NOTE("written")));
	event = next_event(client, COMPLETION);
	CHECK_EQ(event->status, 0);
	CHECK_EQ(event->bounced_bytes, variant->in_place ? 0 : from->length);
	netpath_event_free(event);
	event = next_event(server, NOTIFICATION);
	CHECK_EQ(event->bounced_bytes, variant->in_place ? 0 : from->length);
	netpath_event_free(event);
	CHECK(area_holds(to, 0, from->length, seed, 0));
}

static void any_alignment(void)
{
	const u64 length = 3 * MiB + 5;
	CUdeviceptr src, dst;

	gpu_use(0);
	rig_init(&rig);
	rig_connect(&rig);
	CU(cuMemAlloc(&src, length + 1001));
	CU(cuMemAlloc(&dst, length + 77));
	here = gpu_area(client, src + 1001, length, 7);
	there = gpu_area(server, dst + 77, length, 3);
	check_write(&here, &there, 7);
	pair_stop();
	/* They are still the application's. */
	CU(cuMemFree(src));
	CU(cuMemFree(dst));
}

static CUdeviceptr reserve(u32 segments)
{
	CUdeviceptr address;

	CU(cuMemAddressReserve(&address, segments * SEGMENT, 0, 0, 0));
	return address;
}

static void map_segment(CUdeviceptr address, CUmemAccess_flags rights)
{
	CUmemAllocationProp properties = { .type = CU_MEM_ALLOCATION_TYPE_PINNED,
					   .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
					   .allocFlags.gpuDirectRDMACapable = variant->in_place };
	CUmemAccessDesc access = { properties.location, rights };
	CUmemGenericAllocationHandle handle;

	CU(cuMemCreate(&handle, SEGMENT, &properties, 0));
	CU(cuMemMap(address, SEGMENT, 0, handle, 0));
	CU(cuMemRelease(handle));
	if (rights)
		CU(cuMemSetAccess(address, SEGMENT, &access, 1));
}

/* As PyTorch's allocator has them with expandable_segments. */
static CUdeviceptr map_segments(u32 count)
{
	CUdeviceptr address = reserve(count);

	for (u32 i = 0; i < count; i++)
		map_segment(address + i * SEGMENT, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	return address;
}

static void several_mappings(void)
{
	gpu_use(0);
	rig_init(&rig);
	client->opts.pool_size = server->opts.pool_size = 16 * MiB;
	rig_connect(&rig);
	here = gpu_area(client, map_segments(6) + 7 * MiB + 3, 100 * MiB, 1);
	there = gpu_area(server, map_segments(6) + 513, 100 * MiB, 0);
	check_write(&here, &there, 1);
	pair_stop();
}

static int try_register(u64 address, u64 length)
{
	struct netpath_region *region;

	return netpath_region_register_device(client->ctx, address, length, &region, &rig_error);
}

static void bad_memory(void)
{
	struct netpath_region *region;
	CUdeviceptr holed;
	void *pinned;

	gpu_use(0);
	rig_init(&rig);
	rig_open_client(&rig);
	holed = reserve(4);
	map_segment(holed, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	map_segment(holed + 2 * SEGMENT, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
	map_segment(holed + 3 * SEGMENT, CU_MEM_ACCESS_FLAGS_PROT_READ);
	CU(cuMemHostAlloc(&pinned, MiB, 0));

	CHECK_REFUSED(try_register(holed + 1, 2 * SEGMENT), -EFAULT, "no GPU memory at");
	CHECK_REFUSED(try_register(holed + 1, SEGMENT), -EFAULT, "no GPU memory at");
	CHECK_REFUSED(try_register(holed + 2 * SEGMENT, SEGMENT + 1), -EACCES, "cuMemSetAccess");
	CHECK_REFUSED(try_register((uintptr_t)&holed, 8), -EFAULT, "register host memory as such");
	CHECK_REFUSED(try_register((uintptr_t)pinned, 8), -EFAULT, "register host memory as such");
	CHECK_REFUSED(netpath_gpu_of((uintptr_t)pinned, &rig_error), -EFAULT, "no GPU memory at");
	CHECK_OK(netpath_gpu_of(holed + 1, &rig_error));
	CHECK_OK(try_register(holed, 0));
	CHECK_REFUSED(try_register(holed, UINT64_MAX), -EINVAL, "not a range");
	CHECK_REFUSED(netpath_region_alloc(client->ctx, MiB * MiB, 0, &region, &rig_error), -ENOMEM,
		      "MiB are free");
	CHECK_OK(try_register(holed + 1, SEGMENT - 1));
	rig_close(&rig);

	client->opts.path = NETPATH_PATH_TCP;
	client->opts.memory = "cuda:99";
	CHECK_REFUSED(netpath_ctx_create(&client->opts, &client->ctx, &rig_error), -ENODEV,
		      "there is no cuda:99");
	client->opts.memory = "host";
	rig_open_client(&rig);
	CHECK_REFUSED(try_register(holed, 1), -EOPNOTSUPP, "with cuda memory");
	rig_close(&rig);
}

static void own_context(void)
{
	CUcontext own, current;
	CUdeviceptr ours, theirs;

	gpu_use(0);
	CU(cuMemAlloc(&theirs, MiB));
	CU(cuCtxCreate(&own, 0, 0));
	CU(cuMemAlloc(&ours, MiB));
	rig_init(&rig);
	rig_connect(&rig);

	/* The library keeps to that context, whichever is current later. */
	CU(cuCtxPopCurrent(&current));
	CHECK(current == own);
	CHECK_REFUSED(try_register(theirs, MiB), -EXDEV, "another CUDA context");
	here = gpu_area(client, ours, MiB, 5);
	there = area_new(server, MiB, 0);
	check_write(&here, &there, 5);
	pair_stop();
	CU(cuCtxGetCurrent(&current));
	CHECK(current && current != own);
	CU(cuCtxDestroy(own));
}

static void host_memory_too(void)
{
	const u64 length = 5 * MiB + 3;
	struct netpath_region *region;
	char *bytes = calloc(1, length);
	struct area host;

	pair_start(length);
	CHECK_OK(netpath_region_register(server->ctx, bytes, length, &region, &rig_error));
	CHECK_EQ(netpath_region_device_address(region), 0);
	host = area_of(region, 0);
	write_area(client, &here, &host, OPTS(.flags = NETPATH_TRANSFER_CHECKSUM));
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&host, 0, length, 1, 0));
	area_fill(&host, 2);
	read_area(client, &here, &host, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&here, 0, length, 2, 0));
	area_free(&host);
	free(bytes);
	pair_stop();
}

/* Random ranges, too many for one launch, between all kinds of buffer. */
static void random_job(struct np_buffer *src, struct np_buffer *dst, const u8 *source, u8 *expected)
{
	struct np_device *device = &client->ctx->transport.device;
	struct np_job copy = { .device = device }, sum = { .device = device, .crc = random() };
	u32 crc = sum.crc;

	for (u64 at = 0, i = 0, length; at + 16 * KiB < dst->size; at += length + i++ % 17) {
		u64 from = random() % (src->size - 16 * KiB);

		length = 1 + random() % (i % 64 ? 100 : 10000);
		CHECK(!np_job_add(&copy, &(struct np_copy){ src, dst, from, at, length }));
		memcpy(expected + at, source + from, length);
		if (i % 8)
			continue;
		CHECK(!np_job_add(&sum, &(struct np_copy){ src, NULL, from, 0, length }));
		crc = crc32(crc, source + from, length);
	}
	CHECK_EQ(np_job_run(&copy, device->ops->copy), 0);
	CHECK_EQ(np_job_run(&sum, device->ops->checksum), 0);
	CHECK_EQ(sum.crc, crc);
	np_job_free(&copy);
	np_job_free(&sum);
}

static void jobs(void)
{
	const u64 size = 3 * MiB;
	u8 *source = malloc(size), *expected = malloc(size), *found = malloc(size);
	u8 *pageable = malloc(2 * size);
	struct netpath_region *regions[2][3];

	rig_init(&rig);
	rig_open_client(&rig);
	pattern_fill(source, 4, 0, size);
	for (u32 side = 0; side < 2; side++) {
		struct np_device *device = &client->ctx->transport.device;

		CHECK_OK(np_region_alloc(&regions[side][0], device, size, NP_FOR_REGION,
					 &rig_error));
		CHECK_OK(np_region_alloc(&regions[side][1], device, size, NP_FOR_STAGING,
					 &rig_error));
		CHECK_OK(np_region_wrap(&regions[side][2], pageable + side * size, size,
					&rig_error));
		for (u32 kind = 0; kind < 3; kind++)
			regions[side][kind]->ctx = client->ctx;
	}
	for (u32 pair = 0; pair < 9; pair++) {
		struct netpath_region *from = regions[0][pair / 3], *to = regions[1][pair % 3];

		pattern_fill(expected, 5 + pair, 0, size);
		CHECK_OK(netpath_region_put(from, 0, source, size, &rig_error));
		CHECK_OK(netpath_region_put(to, 0, expected, size, &rig_error));
		random_job(from->buffers, to->buffers, source, expected);
		CHECK_OK(netpath_region_get(to, 0, found, size, &rig_error));
		CHECK(!memcmp(found, expected, size));
	}
	for (u32 i = 0; i < 6; i++)
		np_region_free(regions[i / 3][i % 3]);
	rig_close(&rig);
	free(source);
	free(expected);
	free(found);
	free(pageable);
}

static const struct test_case cases[] = {
	{ "the application's memory is registered at any alignment", any_alignment },
	{ "100 MiB from an odd address across six mappings arrive whole", several_mappings },
	{ "memory that the GPU cannot use is refused at once", bad_memory },
	{ "the caller's own CUDA context is used, and left as it was", own_context },
	{ "host memory works in the same context", host_memory_too },
	{ "copies and checksums are exact between GPU, pinned and pageable memory", jobs, true },
};

RIG_MAIN_IN(cases, .gpu = true)
