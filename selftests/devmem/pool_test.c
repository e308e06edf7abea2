// SPDX-License-Identifier: MIT
/* Credits keep a small pool from running dry, and a dry one recovers. */
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "core/listener.h"
#include "core/peer.h"
#include "engine/lend.h"
#include "engine/pair.h"
#include "path/lane.h"
#include "base/socket.h"

#define TINY_MSS 500

static struct np_pool *pool;
static u64 failures_at_start;

static bool on_simnic(void)
{
	return !strcmp(getenv("NETPATH_NIC") ?: "simnic", "simnic");
}

/* A vendor's NIC coalesces as it likes. */
static void set_mode(const char *name, int value)
{
	char command[128];

	if (!on_simnic())
		return;
	snprintf(command, sizeof(command),
		 "ip netns exec b sh -c 'echo %d >/sys/class/net/sim0/simnic/%s'", value, name);
	CHECK_EQ(system(command), 0);
}

static u64 alloc_failures(void)
{
	u64 count;

	rig_enter(SERVER);
	CHECK_EQ(np_queue_alloc_failures(pool->nic->ifindex, pool->queue, &count), 0);
	return count - failures_at_start;
}

static void start(u64 length, bool coalesce, u32 lanes)
{
	set_mode("coalesce", coalesce);
	if (!rig.host)
		rig_init(&rig);
	/* The vendors' rings take more. */
	server->opts.pool_size = on_simnic() ? 4 * MiB : 8 * MiB;
	server->opts.rx_page_size = 4096;
	server->opts.lanes = lanes;
	pair_start(length);
	pool = list_first(&server->ctx->transport.pools.nics, struct np_rx_nic, node)->pools;
	failures_at_start = alloc_failures();
	CHECK(!on_simnic() || pool->limits.posted.pages == 256);
}

static void stop(void)
{
	pair_stop();
	set_mode("coalesce", 1);
}

static void check_pool_was_protected(void)
{
	CHECK_EQ(alloc_failures(), 0);
	CHECK_EQ(stats_of(server).bounced_bytes, 0);
	CHECK(stats_of(client).credit_stalls > 0);
}

/* Holds everything that arrives until the sender has stalled, again and again. */
static void slow_consumer(bool coalesce, u32 lanes, u64 block)
{
	static struct netpath_event *held[4096];
	static struct netpath_desc descs[40000];
	size_t count = min_u64(ARRAY_SIZE(descs), 16 * MiB / block);
	struct area lent;
	u64 bytes = 0;

	start(2 * count * block, coalesce, lanes);
	lent = area_lent(server, here.length);
	for (u64 i = 0; i < count; i++)
		descs[i] = (struct netpath_desc){ here.region, 2 * i * block, lent.remote,
						  2 * i * block, block };
	CHECK_OK(netpath_write(client->peer, descs, count, NULL, &rig_error));
	while (bytes < count * block) {
		size_t nr_held = 0;

		held[nr_held++] = next_event(server, FRAGMENTS);
		while (nr_held < ARRAY_SIZE(held) &&
		       !netpath_event_wait(server->ctx, 30, &held[nr_held]))
			nr_held++;
		CHECK(stats_of(server).tokens_held > 0);
		while (nr_held)
			bytes += consume(held[--nr_held], 1);
	}
	CHECK_OK(next_status(client, COMPLETION));
	check_pool_was_protected();
	area_free(&lent);
	stop();
}

static void slow_consumer_coalesced(void)
{
	slow_consumer(true, 1, MiB);
}

static void slow_consumer_uncoalesced(void)
{
	slow_consumer(false, 1, MiB);
}

static void slow_consumer_many_lanes(void)
{
	slow_consumer(false, 8, MiB);
}

static void slow_consumer_tiny_ranges(void)
{
	slow_consumer(false, 1, 7);
}

static void slow_placement(void)
{
	start(16 * MiB, false, 2);
	slow_device_start(server, &there, 20);
	pair_check_alive();
	check_pool_was_protected();
	stop();
	slow_device_stop();
}

/* A lane starts no read while it believes that one is under way. Credit still flows. */
static void pause_reading(struct np_lane *lane, bool paused)
{
	rig_freeze(server->ctx);
	CHECK(lane->io_busy != paused);
	lane->io_busy = paused;
	np_lane_kick(lane);
	rig_thaw(server->ctx);
}

/* What the next read would find: bytes that have both arrived and been announced. */
static u64 readable_bytes(struct np_lane *lane)
{
	u64 announced;
	int arrived;

	rig_freeze(server->ctx);
	announced = np_stream_backlog(&lane->stream);
	rig_thaw(server->ctx);
	CHECK_EQ(ioctl(lane->fd, FIONREAD, &arrived), 0);
	return min_u64(announced, arrived);
}

