// SPDX-License-Identifier: MIT
/* The guarantees hold while connections are reset, or stop hearing anything. */
#include <linux/filter.h>
#include <unistd.h>

#include "base/socket.h"
#include "core/listener.h"
#include "core/peer.h"
#include "lend.h"
#include "pair.h"

/* To TSan a connect() makes its descriptor anew, which would race with the worker's I/O on @fd. */
static void reset(int fd)
{
	int copy = dup(fd);

	CHECK(copy >= 0);
	np_socket_abort(copy);
	close(copy);
}

static void deafen(int fd)
{
	struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
	struct sock_fprog program = { 1, &drop };

	CHECK(!setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)));
}

static void freeze(int fd)
{
	CHECK_OK(np_socket_set(fd, SOL_SOCKET, SO_RCVLOWAT, 16 * KiB));
}

static void undeafen(int fd)
{
	CHECK_OK(np_socket_set(fd, SOL_SOCKET, SO_DETACH_FILTER, 0));
}

static void harm_listener(void (*harm)(int fd))
{
	const struct np_listener *listener = server->ctx->listener;

	for (u32 i = 0; i < listener->nr_sockets; i++)
		harm(listener->fds[i]);
}

static void harm_control(struct end *end, void (*harm)(int fd))
{
	np_peer_lock(end->peer);
	if (end->peer->control.open)
		harm(end->peer->control.watch.fd);
	np_peer_unlock(end->peer);
}

static void harm_lane(struct end *end, enum np_direction direction, void (*harm)(int fd))
{
	np_peer_lock(end->peer);
	if (end->peer->slots[direction][0].ready)
		harm(end->peer->slots[direction][0].lane->fd);
	np_peer_unlock(end->peer);
}

static void expect_all(u64 bytes)
{
	struct netpath_event *event = next_event(client, COMPLETION);

	CHECK_EQ(event->status, 0);
	CHECK_EQ(event->bytes, bytes);
	if (variant->path == NETPATH_PATH_DEVMEM)
		CHECK_EQ(event->devmem_bytes, bytes);
	netpath_event_free(event);
}

/* A bit of @round each picks the direction, the end that is reset, and what else happens. */
static void transfer_with_reset(u32 round)
{
	bool reads = round & 1, at_sender = round & 2, strictly = round & 4;
	struct end *sender = reads ? server : client, *receiver = reads ? client : server;
	const struct netpath_transfer_opts *opts =
		strictly ? OPTS(.flags = NETPATH_TRANSFER_CHECKSUM, NOTE("all")) : NULL;
	u64 received = stats_of(receiver).rx_bytes;

	area_fill(reads ? &there : &here, 10 + round);
	(reads ? read_area : write_area)(client, &here, &there, opts);
	while (stats_of(receiver).rx_bytes == received)
		sched_yield();
	harm_lane(at_sender ? sender : receiver, at_sender ? NP_TX : NP_RX, reset);
	if (strictly)
		harm_control(at_sender ? sender : receiver, reset);
	expect_all(here.length);
	if (strictly)
		CHECK_OK(next_status(server, NOTIFICATION));
	CHECK(area_holds(reads ? &here : &there, 0, here.length, 10 + round, 0));
}

static void resets(void)
{
	pair_start(6 * MiB);
	for (u32 round = 0; round < 8; round++)
		transfer_with_reset(round);
	pair_check_alive();
	CHECK(stats_of(client).failovers && stats_of(server).failovers);
	CHECK(stats_of(client).resumptions && stats_of(server).resumptions);
	expect_no_event(server, 0);
	pair_stop();
}

/* Its consumer holds the write up, so the lane is sure to be lost in the middle. */
static void lent_once(void)
{
	struct area lent;
	u64 bytes;

	pair_start(48 * MiB + 3);
	lent = area_lent(server, here.length);
	write_area(client, &here, &lent, OPTS(NOTE("all")));
	bytes = consume(next_event(server, FRAGMENTS), 1);
	harm_lane(server, NP_RX, reset);
	while (bytes < here.length)
		bytes += consume(next_event(server, FRAGMENTS), 1);
	CHECK_EQ(bytes, here.length);
	CHECK_OK(next_status(server, NOTIFICATION));
	expect_all(here.length);
	CHECK_EQ(stats_of(client).failovers, 1);
	area_free(&lent);
	pair_stop();
}

#define NR_MESSAGES   60
#define MESSAGE_BYTES (100 * KiB)

