// SPDX-License-Identifier: MIT
/* Memory that is taken back while zero-copy sends from it wait for a stalled receiver. */
#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/peer.h"
#include "engine/pair.h"
#include "base/socket.h"

#include <linux/sockios.h>

#define LENGTH MiB
#define QUEUED (LENGTH / 2)
#define OLD    1
#define NEW    3

static struct np_lane *sending, *receiving;

/* The client sends from @here, which holds OLD. One write opens the lane and proves the binding. */
static void start(void)
{
	struct area opener;

	rig_init(&rig);
	client->opts.flags |= NETPATH_CTX_SEND_ONLY;
	pair_start(LENGTH);
	opener = here;
	opener.length = 8 * KiB;
	write_area(client, &opener, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	sending = client->peer->slots[NP_TX][0].lane;
	receiving = server->peer->slots[NP_RX][0].lane;
	CHECK(!np_socket_set(sending->fd, SOL_SOCKET, SO_SNDBUFFORCE, 4 * LENGTH));
	CHECK(!np_socket_set(receiving->fd, SOL_SOCKET, SO_RCVBUF, 64 * KiB));
}

/* A lane starts no read while it believes that one is under way. Credit still flows. */
static void set_stalled(bool stalled)
{
	rig_freeze(server->ctx);
	receiving = server->peer->slots[NP_RX][0].lane;
	if (receiving) {
		receiving->io_busy = stalled;
		np_lane_kick(receiving);
	}
	rig_thaw(server->ctx);
}

static void wait_until_queued(void)
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;
	int unsent = 0;

	while (!ioctl(sending->fd, SIOCOUTQNSD, &unsent) && unsent < QUEUED)
		CHECK(np_retry_until(deadline));
	CHECK(unsent >= QUEUED);
}

static void expect_nothing_new(void)
{
	static u64 found[LENGTH / 8], secret[LENGTH / 8];

	CHECK_OK(netpath_region_get(there.region, 0, found, LENGTH, &rig_error));
	pattern_fill(secret, NEW, 0, LENGTH);
	for (size_t i = 0; i < ARRAY_SIZE(found); i++)
		CHECK(found[i] != secret[i]);
}

static void revoke_stalled(void)
{
	start();
	set_stalled(true);
	read_area(server, &there, &here, NULL);
	wait_until_queued();
	netpath_key_revoke(here.key);
	here.key = NULL;
	area_fill(&here, NEW);
	set_stalled(false);
	CHECK(next_status(server, COMPLETION));
	expect_nothing_new();
	CHECK_EQ(next_status(client, PEER_LOST), -ETIMEDOUT);
	CHECK(strstr(rig_error.message, "a key was revoked"));
	pair_stop();
}

static void revoke_another(void)
{
	struct area other;

	start();
	other = area_new(client, 4 * KiB, 0);
	set_stalled(true);
	read_area(server, &there, &here, NULL);
	wait_until_queued();
	area_free(&other);
	set_stalled(false);
	CHECK_OK(next_status(server, COMPLETION));
	CHECK(area_holds(&there, 0, LENGTH, OLD, 0));
	pair_stop();
}

static void expire_stalled(u64 lifetime_ms)
{
	struct netpath_key_opts opts = { .size = sizeof(opts), .lifetime_ms = lifetime_ms };
	struct area brief;

	start();
	brief = here;
	set_stalled(true);
	CHECK_OK(netpath_key_create(here.region, NETPATH_KEY_READ, &opts, &brief.key, &rig_error));
	brief.remote = remote_key_of(brief.key);
	read_area(server, &there, &brief, NULL);
	while (!np_key_status(brief.key))
		sleep_ms(1);
	area_fill(&here, NEW);
	set_stalled(false);
	if (!next_status(server, COMPLETION))
		CHECK(area_holds(&there, 0, LENGTH, OLD, 0));
	expect_nothing_new();
	netpath_remote_key_free(brief.remote);
	netpath_key_revoke(brief.key);
	pair_stop();
}

static void expire_in_place(void)
{
	expire_stalled(3000);
}

static void expire_soon(void)
{
	expire_stalled(900);
}

static void close_stalled(void)
{
	start();
	set_stalled(true);
	write_area(client, &here, &there, NULL);
	wait_until_queued();
	netpath_peer_close(client->peer);
	CHECK_EQ(next_status(client, COMPLETION), -ESHUTDOWN);
	area_fill(&here, NEW);
	set_stalled(false);
	next_status(server, PEER_LOST);
	expect_nothing_new();
	pair_stop();
}

/* Its first write opens the lane. The second is queued when it stops itself. */
static void send_and_stop(void)
{
	struct area opener;

	rig_open_client(&rig);
	CHECK_OK(netpath_connect(client->ctx, rig.address, &client->peer, &rig_error));
	next_status(client, NETPATH_EVENT_PEER_CONNECTED);
	opener = here = area_new(client, LENGTH, OLD);
	opener.length = 8 * KiB;
	write_area(client, &opener, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	sending = client->peer->slots[NP_TX][0].lane;
	CHECK(!np_socket_set(sending->fd, SOL_SOCKET, SO_SNDBUFFORCE, 4 * LENGTH));
	raise(SIGSTOP);
	write_area(client, &here, &there, NULL);
	wait_until_queued();
	raise(SIGSTOP);
}

static void await_stop(pid_t pid)
{
	int status;

	CHECK(waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
}

/* A dma-buf can outlive the process, and be reused by another that shares it. */
static void kill_stalled(void)
{
	struct netpath_event *event;
	struct pollfd lane = {};
	pid_t sender;

	rig_init(&rig);
	client->opts.flags |= NETPATH_CTX_SEND_ONLY;
	rig_open_server(&rig);
	there = area_new(server, LENGTH, 0);
	sender = fork();
	if (!sender)
		send_and_stop();
	event = next_event(server, NETPATH_EVENT_PEER_ACCEPTED);
	server->peer = event->peer;
	netpath_event_free(event);
	await_stop(sender);
	set_stalled(true);
	lane.fd = receiving->fd;
	CHECK(!np_socket_set(lane.fd, SOL_SOCKET, SO_RCVBUF, 64 * KiB));
	kill(sender, SIGCONT);
	await_stop(sender);

	/* With its lock held, the server cannot be the one that resets the lane. */
	rig_freeze(server->ctx);
	kill(sender, SIGKILL);
	waitpid(sender, NULL, 0);
	poll(&lane, 1, WAIT_MS);
	rig_thaw(server->ctx);
	CHECK(lane.revents & POLLHUP);
	next_status(server, PEER_LOST);
	area_free(&there);
	rig_close(&rig);
}

static const struct test_case cases[] = {
	{ "nothing new leaves once its key is revoked", revoke_stalled },
	{ "revoking another key leaves a stalled read alone", revoke_another },
	{ "nothing new leaves once its key has expired", expire_in_place },
	{ "nor under a key that was about to", expire_soon },
	{ "nor once a write to a closed peer has completed", close_stalled },
	{ "the lane of a killed sender does not linger", kill_stalled },
};

RIG_MAIN_IN(cases, .once = true)