/* Let tiny packets pile up, and return the most fragments that one read then took. */
static u64 read_a_pile(struct np_lane *lane)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC, bytes = 0, most = 0;
	struct area lent = area_lent(server, here.length);

	pause_reading(lane, true);
	write_area(client, &here, &lent, NULL);
	while (readable_bytes(lane) <= (u64)NP_BOUNCE_FRAGMENTS * TINY_MSS)
		CHECK(np_retry_until(deadline));
	pause_reading(lane, false);

	while (bytes < here.length) {
		struct netpath_event *event = next_event(server, FRAGMENTS);

		most = max_u64(most,
			       container_of(event, struct np_event, public)->loan->tokens.count);
		bytes += consume(event, 1);
	}
	CHECK_OK(next_status(client, COMPLETION));
	area_free(&lent);
	return most;
}

/* With tiny packets, a read finds more fragments than its control buffer describes. */
static void more_fragments_than_fit(void)
{
	struct np_lane *lane;
	struct area opener;
	u64 most = 0;

	set_mode("coalesce", 0);
	rig_init(&rig);
	server->opts.rx_page_size = 4096;
	server->opts.lanes = 1;
	rig_open_server(&rig);
	CHECK(!np_socket_set(server->ctx->listener->fds[0], IPPROTO_TCP, TCP_MAXSEG, TINY_MSS));
	CHECK(!np_socket_set(server->ctx->listener->fds[0], SOL_SOCKET, SO_RCVBUFFORCE, 64 * MiB));
	pair_start(8 * MiB);
	opener = area_new(client, 64 * KiB, 2);
	write_area(client, &opener, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	area_free(&opener);
	lane = server->peer->slots[NP_RX][0].lane;

	/* How TCP cuts a pile into packets and reads is not ours to say. */
	for (int pile = 0; pile < 8 && most < NP_BOUNCE_FRAGMENTS; pile++)
		most = read_a_pile(lane);
	CHECK_EQ(most, NP_BOUNCE_FRAGMENTS);
	stop();
}

static void set_budget(u32 pages)
{
	rig_freeze(server->ctx);
	pool->budget.pages = pages;
	rig_thaw(server->ctx);
}

static atomic_uint dry_warnings;

static void count_dry_warnings(void *name, enum netpath_log_level level, const char *message)
{
	dry_warnings += level == NETPATH_LOG_WARNING && strstr(message, "ran dry");
}

/* Credit for pages that do not exist, and nobody frees what arrives. Returns the true budget. */
static u32 drain_pool(enum netpath_path path, u32 timeout_ms, struct area *lent)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	u32 pages;

	rig_init(&rig);
	server->opts.path = path;
	server->opts.interfaces = "sim0";
	server->opts.timeout_ms = timeout_ms;
	server->opts.log = count_dry_warnings;
	start(24 * MiB, true, 1);
	pages = pool->budget.pages;
	set_budget(100 * pages);
	*lent = area_lent(server, here.length);
	write_area(client, &here, lent, NULL);
	while (!dry_warnings)
		CHECK(np_retry_until(deadline));
	CHECK(alloc_failures() > 0);
	return pages;
}

static void strict_lane_waits(void)
{
	struct area lent;
	u64 bytes = 0;

	set_budget(drain_pool(NETPATH_PATH_DEVMEM, 0, &lent));
	while (bytes < here.length)
		bytes += consume(next_event(server, FRAGMENTS), 1);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_EQ(stats_of(server).bounced_bytes + stats_of(server).unsteers, 0);
	area_free(&lent);
	stop();
}

static void strict_lane_gives_up(void)
{
	struct netpath_event *event;
	struct area lent;

	drain_pool(NETPATH_PATH_DEVMEM, 5000, &lent);
	CHECK(next_status(client, COMPLETION));
	CHECK(strstr(rig_error.message, "ran dry and did not recover; use a larger pool"));
	CHECK_EQ(stats_of(server).bounced_bytes + stats_of(server).unsteers, 0);
	while (!netpath_event_wait(server->ctx, 500, &event))
		netpath_event_free(event);
	area_free(&lent);
	stop();
}

static void dry_pool(void)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC, bytes = 0, direct;
	struct area lent;
	u32 pages = drain_pool(NETPATH_PATH_AUTO, 0, &lent);

	while (!stats_of(server).bounced_bytes || !stats_of(server).unsteers)
		CHECK(np_retry_until(deadline));
	CHECK_EQ(stats_of(server).unsteers, 1);

	set_budget(pages);
	while (bytes < here.length)
		bytes += consume(next_event(server, FRAGMENTS), 1);
	CHECK_OK(next_status(client, COMPLETION));

	/* It is steered again once the pool has recovered. */
	do {
		CHECK(np_now() < deadline);
		direct = stats_of(server).devmem_bytes;
		pair_check_alive();
	} while (stats_of(server).devmem_bytes - direct != here.length);
	area_free(&lent);
	stop();
}

