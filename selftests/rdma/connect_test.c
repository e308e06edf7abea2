// SPDX-License-Identifier: MIT
/* Listening, connecting and closing. */
#include <sched.h>
#include <sys/socket.h>

#include "kselftest_harness.h"

#include "endpoints.h"

#define PEERS		32
#define REFUSALS	2000
#define ENDPOINTS_PARAM "/sys/module/dmaplane/parameters/user_endpoints"

static struct host hosts[2], *const a = &hosts[0], *const b = &hosts[1];

FIXTURE(rdma){};

FIXTURE_SETUP(rdma)
{
	ASSERT_EQ(host_open(a, "a", MIB, 128), 0);
	ASSERT_EQ(host_open(b, "b", MIB, 128), 0);
}

FIXTURE_TEARDOWN(rdma)
{
	host_close(a);
	host_close(b);
}

static int connect_a(struct dmaplane_rdma_addr remote, const char *private_data)
{
	struct dmaplane_rdma_open args = { DMAPLANE_RDMA_CONNECT, .remote = remote,
					   .private_length = strlen(private_data) };

	memcpy(args.private_data, private_data, args.private_length);
	return endpoint_open(a, &args);
}

static int accept_b(uint32_t listener)
{
	struct dmaplane_rdma_open args = { DMAPLANE_RDMA_ACCEPT, .listener = listener,
					   .private_length = 5, .private_data = "reply" };

	return endpoint_open(b, &args);
}

TEST_F(rdma, many_peers_with_commands_submitted_before_they_connect)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address("0.0.0.0", 0) };
	bool seen[PEERS] = {};

	ASSERT_EQ(endpoint_open(b, &listen), 0);
	for (int i = 0; i < PEERS; i++) {
		a->mem[i] = i;
		ASSERT_EQ(connect_a(rdma_address(ADDRESS_B, listen.local.port), ""), 0);
		channel_submit(&a->ring, RDMA(a, SEND, SRC(a->buf, i), .length = 1));
	}
	for (int i = 0; i < PEERS; i++) {
		ASSERT_EQ(accept_b(listen.endpoint), 0);
		channel_submit(&b->ring, RDMA(b, RECV, DST(b->buf, i), .length = 1));
	}
	for (int i = 0; i < PEERS; i++) {
		ASSERT_EQ(channel_next(&a->ring).result, 0);
		ASSERT_EQ(channel_next(&b->ring).length, 1);
	}
	for (int i = 0; i < PEERS; i++) {
		ASSERT_TRUE(b->mem[i] < PEERS && !seen[b->mem[i]]);
		seen[b->mem[i]] = true;
	}
}

TEST_F(rdma, private_data_admits_a_peer_and_reaches_both)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address("2001:db8::2", 0),
					     .private_length = 5,
					     .private_data = "token" };
	struct dmaplane_rdma_query client, server;

	ASSERT_EQ(endpoint_open(b, &listen), 0);
	ASSERT_EQ(accept_b(listen.endpoint), 0);
	ASSERT_EQ(connect_a(listen.local, "taken"), 0);
	EXPECT_EQ(endpoint_wait(a, DMAPLANE_RDMA_ESTABLISHED), -ECONNREFUSED);
	ASSERT_EQ(connect_a(listen.local, "token and more"), 0);
	ASSERT_EQ(endpoint_wait(a, DMAPLANE_RDMA_ESTABLISHED), 0);
	ASSERT_EQ(endpoint_wait(b, DMAPLANE_RDMA_ESTABLISHED), 0);

	client = endpoint_query(a);
	server = endpoint_query(b);
	EXPECT_STREQ((char *)client.private_data, "reply");
	EXPECT_STREQ((char *)server.private_data, "token and more");
	EXPECT_STREQ(client.device, "rxe_a");
	EXPECT_STREQ(server.device, "rxe_b");
	EXPECT_EQ(client.remote.port, listen.local.port);
	EXPECT_EQ(memcmp(server.remote.addr, rdma_address("2001:db8::1", 0).addr, 16), 0);
}

