// SPDX-License-Identifier: MIT
/* The engine, in namespace a, against a program on librdmacm and libibverbs in b. */
#include "kselftest_harness.h"

#include "endpoints.h"
#include "verbs/peer.h"

#define SIZE MIB
/* Many packets and a short last one, between places that are aligned to nothing. */
#define LENGTH	  (100 * KIB + 7)
#define ENGINE_AT (PAGE + 3)
#define VERBS_AT  (5 * PAGE - 11)
#define IMMEDIATE 0x01020304

#define ENGINE_SAYS "the engine here"
#define VERBS_SAYS  "libibverbs here"

static struct host host, *const engine = &host;
static struct verbs_peer peer, *const verbs = &peer;

FIXTURE(verbs)
{
	uint32_t rkey; /* of the engine's window */
};

FIXTURE_VARIANT(verbs)
{
	bool engine_listens;
};

FIXTURE_VARIANT_ADD(verbs, engine_connects){ false };
FIXTURE_VARIANT_ADD(verbs, engine_listens){ true };

/* The engine needs no help from this thread, which can therefore wait for the other end. */
static int connect_them(bool engine_listens)
{
	struct dmaplane_rdma_open listen = { .local = rdma_address(ADDRESS_A, 0) };
	struct dmaplane_rdma_open args = {
		.private_length = sizeof(ENGINE_SAYS),
		.private_data = ENGINE_SAYS,
	};
	int ret;

	if (engine_listens) {
		ret = endpoint_open(engine, &listen);
		args.role = DMAPLANE_RDMA_ACCEPT;
		args.listener = listen.endpoint;
		ret = ret ?: endpoint_open(engine, &args);
		return ret ?: verbs_connect(verbs, ADDRESS_A, listen.local.port, VERBS_SAYS);
	}
	ret = verbs_listen(verbs, ADDRESS_B);
	if (ret < 0)
		return ret;
	args.role = DMAPLANE_RDMA_CONNECT;
	args.remote = rdma_address(ADDRESS_B, ret);
	return endpoint_open(engine, &args) ?: verbs_accept(verbs, VERBS_SAYS);
}

FIXTURE_SETUP(verbs)
{
	int64_t rkey;

	ASSERT_EQ(host_open(engine, "a", SIZE, 16), 0);
	ASSERT_EQ(enter_namespace("b"), 0);
	ASSERT_EQ(verbs_open(verbs, SIZE), 0);
	ASSERT_EQ(connect_them(variant->engine_listens), 0);
	ASSERT_EQ(endpoint_wait(engine, DMAPLANE_RDMA_ESTABLISHED), 0);

	rkey = window_open(engine, 0, SIZE, DMAPLANE_RDMA_REMOTE_READ | DMAPLANE_RDMA_REMOTE_WRITE);
	ASSERT_GE(rkey, 0);
	self->rkey = rkey;
	pattern_fill(engine->mem, SIZE, 1);
	pattern_fill(verbs->memory, SIZE, 2);
}

FIXTURE_TEARDOWN(verbs)
{
	verbs_close(verbs);
	host_close(engine);
}

/* @to has its own pattern, except for the LENGTH bytes that came from the other one. */
static bool moved(const uint8_t *to, size_t to_at, int to_seed, size_t from_at, int from_seed)
{
	static uint64_t expected[SIZE / sizeof(uint64_t)], source[SIZE / sizeof(uint64_t)];

	pattern_fill(expected, SIZE, to_seed);
	pattern_fill(source, SIZE, from_seed);
	memcpy((uint8_t *)expected + to_at, (uint8_t *)source + from_at, LENGTH);
	return !memcmp(to, expected, SIZE);
}

static bool verbs_has_it(void)
{
	return moved(verbs->memory, VERBS_AT, 2, ENGINE_AT, 1);
}

static bool engine_has_it(void)
{
	return moved(engine->mem, ENGINE_AT, 1, VERBS_AT, 2);
}

static int verbs_does(enum ibv_wr_opcode opcode, uint32_t rkey)
{
	struct ibv_send_wr wr = {
		.opcode = opcode,
		.imm_data = htobe32(IMMEDIATE),
		.wr.rdma = { ENGINE_AT, rkey },
	};

	return verbs_run(verbs, wr, VERBS_AT, LENGTH);
}

static int engine_does(const struct dmaplane_sqe *sqe)
{
	return channel_run(&engine->ring, sqe).result;
}

#define FROM_ENGINE   SRC(engine->buf, ENGINE_AT), .length = LENGTH
#define INTO_ENGINE   DST(engine->buf, ENGINE_AT), .length = LENGTH
#define REMOTE(field) .field = (uintptr_t)verbs->memory + VERBS_AT, .rkey = verbs->mr->rkey

