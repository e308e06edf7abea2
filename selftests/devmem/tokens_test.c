// SPDX-License-Identifier: MIT
/* The kernel's limits on fragments and tokens, met on a raw devmem socket. */
#include <poll.h>
#include <unistd.h>

#include "engine/rig.h"
#include "nic/pool.h"
#include "nic/devmem.h"
#include "base/socket.h"

#define STREAM_BYTES (48 * KiB)

static struct np_device device;
static struct np_pools pools;
static struct np_pool *pool;
static struct np_nic_flow lane;
static int sender, receiver;
static u64 position;

static void await(int fd, short event)
{
	CHECK_EQ(poll(&(struct pollfd){ .fd = fd, .events = event }, 1, WAIT_MS), 1);
}

/* Leaves STREAM_BYTES of pattern 1 on their way to a steered socket. */
static void start(void)
{
	struct netpath_ctx_opts opts = { .path = NETPATH_PATH_DEVMEM,
					 .queues = 1,
					 .pool_size = 4 * MiB };
	static char stream[STREAM_BYTES];
	union np_address address;
	struct np_rx_nic *port;
	struct np_link link;
	int listener;

	rig_enter(SERVER);
	CHECK_OK(np_link_by_name(&link, "sim0", &rig_error));
	CHECK_OK(np_device_open(&device, "udmabuf", &rig_error));
	CHECK_OK(np_pools_init(&pools, &device, NULL, &opts, &rig_error));
	CHECK_OK(np_pools_get(&pools, &link, &port, &rig_error));
	pool = port->pools;
	np_address_init(&address, AF_INET, (u8[]){ 192, 0, 2, 2 }, 0);
	CHECK_OK(listener = np_socket_listen(&address, &rig_error));
	np_address_local(listener, &address);

	rig_enter(CLIENT);
	sender = np_socket_connect(&address, 0);
	rig_enter(SERVER);
	await(listener, POLLIN);
	receiver = np_socket_accept(listener);
	CHECK_OK(np_pool_add_flow(pool, &lane, receiver, &rig_error));
	if (lane.bpf.grant)
		lane.bpf.grant->granted = STREAM_BYTES;
	CHECK_OK(np_pool_steer(pool, &lane, &rig_error));

	pattern_fill(stream, 1, 0, sizeof(stream));
	for (size_t sent = 0; sent < sizeof(stream);) {
		ssize_t count;

		await(sender, POLLOUT);
		count = send(sender, stream + sent, sizeof(stream) - sent, 0);
		CHECK(count > 0);
		sent += count;
	}
}

static void stop(void)
{
	close(sender);
	close(receiver);
	np_pool_unsteer(&pools, pool, &lane);
	np_pool_remove_flow(pool, &lane);
	np_pools_free(&pools);
	np_device_close(&device);
}

/* Receives up to @length bytes and checks them. Returns how many tokens came, or -errno. */
static int receive(size_t length, size_t control_space, u32 *tokens)
{
	static char host[STREAM_BYTES], expected[STREAM_BYTES];
	_Alignas(struct cmsghdr) char control[4 * NP_FRAGMENT_SPACE];
	struct iovec iov = { host, length };
	struct msghdr msg = { .msg_iov = &iov,
			      .msg_iovlen = 1,
			      .msg_control = control,
			      .msg_controllen = control_space };
	struct np_fragment fragment;
	struct np_fragments walk;
	ssize_t received;
	int count = 0;

	await(receiver, POLLIN);
	received = recvmsg(receiver, &msg, NP_MSG_SOCK_DEVMEM);
	if (received < 0)
		return -errno;
	np_fragments_start(&walk, &msg, received);
	while (np_fragments_next(&walk, &fragment)) {
		CHECK(fragment.in_dmabuf);
		pattern_fill(expected, 1, position, fragment.length);
		CHECK(!memcmp(np_region_addr(pool->region) + fragment.offset, expected,
			      fragment.length));
		position += fragment.length;
		tokens[count++] = fragment.token;
	}
	return count;
}

static void short_control_buffer(void)
{
	struct np_token_range ranges[256];
	size_t nr_ranges = 0;
	long nr_tokens = 0;
	u32 tokens[4] = {};

	start();
	for (int round = 0; position < STREAM_BYTES; round++) {
		int room = 1 + round % 3, count;

		CHECK_EQ(receive(STREAM_BYTES, NP_FRAGMENT_SPACE - 1, tokens), -NP_ETOOSMALL);
		count = receive(STREAM_BYTES, (room + 1) * NP_FRAGMENT_SPACE - 8, tokens);
		CHECK(count >= 1 && count <= room);
		for (int i = 0; i < count; i++)
			nr_ranges = np_tokens_add(ranges, nr_ranges, tokens[i]);
		nr_tokens += count;
	}
	CHECK_EQ(position, STREAM_BYTES);
	CHECK_EQ(np_tokens_return(receiver, ranges, nr_ranges), nr_tokens);
	/* The kernel made no token that we did not see. */
	CHECK_EQ(np_tokens_return(receiver, &(struct np_token_range){ 0, 1000 }, 1), 0);
	stop();
}

static void many_tokens(void)
{
	struct np_token_range odd[129], even[129], run = { 259, 1025 };
	u32 tokens[4] = {};

	/* One byte at a time gives one token each, numbered from 1. */
	start();
	for (u32 expected = 1; expected < run.start + run.count; expected++) {
		CHECK_EQ(receive(1, NP_FRAGMENT_SPACE, tokens), 1);
		CHECK_EQ(tokens[0], expected);
	}
	for (u32 i = 0; i < 129; i++) {
		odd[i] = (struct np_token_range){ 2 * i + 1, 1 };
		even[i] = (struct np_token_range){ 2 * i + 2, 1 };
	}
	CHECK_EQ(np_tokens_return(receiver, odd, 129), 129);

	/* These reuse the freed numbers, so freeing a number twice would take them too. */
	for (u32 i = 0; i < 129; i++) {
		CHECK_EQ(receive(1, NP_FRAGMENT_SPACE, tokens), 1);
		CHECK_EQ(tokens[0], odd[i].start);
	}
	CHECK_EQ(np_tokens_return(receiver, &run, 1), 1025);
	CHECK_EQ(np_tokens_return(receiver, even, 129), 129);
	CHECK_EQ(np_tokens_return(receiver, odd, 129), 129);
	CHECK_EQ(np_tokens_return(receiver, &(struct np_token_range){ 0, 3000 }, 1), 0);
	stop();
}

static const struct test_case cases[] = {
	{ "a short control buffer loses no byte and no token", short_control_buffer, true },
	{ "129 ranges and 1,025 tokens are all freed, none twice", many_tokens, true },
};

RIG_MAIN_FOR(NETPATH_PATH_DEVMEM, cases)