TEST_F(rdma, an_address_counts_only_in_its_own_namespace)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address(ADDRESS_B, 7471) };

	ASSERT_EQ(unshare(CLONE_NEWNET), 0);
	EXPECT_EQ(call(a->ring.fd, DMAPLANE_IOC_RDMA_OPEN, &listen), -EADDRNOTAVAIL);
	ASSERT_EQ(endpoint_open(b, &listen), 0);
	EXPECT_EQ(endpoint_open(b, &listen), -EADDRINUSE);

	ASSERT_EQ(connect_a(rdma_address(ADDRESS_B, 7472), ""), 0);
	EXPECT_EQ(endpoint_wait(a, DMAPLANE_RDMA_ESTABLISHED), -ECONNREFUSED);
	EXPECT_EQ(connect_a(rdma_address("203.0.113.1", 7471), ""), -ENETUNREACH);
}

/* A rejection flushes the receives just before it is reported. About one in 1,000 is seen then. */
TEST_F(rdma, a_refusal_is_never_taken_for_a_hang_up)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address(ADDRESS_B, 0),
					     .private_length = 5,
					     .private_data = "token" };
	int mistaken = 0;

	ASSERT_EQ(endpoint_open(b, &listen), 0);
	for (int round = 0; round < REFUSALS; round++) {
		ASSERT_EQ(connect_a(listen.local, "taken"), 0);
		mistaken += channel_run(&a->ring, RDMA(a, RECV)).result != -ECONNREFUSED;
		ASSERT_EQ(endpoint_close(a, a->endpoint), 0);
	}
	EXPECT_EQ(mistaken, 0);
}

TEST_F(rdma, closing_completes_what_is_left_at_both_ends)
{
	struct dmaplane_cqe cqe;

	ASSERT_EQ(hosts_connect(a, b, ADDRESS_B, (struct dmaplane_rdma_open){}), 0);
	channel_submit(&b->ring, RDMA(b, WAIT, .value = DMAPLANE_RDMA_CLOSED));
	channel_submit(&a->ring, RDMA(a, RECV, DST(a->buf, 0), .length = 8));
	channel_submit(&a->ring, RDMA(a, SEND, SRC(a->buf, 0), .length = 8));
	ASSERT_EQ(channel_run(&a->ring, SQE(NOP)).result, 0);

	ASSERT_EQ(endpoint_close(a, a->endpoint), 0);
	for (int i = 0; i < 2; i++) {
		ASSERT_EQ(np_ring_reap(&a->ring, &cqe, 1), 1);
		EXPECT_EQ(cqe.result, -ECANCELED);
	}
	EXPECT_EQ(endpoint_close(a, a->endpoint), -ENOENT);
	EXPECT_EQ(channel_next(&b->ring).result, -ECONNRESET);
	EXPECT_EQ(channel_run(&b->ring, RDMA(b, SEND)).result, -ECONNRESET);
}

TEST_F(rdma, closing_a_listener_ends_those_who_wait_for_it)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address(ADDRESS_B, 0) };

	ASSERT_EQ(endpoint_open(b, &listen), 0);
	EXPECT_EQ(channel_run(&b->ring, RDMA(b, RECV)).result, -ENOTCONN);
	ASSERT_EQ(accept_b(listen.endpoint), 0);
	ASSERT_EQ(endpoint_close(b, listen.endpoint), 0);
	EXPECT_EQ(endpoint_wait(b, DMAPLANE_RDMA_ESTABLISHED), -ECANCELED);
	EXPECT_EQ(accept_b(listen.endpoint), -ENOENT);
}

