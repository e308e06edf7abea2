// SPDX-License-Identifier: MIT
/* What only the driver's double can show: how it is called, and GPUs that are at fault. */
#include "core/context.h"
#include "double/control.h"
#include "gpu.h"

#define BLOCK (4 * KiB)

static void write_scattered(void)
{
	size_t count = here.length / BLOCK;
	struct netpath_desc *descs = calloc(count, sizeof(*descs));

	CHECK(descs);
	for (size_t i = 0; i < count; i++)
		descs[i] = (struct netpath_desc){ here.region, i * 7 % count * BLOCK, there.remote,
						  i * 11 % count * BLOCK, BLOCK };
	CHECK_OK(netpath_write(client->peer, descs, count, NULL, &rig_error));
	free(descs);
	CHECK_OK(next_status(client, COMPLETION));
}

static void steady_state(void)
{
	struct cuda_double_counts before, after;

	pair_start(16 * MiB);
	/* The first lane that sends by devmem takes memory for gathering. */
	if (variant->in_place)
		pair_check_alive();
	before = cuda_double_counts();
	write_scattered();
	pair_check_alive();
	after = cuda_double_counts();
	CHECK_EQ(after.allocations, before.allocations);
	CHECK_EQ(after.waits, before.waits);
	CHECK_EQ(after.ordinary_launches, 0);
	pair_stop();
	CHECK_EQ(cuda_double_counts().live, 0);
}

static void one_launch(void)
{
	struct np_job job = {};
	long before;

	pair_start(8 * MiB);
	job.device = &client->ctx->transport.device;
	for (u64 i = 0; i < NP_BOUNCE_FRAGMENTS; i++)
		CHECK(!np_job_add(&job,
				  &(struct np_copy){ here.region->buffers, here.region->buffers,
						     i * BLOCK + 1, 4 * MiB + i * BLOCK, 4000 }));
	before = cuda_double_counts().launches;
	CHECK_EQ(np_job_run(&job, job.device->ops->copy), 0);
	CHECK_EQ(variant->resident ? cuda_double_counts().tasks :
				     cuda_double_counts().launches - before,
		 1);
	np_job_free(&job);
	pair_stop();
}

/* The client's memory needs no GPU, so only placement is held up. Returns the earlier fragments. */
static u64 start_paused_write(void)
{
	struct netpath_ctx_stats placed;

	rig_init(&rig);
	client->opts.memory = variant->in_place ? "bar" : "host";
	pair_start(256 * KiB);
	/* Proving a pool takes the GPU too. */
	pair_check_alive();
	area_fill(&here, 1);
	placed = stats_of(server);
	cuda_double_pause(true);
	write_area(client, &here, &there, OPTS(NOTE("landed")));
	wait_until_received(server, placed.rx_bytes + 1);
	return placed.fragments;
}

static void complete_means_placed(void)
{
	u64 earlier = start_paused_write();

	expect_no_event(client, 300);
	expect_no_event(server, 0);
	CHECK_EQ(stats_of(server).tokens_held, stats_of(server).fragments - earlier);
	CHECK_EQ(stats_of(server).tokens_held > 0, variant->in_place);
	cuda_double_pause(false);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&there, 0, there.length, 1, 0));
	pair_stop();
}

static void fault_while_placing(void)
{
	start_paused_write();
	cuda_double_fault();
	CHECK(next_status(client, COMPLETION) < 0);
	CHECK_REFUSED(next_status(server, PEER_LOST), -EIO,
		      "cannot place received data: cuda:0 has failed");
	CHECK_REFUSED(netpath_region_get(there.region, 0, &(u8){ 0 }, 1, &rig_error), -EIO,
		      "CUDA error 700");
	pair_stop();
}

static void refusal_is_no_fault(void)
{
	static u8 bytes[MiB];
	CUdeviceptr memory;
	struct area freed;

	gpu_use(0);
	rig_init(&rig);
	pair_start(MiB);
	CU(cuMemAlloc(&memory, MiB));
	freed = gpu_area(client, memory, MiB, 1);
	CU(cuMemFree(memory));
	CHECK_REFUSED(netpath_region_get(freed.region, 0, bytes, MiB, &rig_error), -EIO,
		      "cuda:0 has refused work");
	pair_check_alive();

	cuda_double_fault();
	CHECK_REFUSED(netpath_region_get(here.region, 0, bytes, MiB, &rig_error), -EIO,
		      "cuda:0 has failed");
	area_free(&freed);
	pair_stop();
}

static void fault_while_waiting(void)
{
	pair_start(BLOCK);
	gpu_use(0);
	cuda_double_pause(true);
	CU(cuMemsetD8Async(netpath_region_device_address(here.region), 0, BLOCK, NULL));
	write_area(client, &here, &there, OPTS(.flags = NETPATH_TRANSFER_AFTER_STREAM));
	cuda_double_fault();
	CHECK_REFUSED(next_status(client, COMPLETION), -EIO,
		      "GPU work that the transfer waited for");
	pair_stop();
}