static void messages_once_and_in_order(void)
{
	static u8 bytes[MESSAGE_BYTES];

	pair_start(KiB);
	for (u32 tag = 1; tag <= NR_MESSAGES; tag++) {
		pattern_fill(bytes, tag, 0, sizeof(bytes));
		CHECK_OK(netpath_send(client->peer, bytes, sizeof(bytes), OPTS(.tag = tag),
				      &rig_error));
	}
	for (u32 tag = 1; tag <= NR_MESSAGES; tag++) {
		struct netpath_event *event = next_event(server, NETPATH_EVENT_MESSAGE);

		pattern_fill(bytes, tag, 0, sizeof(bytes));
		CHECK(event->tag == tag && !memcmp(event->message, bytes, sizeof(bytes)));
		netpath_event_free(event);
		if (tag % 10 == 1)
			harm_control(tag % 20 == 1 ? client : server, reset);
	}
	for (u32 i = 0; i < NR_MESSAGES; i++)
		CHECK_OK(next_status(client, COMPLETION));
	CHECK(stats_of(client).resumptions);
	expect_no_event(server, 0);
	pair_stop();
}

static void silent_control(void)
{
	pair_start(MiB);
	pair_check_alive();
	harm_control(server, deafen);
	pair_check_alive();
	CHECK_EQ(stats_of(client).resumptions, 1);
	CHECK_EQ(stats_of(client).failovers, 0);
	pair_stop();
}

static bool is_at_rest(const struct np_control *control)
{
	return !np_control_needs_ticks(control);
}

static bool is_broken(const struct np_control *control)
{
	return control->broken;
}

static void wait_until(struct end *end, bool (*holds)(const struct np_control *))
{
	u64 deadline = np_now() + WAIT_MS * NSEC_PER_MSEC;

	for (bool held = false; !held; sleep_ms(10)) {
		CHECK(np_now() < deadline);
		np_peer_lock(end->peer);
		held = holds(&end->peer->control);
		np_peer_unlock(end->peer);
	}
}

/* As behind a proxy that hangs: TCP answers, but the server's library gets no edge. */
static void frozen_control(void)
{
	rig_init(&rig);
	client->opts.timeout_ms = 6000;
	pair_start(KiB);
	pair_check_alive();
	wait_until(client, is_at_rest);
	wait_until(server, is_at_rest);
	harm_control(server, freeze);
	CHECK_OK(netpath_send(client->peer, "", 0, NULL, &rig_error));
	CHECK_OK(next_status(server, NETPATH_EVENT_MESSAGE));
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_EQ(stats_of(client).resumptions, 1);
	pair_stop();
}

static void hasten(int fd)
{
	np_socket_keep_alive(fd, 0);
}

/* The client's TCP gives up in an outage. The reset that the server gets later is no death. */
static void late_reset(void)
{
	pair_start(KiB);
	pair_check_alive();
	wait_until(client, is_at_rest);
	wait_until(server, is_at_rest);
	harm_listener(deafen);
	harm_control(server, deafen);
	harm_control(client, hasten);
	wait_until(client, is_broken);
	harm_control(server, undeafen);
	CHECK_OK(netpath_send(server->peer, "", 0, NULL, &rig_error));
	expect_no_event(server, 1300);
	harm_listener(undeafen);
	CHECK_OK(next_status(client, NETPATH_EVENT_MESSAGE));
	CHECK_OK(next_status(server, COMPLETION));
	CHECK_EQ(stats_of(server).resumptions, 1);
	pair_stop();
}

/* As if each host had vanished for the other, while neither has a transfer open. */
static void idle_peer_is_lost_in_time(void)
{
	u64 began;

	rig_init(&rig);
	client->opts.timeout_ms = server->opts.timeout_ms = 3000;
	pair_start(MiB);
	pair_check_alive();
	harm_listener(deafen);
	harm_control(server, deafen);
	harm_control(client, deafen);
	began = np_now();
	CHECK_EQ(next_status(server, PEER_LOST), -ETIMEDOUT);
	CHECK_EQ(next_status(client, PEER_LOST), -ETIMEDOUT);
	CHECK(np_now() - began < 6 * NSEC_PER_SEC);
	pair_stop();
}

static const struct test_case cases[] = {
	{ "transfers outlive resets of their lanes and of the control connection", resets },
	{ "no fragment is lent twice", lent_once, .costly = true },
	{ "messages arrive once and in order", messages_once_and_in_order },
	{ "a silent control connection is replaced", silent_control, .costly = true },
	{ "so is one that hangs in a proxy", frozen_control, .costly = true },
	{ "a reset after an outage does not end the peer", late_reset, .costly = true },
	{ "an idle peer whose host is gone is lost by the deadline", idle_peer_is_lost_in_time,
	  .costly = true },
};

RIG_MAIN(cases)