TEST_F(rdma, without_gaps_nothing_follows_a_refused_command)
{
	struct dmaplane_rdma_open args = { .flags = DMAPLANE_RDMA_NO_GAPS };

	ASSERT_EQ(hosts_connect(a, b, ADDRESS_B, args), 0);
	channel_submit(&b->ring, RDMA(b, RECV));
	channel_submit(&a->ring, RDMA(a, SEND, SRC(a->buf, MIB), .length = 1));
	channel_submit(&a->ring, RDMA(a, SEND));
	EXPECT_EQ(channel_next(&a->ring).result, -ERANGE);
	EXPECT_EQ(channel_next(&a->ring).result, -ERANGE);
	EXPECT_EQ(channel_next(&b->ring).result, -ECONNRESET);
}

TEST_F(rdma, endpoints_and_room_for_their_commands_count_against_the_user)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address(ADDRESS_B, 0) };
	int64_t before;
	char limit[32];
	int ret;

	np_ring_close(&b->ring);
	ASSERT_EQ(channel_open(&b->ring, b->fd, 1, DMAPLANE_RING_MAX_ENTRIES), 0);
	before = user_bytes(b->fd);
	ASSERT_EQ(endpoint_open(b, &listen), 0);
	EXPECT_GT(user_bytes(b->fd) - before, DMAPLANE_RING_MAX_ENTRIES * 400);

	ASSERT_GE(read_file(ENDPOINTS_PARAM, limit, sizeof(limit)), 0);
	ASSERT_EQ(write_file(ENDPOINTS_PARAM, "1"), 0);
	ret = accept_b(listen.endpoint);
	ASSERT_EQ(write_file(ENDPOINTS_PARAM, limit), 0);
	EXPECT_EQ(ret, -EDQUOT);

	ASSERT_EQ(endpoint_close(b, listen.endpoint), 0);
	EXPECT_EQ(user_bytes(b->fd), before);
}

TEST_F(rdma, bad_arguments_are_refused_and_cost_nothing)
{
	const struct dmaplane_rdma_addr here = rdma_address(ADDRESS_B, 1);
	struct dmaplane_rdma_open cases[] = {
		{ 3, .local = here },
		{ DMAPLANE_RDMA_LISTEN },
		{ DMAPLANE_RDMA_LISTEN, .local = here, .remote = here },
		{ DMAPLANE_RDMA_LISTEN, .local = here, .recv_depth = 1 },
		{ DMAPLANE_RDMA_LISTEN, .local = here, .reserved[0] = 1 },
		{ DMAPLANE_RDMA_LISTEN, .local = here, .traffic_class = 104 },
		{ DMAPLANE_RDMA_ACCEPT, .listener = 1, .traffic_class = 104 },
		{ DMAPLANE_RDMA_CONNECT },
		{ DMAPLANE_RDMA_CONNECT, .remote = here, .traffic_class = 256 },
		{ DMAPLANE_RDMA_CONNECT, .remote = here, .flags = 4 },
		{ DMAPLANE_RDMA_CONNECT, .remote = here, .local = rdma_address("::", 0) },
		{ DMAPLANE_RDMA_CONNECT, .remote = here, .high_watermark = 4, .low_watermark = 4 },
		{ DMAPLANE_RDMA_CONNECT, .remote = here,
		  .recv_depth = DMAPLANE_RDMA_MAX_DEPTH + 1 },
		{ DMAPLANE_RDMA_CONNECT, .remote = here,
		  .private_length = DMAPLANE_RDMA_PRIVATE_BYTES + 1 },
	};
	int64_t before = user_bytes(b->fd);

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		EXPECT_EQ(endpoint_open(b, &cases[i]), -EINVAL);
	EXPECT_EQ(endpoint_open(b, &(struct dmaplane_rdma_open){ .local.family = AF_UNIX }),
		  -EAFNOSUPPORT);
	EXPECT_EQ(user_bytes(b->fd), before);
}

int main(int argc, char **argv)
{
	soft_roce_start();
	return test_harness_run(argc, argv);
}