TEST_F(verbs, private_data_crosses)
{
	struct dmaplane_rdma_query query = endpoint_query(engine);

	EXPECT_STREQ((char *)query.private_data, VERBS_SAYS);
	EXPECT_STREQ(verbs->private_data, ENGINE_SAYS);
}

TEST_F(verbs, engine_sends)
{
	struct ibv_wc wc;

	ASSERT_EQ(verbs_post_recv(verbs, VERBS_AT, 2 * LENGTH), 0);
	ASSERT_EQ(engine_does(RDMA(engine, SEND, FROM_ENGINE)), 0);
	ASSERT_EQ(verbs_await_recv(verbs, &wc), IBV_WC_SUCCESS);
	EXPECT_EQ(wc.opcode, IBV_WC_RECV);
	EXPECT_EQ(wc.byte_len, LENGTH);
	EXPECT_FALSE(wc.wc_flags & IBV_WC_WITH_IMM);
	EXPECT_TRUE(verbs_has_it());
}

TEST_F(verbs, engine_receives)
{
	struct dmaplane_cqe cqe;

	channel_submit(&engine->ring,
		       RDMA(engine, RECV, DST(engine->buf, ENGINE_AT), .length = 2 * LENGTH));
	ASSERT_EQ(verbs_does(IBV_WR_SEND, 0), IBV_WC_SUCCESS);
	cqe = channel_next(&engine->ring);
	ASSERT_EQ(cqe.result, 0);
	EXPECT_EQ(cqe.length, LENGTH);
	EXPECT_EQ(cqe.flags, 0);
	EXPECT_TRUE(engine_has_it());
}

TEST_F(verbs, engine_writes)
{
	ASSERT_EQ(engine_does(RDMA(engine, WRITE, FROM_ENGINE, REMOTE(dst_offset))), 0);
	EXPECT_TRUE(verbs_has_it());
}

TEST_F(verbs, engine_is_written)
{
	ASSERT_EQ(verbs_does(IBV_WR_RDMA_WRITE, self->rkey), IBV_WC_SUCCESS);
	EXPECT_TRUE(engine_has_it());
}

TEST_F(verbs, engine_writes_with_an_immediate)
{
	struct ibv_wc wc;

	ASSERT_EQ(verbs_post_recv(verbs, 0, 0), 0);
	ASSERT_EQ(engine_does(RDMA(engine, WRITE_IMM, FROM_ENGINE, REMOTE(dst_offset),
				   .value = IMMEDIATE)),
		  0);
	ASSERT_EQ(verbs_await_recv(verbs, &wc), IBV_WC_SUCCESS);
	EXPECT_EQ(wc.opcode, IBV_WC_RECV_RDMA_WITH_IMM);
	EXPECT_EQ(be32toh(wc.imm_data), IMMEDIATE);
	EXPECT_TRUE(verbs_has_it());
}

TEST_F(verbs, engine_is_written_with_an_immediate)
{
	struct dmaplane_cqe cqe;

	channel_submit(&engine->ring, RDMA(engine, RECV));
	ASSERT_EQ(verbs_does(IBV_WR_RDMA_WRITE_WITH_IMM, self->rkey), IBV_WC_SUCCESS);
	cqe = channel_next(&engine->ring);
	ASSERT_EQ(cqe.result, 0);
	EXPECT_EQ(cqe.flags, DMAPLANE_CQE_IMM | DMAPLANE_CQE_WRITTEN);
	EXPECT_EQ(cqe.value, IMMEDIATE);
	EXPECT_EQ(cqe.length, LENGTH);
	EXPECT_TRUE(engine_has_it());
}

TEST_F(verbs, engine_reads)
{
	ASSERT_EQ(engine_does(RDMA(engine, READ, INTO_ENGINE, REMOTE(src_offset))), 0);
	EXPECT_TRUE(engine_has_it());
}

TEST_F(verbs, engine_is_read)
{
	ASSERT_EQ(verbs_does(IBV_WR_RDMA_READ, self->rkey), IBV_WC_SUCCESS);
	EXPECT_TRUE(verbs_has_it());
}

TEST_F(verbs, engine_hangs_up)
{
	ASSERT_EQ(endpoint_close(engine, engine->endpoint), 0);
	EXPECT_EQ(verbs_await_disconnect(verbs), 0);
}

TEST_F(verbs, engine_is_hung_up_on)
{
	ASSERT_EQ(verbs_disconnect(verbs), 0);
	EXPECT_EQ(endpoint_wait(engine, DMAPLANE_RDMA_CLOSED), -ECONNRESET);
}

int main(int argc, char **argv)
{
	soft_roce_start();
	return test_harness_run(argc, argv);
}
