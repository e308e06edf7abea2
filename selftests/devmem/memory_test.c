// SPDX-License-Identifier: MIT
/* Regions that are not the device's own: host memory, imported dma-bufs, supplied pools. */
#include <numa.h>
#include <sched.h>

#include "core/context.h"
#include "engine/pair.h"

#define LENGTH (6 * MiB)

/* Makes dma-bufs that the two ends know nothing about. */
static struct netpath_ctx *exporter;

static int foreign_dmabuf(const char *memory, u64 length, u32 flags)
{
	struct netpath_ctx_opts opts = { .size = sizeof(opts), .memory = memory };
	struct netpath_region *region;
	struct netpath_extent extent;

	if (!exporter)
		CHECK_OK(netpath_ctx_create(&opts, &exporter, &rig_error));
	CHECK_OK(netpath_region_alloc(exporter, length, flags, &region, &rig_error));
	CHECK_EQ(netpath_region_get_extent(region, 0, &extent), 0);
	return extent.fd;
}

static struct area host_area(struct end *end, u32 seed)
{
	struct netpath_region *region;
	char *memory = calloc(1, LENGTH + 1);

	CHECK_OK(netpath_region_register(end->ctx, memory + 1, LENGTH, &region, &rig_error));
	return area_of(region, seed); /* NOLINT(clang-analyzer-unix.Malloc): the case ends first */
}

/* Three odd extents of two dma-bufs. */
static struct area imported_area(struct end *end, u32 seed)
{
	int first = foreign_dmabuf("udmabuf", 8 * MiB, 0),
	    second = foreign_dmabuf("udmabuf", 4 * MiB, 0);
	const struct netpath_extent extents[] = {
		{ first, 0, 4 * MiB + 1, 2 * MiB + 5 },
		{ second, 0, 4095, 3 * MiB },
		{ first, 0, 3, MiB - 5 },
	};
	struct netpath_region *region;

	CHECK_OK(
		netpath_region_import(end->ctx, extents, ARRAY_SIZE(extents), &region, &rig_error));
	return area_of(region, seed);
}

static void check_counts(struct netpath_event *event, u64 devmem, u64 bounced)
{
	CHECK_EQ(event->status, 0);
	CHECK_EQ(event->devmem_bytes, devmem);
	CHECK_EQ(event->bounced_bytes, bounced);
	netpath_event_free(event);
}

static void host_memory_is_bounced(void)
{
	struct area source, target;

	pair_start(LENGTH);
	source = host_area(client, 2);
	target = host_area(server, 0);
	write_area(client, &source, &target, OPTS(NOTE(""), .flags = NETPATH_TRANSFER_CHECKSUM));
	check_counts(next_event(client, COMPLETION), 0, LENGTH);
	check_counts(next_event(server, NOTIFICATION), LENGTH, LENGTH);
	CHECK(area_holds(&target, 0, LENGTH, 2, 0));
	pair_stop();
}

static void sources_alternate(void)
{
	struct netpath_desc descs[600];
	struct area host;

	pair_start(LENGTH);
	host = host_area(client, 1);
	for (u64 i = 0; i < ARRAY_SIZE(descs); i++)
		descs[i] = (struct netpath_desc){ i % 2 ? host.region : here.region, i * 9999,
						  there.remote, i * 9999, 9999 };
	CHECK_OK(netpath_write(client->peer, descs, ARRAY_SIZE(descs), NULL, &rig_error));
	check_counts(next_event(client, COMPLETION), 300 * 9999, 300 * 9999);
	CHECK(area_holds(&there, 0, 600 * 9999, 1, 0));
	pair_stop();
}

static void imported_extents(void)
{
	struct area source, target;

	pair_start(LENGTH);
	source = imported_area(client, 2);
	target = imported_area(server, 0);
	write_area(client, &source, &target, OPTS(NOTE(""), .flags = NETPATH_TRANSFER_CHECKSUM));
	check_counts(next_event(client, COMPLETION), LENGTH, 0);
	/* The target lies on another device than the pool. */
	check_counts(next_event(server, NOTIFICATION), LENGTH, LENGTH);
	CHECK(area_holds(&target, 0, LENGTH, 2, 0));
	pair_stop();
}

