// SPDX-License-Identifier: MIT
/* No wrong byte arrives where DMA to or from a dma-buf is lost. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/peer.h"
#include "engine/lend.h"
#include "engine/pair.h"

#define LENGTH (MiB + 5)

static void set_switch(enum side side, const char *name, int value)
{
	char command[128];

	snprintf(command, sizeof(command),
		 "ip netns exec %c sh -c 'echo %d >/sys/class/net/sim0/simnic/%s'",
		 side == CLIENT ? 'a' : 'b', value, name);
	CHECK_EQ(system(command), 0);
}

/* The case itself runs in a child, so that the NIC is mended even if it fails. */
static void with_switch(enum side side, const char *name, int value, void (*run)(void))
{
	int status = -1;
	pid_t pid;

	set_switch(side, name, value);
	fflush(stdout);
	pid = fork();
	if (!pid) {
		run();
		exit(0);
	}
	waitpid(pid, &status, 0);
	set_switch(side, name, 0);
	CHECK_EQ(status, 0);
}

/* Payload goes from the client's @here to the server's @there. */
static void init(enum netpath_path path)
{
	rig_init(&rig);
	client->opts.path = server->opts.path = path;
	client->opts.flags |= NETPATH_CTX_SEND_ONLY;
	server->opts.interfaces = "sim0";
	server->opts.pool_size = 8 * MiB;
}

static void start(enum netpath_path path)
{
	init(path);
	pair_start(LENGTH);
}

static void expect_path(struct end *end, enum netpath_path path, const char *reason)
{
	struct netpath_peer_info info = { .size = sizeof(info) };

	CHECK_EQ(netpath_peer_get_info(end->peer, &info), 0);
	CHECK_EQ(end == client ? info.tx_path : info.rx_path, path);
	CHECK(strstr(end == client ? info.tx_reason : info.rx_reason, reason));
}

static void write_pattern(u32 seed)
{
	area_fill(&here, seed);
	write_area(client, &here, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&there, 0, LENGTH, seed, 0));
}

static void read_pattern(u32 seed)
{
	area_fill(&here, seed);
	read_area(server, &there, &here, NULL);
	CHECK_OK(next_status(server, COMPLETION));
	CHECK(area_holds(&there, 0, LENGTH, seed, 0));
}

static void lend_pattern(u32 seed)
{
	struct area lent = area_lent(server, LENGTH);

	area_fill(&here, seed);
	write_area(client, &here, &lent, NULL);
	for (u64 bytes = 0; bytes < LENGTH;)
		bytes += consume(next_event(server, FRAGMENTS), seed);
	CHECK_OK(next_status(client, COMPLETION));
	area_free(&lent);
}

static void expect_refusal(struct end *initiator, const char *cause)
{
	CHECK(next_status(initiator, COMPLETION));
	CHECK(strstr(rig_error.message, cause));
	CHECK(strstr(rig_error.message, "IOMMU") && strstr(rig_error.message, "iommu.passthrough"));
	CHECK(area_holds(&there, 0, LENGTH, 7, 0));
}

/* Zeros come first, since they arrive right even where DMA is lost. */
static void falls_back(struct end *faulty, const char *cause)
{
	init(NETPATH_PATH_AUTO);
	server->opts.lanes = server->opts.queues = 2;
	pair_start(LENGTH);
	write_pattern(0);
	write_pattern(1);
	expect_path(faulty, NETPATH_PATH_TCP, cause);
	CHECK_EQ(stats_of(faulty).devmem_bytes, 0);

	rig_connect(&rig);
	read_pattern(2);
	rig_connect(&rig);
	lend_pattern(3);
	pair_stop();
}

static void fails(const char *cause)
{
	struct netpath_event *event;
	struct area lent;

	start(NETPATH_PATH_DEVMEM);
	area_fill(&there, 7);
	read_area(server, &there, &here, NULL);
	expect_refusal(server, cause);
	CHECK(next_status(client, PEER_LOST) && next_status(server, PEER_LOST));

	rig_connect(&rig);
	lent = area_lent(server, LENGTH);
	write_area(client, &here, &lent, NULL);
	expect_refusal(client, cause);
	event = next_event(server, PEER_LOST);
	netpath_event_free(event);
	area_free(&lent);
	pair_stop();
}

static void pool_falls_back(void)
{
	falls_back(server, "what sim0 writes");
}

static void pool_fails(void)
{
	fails("what sim0 writes");
}

static void supplied_pool_falls_back(void)
{
	struct netpath_region *memory;
	struct netpath_extent extent;

	init(NETPATH_PATH_AUTO);
	rig_open_client(&rig);
	CHECK_OK(netpath_region_alloc(client->ctx, 8 * MiB, 0, &memory, &rig_error));
	CHECK_EQ(netpath_region_get_extent(memory, 0, &extent), 0);
	server->opts.pool_fds = &extent.fd;
	server->opts.nr_pool_fds = 1;
	pair_start(LENGTH);
	write_pattern(1);
	expect_path(server, NETPATH_PATH_TCP, "what sim0 writes");
	pair_stop();
}

static void sender_falls_back(void)
{
	falls_back(client, "what sim0 reads");
}

static void sender_fails(void)
{
	fails("what sim0 reads");
}

static bool is_proven(const struct area *area)
{
	struct np_tx_binding *tx;
	bool proven;

	rig_freeze(client->ctx);
	tx = container_of(area->region->buffers->bindings, struct np_tx_binding, bound);
	proven = tx && tx->proven;
	rig_thaw(client->ctx);
	return proven;
}

/* The GPU's double then exports other memory than the region's, for this region only. */
static void spoil_source(void)
{
	write_pattern(1);
	area_free(&here);
	setenv("CUDA_DOUBLE", "lose_dma", 1);
	here = area_new(client, LENGTH, 0);
	unsetenv("CUDA_DOUBLE");
}