/* The server's receiving lane from the first client, once that is at the thread of its NIC. */
static struct np_lane *await_attaching_lane(void)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	struct np_lane *lane;

	write_area(client, &here, &there, NULL);
	for (;;) {
		rig_freeze(server->ctx);
		lane = server->peer->slots[NP_RX][0].lane;
		rig_thaw(server->ctx);
		if (lane && __atomic_load_n(&lane->stats->ifindex, __ATOMIC_RELAXED))
			return lane;
		CHECK(np_retry_until(deadline));
	}
}

static void check_write_arrives(void)
{
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&there, 0, there.length, 1, 0));
	CHECK_EQ(stats_of(server).bounced_bytes, 0);
	stop();
}

static void stuck_nic_delays_no_other_peer(void)
{
	struct rig other;
	struct area copy;

	start(256 * KiB, true, 1);
	pthread_mutex_lock(&pool->nic->lock);
	await_attaching_lane();

	other = rig;
	other.client.ctx = NULL;
	rig_connect(&other);
	copy = area_new(&other.client, there.length, 2);
	read_area(&other.client, &copy, &there, NULL);
	CHECK_OK(next_status(&other.client, COMPLETION));
	CHECK(area_holds(&copy, 0, copy.length, 0, 0));
	area_free(&copy);
	netpath_ctx_destroy(other.client.ctx);
	next_status(server, PEER_LOST);

	pthread_mutex_unlock(&pool->nic->lock);
	check_write_arrives();
}

static void make_room(void *waiting)
{
	const struct np_lane *lane = waiting;

	CHECK(lane->waiting_since && !lane->path && !lane->why.code);
	pool->budget.usage = (struct np_usage){};
}

/* The room is made by the very thread that attaches the lane. */
static void waiting_lane_holds_no_thread(void)
{
	struct np_lane *lane;

	start(256 * KiB, true, 1);
	pool->budget.usage = (struct np_usage){ .excess = pool->budget.pages };
	lane = await_attaching_lane();
	np_loop_run(lane->service, make_room, lane);
	check_write_arrives();
}

/* The first peers' standing credit is in the way until they have been idle for long enough. */
static void pool_fills_with_peers(void)
{
	u32 floor, nr_peers;

	start(48 * KiB, true, 1);
	write_area(client, &here, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	floor = pool->budget.floors;
	nr_peers = pool->budget.pages / 4 * 3 / floor;
	for (u32 i = 1; i < nr_peers; i++) {
		CHECK_OK(netpath_connect(client->ctx, rig.address, &client->peer, &rig_error));
		CHECK_OK(next_status(client, NETPATH_EVENT_PEER_CONNECTED));
		write_area(client, &here, &there, NULL);
		CHECK_OK(next_status(client, COMPLETION));
	}
	CHECK_EQ(pool->budget.floors, nr_peers * floor);
	CHECK_EQ(stats_of(server).bounced_bytes, 0);
	stop();
}

static void pool_has_no_mapping(void)
{
	struct netpath_extent extent;
	struct netpath_event *event;
	struct area lent;

	start(1000, true, 1);
	lent = area_lent(server, here.length);
	write_area(client, &here, &lent, NULL);
	event = next_event(server, FRAGMENTS);
	CHECK(!event->fragments->host_address &&
	      !netpath_region_host_address(event->fragments->pool));
	CHECK_EQ(netpath_region_get_extent(event->fragments->pool, 0, &extent), 0);
	CHECK(mmap(NULL, 4096, PROT_READ, MAP_SHARED, extent.fd, 0) == MAP_FAILED &&
	      errno == EPERM);
	CHECK_EQ(netpath_region_destroy(event->fragments->pool, NULL), -EBUSY);
	CHECK_EQ(consume(event, 1), 1000);
	CHECK_OK(next_status(client, COMPLETION));
	area_free(&lent);
	stop();
}

static const struct test_case cases[] = {
	{ "a slow consumer causes no allocation failure", slow_consumer_coalesced, true },
	{ "nor when every packet takes a page", slow_consumer_uncoalesced, true },
	{ "nor on eight lanes", slow_consumer_many_lanes, true },
	{ "nor with ranges of seven bytes", slow_consumer_tiny_ranges, true },
	{ "nor does slow placement", slow_placement, true },
	{ "a full control buffer loses no byte and no token", more_fragments_than_fit, true },
	{ "on auto a lane leaves a dry pool, and returns", dry_pool, true },
	{ "on devmem it waits for a dry pool", strict_lane_waits, true },
	{ "and names a dry pool when it gives up", strict_lane_gives_up, true },
	{ "a NIC whose set-up is stuck delays no other peer", stuck_nic_delays_no_other_peer,
	  true },
	{ "nor does a lane that waits for room", waiting_lane_holds_no_thread, true },
	{ "peers that went idle leave room for as many as a pool takes", pool_fills_with_peers,
	  true },
	{ "a pool in the BAR cannot be mapped", pool_has_no_mapping, true },
};

RIG_MAIN_FOR(NETPATH_PATH_DEVMEM, cases)