static void second_gpu(void)
{
	struct netpath_region *region;
	CUdeviceptr address;
	CUstream stream;

	gpu_use(1);
	stream = gpu_stream();
	CU(cuMemAlloc(&address, MiB));
	rig_init(&rig);
	client->opts.memory = "cuda:0";
	rig_connect(&rig);
	CHECK_REFUSED(netpath_region_register_device(client->ctx, address, MiB, &region,
						     &rig_error),
		      -EXDEV, "is on cuda:1, but the context is on cuda:0");
	here = area_new(client, MiB, 1);
	/* Plain "cuda" is the current GPU. */
	there = gpu_area(server, address, MiB, 0);
	pair_check_alive();
	CHECK_REFUSED(netpath_notify(client->peer,
				     OPTS(NOTE("x"), .flags = NETPATH_TRANSFER_AFTER_STREAM,
					  .after = stream),
				     &rig_error),
		      -EINVAL, "a stream of the context's GPU");
	CU(cuStreamDestroy(stream));
	pair_stop();
}

static char warning[NETPATH_MAX_TEXT];

static void keep_warning(void *data, enum netpath_log_level level, const char *message)
{
	if (level == NETPATH_LOG_WARNING)
		np_copy_printable(warning, sizeof(warning), message, strlen(message));
}

static int register_gigabyte(enum netpath_path path)
{
	u64 page = sysconf(_SC_PAGESIZE);
	struct netpath_region *region;
	CUdeviceptr address;
	int ret;

	rig_init(&rig);
	client->opts.path = path;
	client->opts.log = keep_warning;
	rig_open_client(&rig);
	CU(cuMemAlloc(&address, 1024 * MiB + page));
	ret = netpath_region_register_device(client->ctx, round_up_u64(address, page), 1024 * MiB,
					     &region, &rig_error);
	rig_close(&rig);
	return ret;
}

static void small_bar(void)
{
	static const char words[] =
		"needs 1024 MiB of BAR1 to reach this memory, but cuda:0 has 256 MiB available";

	setenv("CUDA_DOUBLE", "small_bar", 1);
	gpu_use(0);
	CHECK_REFUSED(register_gigabyte(NETPATH_PATH_DEVMEM), -ENOSPC, words);
	CHECK_OK(register_gigabyte(NETPATH_PATH_TCP));
	CHECK(!*warning);
	CHECK_OK(register_gigabyte(NETPATH_PATH_AUTO));
	CHECK(strstr(warning, words));
}

static void no_exports(void)
{
	struct netpath_peer_info info = { .size = sizeof(info) };

	setenv("CUDA_DOUBLE", "no_export", 1);
	rig_init(&rig);
	client->opts.path = NETPATH_PATH_DEVMEM;
	CHECK_REFUSED(netpath_ctx_create(&client->opts, &client->ctx, &rig_error), -EOPNOTSUPP,
		      "open kernel modules");
	client->opts.path = server->opts.path = NETPATH_PATH_AUTO;
	pair_start(MiB);
	pair_check_alive();
	CHECK_EQ(netpath_peer_get_info(client->peer, &info), 0);
	CHECK(info.tx_path == NETPATH_PATH_TCP && strstr(info.tx_reason, "exports no dma-bufs"));
	pair_stop();
}

static void double_is_strict(void)
{
	CUdeviceptr address;
	int fd;

	CU(cuInit(0));
	CHECK_EQ(cuMemAlloc(&address, MiB), CUDA_ERROR_INVALID_CONTEXT);
	gpu_use(0);
	CU(cuMemAlloc(&address, MiB));
	CHECK_EQ(cuMemGetHandleForAddressRange(&fd, address, BLOCK,
					       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
		 CUDA_ERROR_INVALID_VALUE);
}

static const struct test_case cases[] = {
	{ "transfers neither allocate nor synchronise, and closing frees all", steady_state },
	{ "a batch of fragments is one launch or task", one_launch, true },
	{ "tokens and the completion wait for the GPU", complete_means_placed },
	{ "a GPU fault fails the transfer that it was placing", fault_while_placing },
	{ "and one that waited for it", fault_while_waiting, true },
	{ "a refused copy is not called a fault, and does not hide one", refusal_is_no_fault,
	  true },
	{ "each GPU's memory and streams stay with its context", second_gpu, true },
	{ "1 GiB against 256 MiB of BAR1 is told what it needs and has", small_bar },
	{ "a GPU that exports nothing falls back, or fails, with the cause", no_exports },
	{ "the double wants a context and whole pages", double_is_strict, true },
};

RIG_MAIN_IN(cases, .gpu = true)