static void bad_imports(void)
{
	struct netpath_extent extent = { .fd = 1, .length = MiB };
	struct netpath_region *region;
	struct netpath_key *key;

	rig_init(&rig);
	client->opts.flags |= NETPATH_CTX_TRUST_IMPORTS;
	pair_start(MiB);
	area_fill(&there, 5);
	CHECK_EQ(netpath_region_import(client->ctx, &extent, 1, &region, NULL), -EBADF);
	extent = (struct netpath_extent){ foreign_dmabuf("bar", MiB, NETPATH_REGION_NO_CPU_MAP), 0,
					  1, MiB };
	CHECK_EQ(netpath_region_import(client->ctx, &extent, 1, &region, NULL), -ERANGE);

	/* What refuses mmap() can be sent on trust, but not written. */
	extent.offset = 0;
	CHECK_EQ(netpath_region_import(server->ctx, &extent, 1, &region, &rig_error), -EOPNOTSUPP);
	CHECK(strstr(rig_error.message, "NETPATH_CTX_TRUST_IMPORTS"));
	CHECK_OK(netpath_region_import(client->ctx, &extent, 1, &region, &rig_error));
	CHECK_EQ(netpath_key_create(region, NETPATH_KEY_WRITE, NULL, &key, NULL), -EOPNOTSUPP);
	write_area(client, &(struct area){ .region = region, .length = MiB }, &there, NULL);
	check_counts(next_event(client, COMPLETION), MiB, 0);
	CHECK(area_holds(&there, 0, MiB, 0, 0));

	CHECK_EQ(netpath_region_alloc(client->ctx, 1024 * MiB, 0, &region, &rig_error), -ENOSPC);
	CHECK(strstr(rig_error.message, "the BAR has no room for 1073741824 bytes"));
	pair_stop();
}

static void supplied_pool(void)
{
	int fd = foreign_dmabuf("udmabuf", 8 * MiB, 0);
	struct area target;

	rig_init(&rig);
	server->opts.memory = "host";
	server->opts.path = NETPATH_PATH_AUTO;
	server->opts.interfaces = "sim0";
	server->opts.pool_fds = &fd;
	server->opts.nr_pool_fds = 1;
	pair_start(LENGTH);
	target = imported_area(server, 0);
	write_area(client, &here, &target, OPTS(NOTE("")));
	CHECK_OK(next_status(client, COMPLETION));
	check_counts(next_event(server, NOTIFICATION), LENGTH, 0);
	CHECK(area_holds(&target, 0, LENGTH, 1, 0));
	pair_stop();
}

/* simnic has no node of its own, so the lanes' nodes are made up; the VM's two are real. */
static void workers_stay_near(void)
{
	struct np_worker *near[2];

	rig_init(&rig);
	client->opts.workers = 2;
	rig_open_client(&rig);
	rig_freeze(client->ctx);
	for (int node = 0; node < 2; node++) {
		cpu_set_t cpus;

		near[node] = np_transport_assign(&client->ctx->transport, node, NULL);
		CHECK(!pthread_getaffinity_np(near[node]->loop.thread, sizeof(cpus), &cpus));
		CHECK(CPU_COUNT(&cpus) == 1 && CPU_ISSET(node, &cpus) &&
		      numa_node_of_cpu(node) == node);
	}
	for (int lane = 0; lane < 3; lane++)
		CHECK(np_transport_assign(&client->ctx->transport, 1, NULL) == near[1]);
	rig_thaw(client->ctx);
	rig_close(&rig);
}

static void lanes_follow_the_link(void)
{
	struct netpath_ctx_info info = { .size = sizeof(info) };

	rig_init(&rig);
	rig_open_client(&rig);
	CHECK_EQ(np_link_megabits(if_nametoindex("sim0")), 10000);
	CHECK_EQ(netpath_ctx_get_info(client->ctx, &info), 0);
	CHECK(info.lanes == 1 && info.workers == 1);
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "a link of 10 Gbit/s gets one lane", lanes_follow_the_link, true },
	{ "host memory is bounced and counted on the devmem path", host_memory_is_bounced, true },
	{ "one transfer alternates between host and device sources", sources_alternate, true },
	{ "regions of imported extents send and receive", imported_extents, true },
	{ "memory that cannot be used is refused with the cause", bad_imports, true },
	{ "the caller can supply the pool", supplied_pool, true },
	{ "lanes get workers on their NIC's node", workers_stay_near, true },
};

RIG_MAIN_FOR(NETPATH_PATH_DEVMEM, cases)
