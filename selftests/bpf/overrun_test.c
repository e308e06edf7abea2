// SPDX-License-Identifier: MIT
/* A peer that ignores its credit, and one that keeps to it, on one small pool. */
#include <stdio.h>

#include "core/peer.h"
#include "engine/pair.h"
#include "peek.h"
#include "report.h"
#include "base/socket.h"

#define POOL_BYTES (4 * MiB)
#define FLOOD_MS   3000

static struct end rogue;
static struct netpath_peer *rogue_at_server;

static u64 alloc_failures(void)
{
	struct np_rx_nic *port =
		list_first(&server->ctx->transport.pools.nics, struct np_rx_nic, node);
	u64 count;

	rig_enter(SERVER);
	CHECK_EQ(np_queue_alloc_failures(port->ifindex, port->pools->queue, &count), 0);
	return count;
}

static int lane_socket(struct netpath_peer *peer, enum np_direction direction)
{
	int fd;

	rig_freeze(peer->ctx);
	fd = dup(peer->slots[direction][0].lane->fd);
	rig_thaw(peer->ctx);
	return fd;
}

/* The rogue behaves until its lane is open. */
static void connect_rogue(void)
{
	struct rig second = rig;
	struct area source;

	second.client.ctx = NULL;
	second.client.opts.name = "rogue";
	rig_connect(&second);
	rogue = second.client;
	rogue_at_server = second.server.peer;

	source = area_new(&rogue, MiB, 5);
	write_area(&rogue, &source, &there, NULL);
	CHECK_OK(next_status(&rogue, COMPLETION));
	area_free(&source);
}

static void start(const char *bpf, const char *host)
{
	int fd;

	setenv("NETPATH_BPF", bpf, 1);
	rig_init(&rig);
	rig.host = host;
	server->opts.pool_size = POOL_BYTES;
	server->opts.rx_page_size = 4096;
	server->opts.queues = 1;
	server->opts.lanes = client->opts.lanes = 1;
	pair_start(8 * MiB);
	connect_rogue();

	/* As autotuning makes it on a fast link: larger than the pool. */
	fd = lane_socket(rogue_at_server, NP_RX);
	CHECK_EQ(np_socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, 4 * POOL_BYTES), 0);
	close(fd);
}

/* Bytes that nobody announced, so the receiver leaves them in its socket. */
static void flood(bool (*enough)(void))
{
	u64 deadline = np_now() + FLOOD_MS * NSEC_PER_MSEC;
	int fd = lane_socket(rogue.peer, NP_TX);
	static const char junk[256 * KiB];

	while (np_now() < deadline && !(enough && enough())) {
		if (send(fd, junk, sizeof(junk), MSG_DONTWAIT | MSG_NOSIGNAL) >= 0)
			continue;
		if (errno != EAGAIN)
			break;
		sleep_ms(5);
	}
	close(fd);
}

static void flood_until(bool (*enough)(void))
{
	for (int i = 0; i < WAIT_MS / FLOOD_MS && !enough(); i++)
		flood(enough);
	CHECK(enough());
}

static void cut_off_on(const char *host)
{
	struct netpath_event *event;
	u64 failures;

	start("guard", host);
	failures = alloc_failures();
	write_area(client, &here, &there, NULL);
	flood(NULL);

	event = next_event(server, PEER_LOST);
	CHECK(event->peer == rogue_at_server);
	CHECK_EQ(event->status, -EPROTO);
	CHECK(strstr(event->reason, "credit") && strstr(event->reason, "kernel dropped"));
	netpath_event_free(event);
	CHECK(next_status(&rogue, PEER_LOST) < 0);

	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&there, 0, there.length, 1, 0));
	pair_check_alive();
	CHECK_EQ(alloc_failures(), failures);
	CHECK_EQ(stats_of(server).bounced_bytes, 0);
	netpath_ctx_destroy(rogue.ctx);
	pair_stop();
}

static void cut_off_on_ipv4(void)
{
	cut_off_on("192.0.2.2");
}

static void cut_off_on_ipv6(void)
{
	cut_off_on("[2001:db8::2]");
}

static bool rogue_overran(void)
{
	struct np_guard_lane lane;

	CHECK(peek_guarded_lane(rogue_at_server->slots[NP_RX][0].lane->fd, &lane));
	return lane.dropped_packets;
}

static void stat_shows_the_excess(void)
{
	peek_start();
	start("guard", "192.0.2.2");
	/* The figures go with the lane, so keep the receiver from ending it. */
	rig_freeze(server->ctx);
	flood_until(rogue_overran);
	report_take();
	rig_thaw(server->ctx);

	CHECK_REPORT(
		"flows(\"receive\") | map(select(.peer == \"rogue\").kernel) | length == 1 and "
		"all(.past_grant_packets > 0 and .past_grant_bytes >= .past_grant_packets and "
		".received_bytes <= .granted_bytes)");
	CHECK_EQ(next_status(server, PEER_LOST), -EPROTO);
	netpath_ctx_destroy(rogue.ctx);
	pair_stop();
}

static u64 failures_before;

static bool pool_is_dry(void)
{
	return alloc_failures() > failures_before;
}

/* Otherwise the cases above would prove nothing. */
static void without_the_guard_the_pool_runs_dry(void)
{
	start("off", "192.0.2.2");
	failures_before = alloc_failures();
	flood_until(pool_is_dry);
	report_take();
	CHECK_REPORT("[flows(\"receive\")[].kernel.pool_drops, .queues[].pool_drops] | "
		     "length >= 2 and all(. > %llu and . <= %llu)",
		     failures_before, alloc_failures());
	netpath_ctx_destroy(rogue.ctx);
	pair_stop();
}

static const struct test_case cases[] = {
	{ "a peer past its credit is cut off, on IPv4", cut_off_on_ipv4, true },
	{ "a peer past its credit is cut off, on IPv6", cut_off_on_ipv6, true },
	{ "stat shows what was dropped past the grant", stat_shows_the_excess, true },
	{ "without the guard the pool runs dry, and stat shows it",
	  without_the_guard_the_pool_runs_dry, true },
};

RIG_MAIN_FOR(NETPATH_PATH_DEVMEM, cases)