static void binding_falls_back(void)
{
	init(NETPATH_PATH_AUTO);
	client->opts.memory = "cuda";
	pair_start(LENGTH);
	spoil_source();
	write_pattern(0);
	expect_path(client, NETPATH_PATH_DEVMEM, "straight");
	read_pattern(2);
	expect_path(client, NETPATH_PATH_TCP, "what sim0 reads");
	write_pattern(3);
	pair_stop();
}

static void binding_fails(void)
{
	init(NETPATH_PATH_DEVMEM);
	client->opts.memory = "cuda";
	pair_start(LENGTH);
	spoil_source();
	area_fill(&here, 7);
	read_area(server, &there, &here, NULL);
	CHECK(next_status(server, COMPLETION));
	CHECK(strstr(rig_error.message, "what sim0 reads"));
	pair_stop();
}

static u64 lane_bytes(void)
{
	u64 bytes;

	rig_freeze(client->ctx);
	bytes = client->peer->slots[NP_TX][0].lane->stream.committed;
	rig_thaw(client->ctx);
	return bytes;
}

static void proven_once(void)
{
	u64 before;

	start(NETPATH_PATH_DEVMEM);
	write_pattern(0);
	CHECK(!is_proven(&here));
	write_pattern(1);
	CHECK(is_proven(&here));
	before = lane_bytes();
	write_pattern(2);
	CHECK_EQ(lane_bytes() - before, LENGTH);

	rig_connect(&rig);
	write_pattern(3);
	CHECK_EQ(lane_bytes(), LENGTH);
	/* Probes are not payload. */
	CHECK_EQ(stats_of(client).devmem_bytes, 4 * LENGTH);
	CHECK_EQ(stats_of(server).devmem_bytes, 4 * LENGTH);
	CHECK_EQ(stats_of(client).bounced_bytes + stats_of(server).bounced_bytes, 0);
	pair_stop();
}

/* So no worker ever has to. */
static void bound_ahead(void)
{
	struct area before, after;

	start(NETPATH_PATH_DEVMEM);
	before = area_new(client, LENGTH, 0);
	CHECK(!before.region->buffers->bindings);
	write_pattern(1);
	CHECK(before.region->buffers->bindings);
	after = area_new(client, LENGTH, 0);
	CHECK(after.region->buffers->bindings);
	CHECK(!there.region->buffers->bindings);
	area_free(&before);
	area_free(&after);
	pair_stop();
}

static const struct np_memory_ops *real_ops;

/* Each sample is out of date by the time that the NIC reads the same bytes. */
static void copy_then_change(struct np_job *job)
{
	const struct np_copy *copy = job->copies;

	if (job->waiter || copy->dst->device) {
		real_ops->copy(job);
		return;
	}
	memcpy(copy->dst->addr + copy->dst_offset, copy->src->addr + copy->src_offset,
	       copy->length);
	copy->src->addr[copy->src_offset] += copy->src == here.region->buffers;
	job->finish(job, 0);
}

static void changing_source(void)
{
	static struct np_memory_ops ops;

	init(NETPATH_PATH_DEVMEM);
	client->opts.memory = "udmabuf";
	pair_start(LENGTH);
	rig_freeze(client->ctx);
	real_ops = client->ctx->transport.device.ops;
	ops = *real_ops;
	ops.copy = copy_then_change;
	client->ctx->transport.device.ops = &ops;
	rig_thaw(client->ctx);

	read_area(server, &there, &here, NULL);
	CHECK_OK(next_status(server, COMPLETION));
	CHECK(!area_holds(&here, 0, 1, 1, 0) && !is_proven(&here));
	expect_path(client, NETPATH_PATH_DEVMEM, "straight");
	pair_stop();
}

static void pool_is_never_reached(void)
{
	start(NETPATH_PATH_AUTO);
	write_pattern(1);
	expect_path(server, NETPATH_PATH_TCP, "splits headers");
	set_switch(SERVER, "split_fail_every", 0);
	write_pattern(2);
	CHECK_EQ(stats_of(server).devmem_bytes, 0);
	pair_stop();
}

#define WITH_SWITCH(side, name, run)             \
	static void run##_case(void)             \
	{                                        \
		with_switch(side, name, 1, run); \
	}

WITH_SWITCH(SERVER, "lose_writes", pool_falls_back)
WITH_SWITCH(SERVER, "lose_writes", pool_fails)
WITH_SWITCH(SERVER, "lose_writes", supplied_pool_falls_back)
WITH_SWITCH(CLIENT, "lose_reads", sender_falls_back)
WITH_SWITCH(CLIENT, "lose_reads", sender_fails)
WITH_SWITCH(SERVER, "split_fail_every", pool_is_never_reached)

static const struct test_case cases[] = {
	{ "auto falls back from a pool that the NIC cannot write", pool_falls_back_case },
	{ "devmem fails on it, and nothing lands or is lent", pool_fails_case },
	{ "a supplied pool is proven too", supplied_pool_falls_back_case },
	{ "auto falls back from memory that the NIC cannot read", sender_falls_back_case },
	{ "devmem fails on that", sender_fails_case },
	{ "auto falls back from one bad binding that held zeros at first", binding_falls_back },
	{ "devmem fails on one bad binding", binding_fails },
	{ "memory that changes under its probe is no failure", changing_source },
	{ "what is proven gets no more probes", proven_once },
	{ "regions are bound with the first lane that sends, or when they are made", bound_ahead },
	{ "a pool that no probe reaches is not used", pool_is_never_reached_case },
};

RIG_MAIN_IN(cases, .once = true)
