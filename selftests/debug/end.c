// SPDX-License-Identifier: MIT
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "end.h"

void end_open(struct end *end, enum side side)
{
	const struct dmaplane_channel_create layout = { .sq_entries = 64, .cq_entries = 64 };

	*end = (struct end){ .side = side, .device = CHECK_OK(device_open()) };
	CHECK_OK(buffer_create(end->device, DMAPLANE_MEM_HOST, END_BYTES, 0, &end->buffer));
	end->memory = buffer_map(&end->buffer);
	CHECK(end->memory);
	CHECK_OK(ledger_open(&end->channel, end->device, &layout));
	enter(side);
}

void end_close(struct end *end)
{
	np_ring_close(&end->channel.ring);
	munmap(end->memory, END_BYTES);
	close(end->device);
}

static int open_endpoint(struct end *end, struct dmaplane_rdma_open *args, u32 *endpoint)
{
	int err = call(end->channel.ring.fd, DMAPLANE_IOC_RDMA_OPEN, args);

	*endpoint = err ? 0 : args->endpoint;
	return err;
}

int end_listen(struct end *end, u16 *port)
{
	struct dmaplane_rdma_open args = {
		.role = DMAPLANE_RDMA_LISTEN,
		.local = address_of(end->side, AF_INET, 0),
	};
	int err = open_endpoint(end, &args, &end->listener);

	*port = args.local.port;
	return err;
}

static struct dmaplane_rdma_open connection_args(enum dmaplane_rdma_role role)
{
	return (struct dmaplane_rdma_open){
		.role = role,
		.flags = DMAPLANE_RDMA_PACED,
		.high_watermark = END_DEPTH,
		.recv_depth = END_DEPTH,
	};
}

int end_accept(struct end *end)
{
	struct dmaplane_rdma_open args = connection_args(DMAPLANE_RDMA_ACCEPT);

	args.listener = end->listener;
	return open_endpoint(end, &args, &end->endpoint);
}

int end_connect(struct end *end, u16 port)
{
	struct dmaplane_rdma_open args = connection_args(DMAPLANE_RDMA_CONNECT);

	args.remote = address_of(end->side == SIDE_A ? SIDE_B : SIDE_A, AF_INET, port);
	return open_endpoint(end, &args, &end->endpoint);
}

int end_wait(struct end *end, enum dmaplane_rdma_state state)
{
	struct dmaplane_sqe sqe = end_command(end, DMAPLANE_OP_RDMA_WAIT, 0, 0);

	sqe.value = state;
	return ledger_run(&end->channel, sqe).result;
}

struct dmaplane_rdma_query end_query(const struct end *end)
{
	struct dmaplane_rdma_query query = { .endpoint = end->endpoint };

	CHECK_OK(call(end->channel.ring.fd, DMAPLANE_IOC_RDMA_QUERY, &query));
	return query;
}

int close_endpoint(int channel, u32 endpoint)
{
	struct dmaplane_rdma_close args = { .endpoint = endpoint };

	return call(channel, DMAPLANE_IOC_RDMA_CLOSE, &args);
}

void end_hang_up(struct end *end)
{
	if (end->endpoint)
		CHECK_OK(close_endpoint(end->channel.ring.fd, end->endpoint));
	if (end->listener)
		CHECK_OK(close_endpoint(end->channel.ring.fd, end->listener));
	end->endpoint = end->listener = 0;
}

struct dmaplane_sqe end_command(const struct end *end, enum dmaplane_op op, u64 length, u32 rkey)
{
	struct dmaplane_sqe sqe = {
		.opcode = op,
		.endpoint = end->endpoint,
		.length = length,
		.rkey = rkey,
	};

	switch (op) {
	case DMAPLANE_OP_RDMA_SEND:
	case DMAPLANE_OP_RDMA_WRITE:
	case DMAPLANE_OP_RDMA_WRITE_IMM:
		sqe.src_handle = end->buffer.handle;
		break;
	case DMAPLANE_OP_RDMA_REGISTER:
		sqe.value = DMAPLANE_RDMA_REMOTE_READ | DMAPLANE_RDMA_REMOTE_WRITE;
		__attribute__((fallthrough));
	case DMAPLANE_OP_RDMA_RECV:
	case DMAPLANE_OP_RDMA_READ:
		sqe.dst_handle = end->buffer.handle;
		break;
	default:
		break;
	}
	return sqe;
}

u32 end_open_window(struct end *end)
{
	struct dmaplane_sqe sqe = end_command(end, DMAPLANE_OP_RDMA_REGISTER, END_BYTES, 0);
	struct dmaplane_cqe cqe = ledger_run(&end->channel, sqe);

	CHECK_OK(cqe.result);
	return cqe.value;
}

void ends_connect(struct end *connector, struct end *listener)
{
	u16 port;

	enter(listener->side);
	CHECK_OK(end_listen(listener, &port));
	CHECK_OK(end_accept(listener));
	enter(connector->side);
	CHECK_OK(end_connect(connector, port));
	CHECK_OK(end_wait(connector, DMAPLANE_RDMA_ESTABLISHED));
	CHECK_OK(end_wait(listener, DMAPLANE_RDMA_ESTABLISHED));
}

void ends_check(struct end *from, struct end *to)
{
	struct dmaplane_sqe send = end_command(from, DMAPLANE_OP_RDMA_SEND, PAGE, 0);
	struct dmaplane_sqe recv = end_command(to, DMAPLANE_OP_RDMA_RECV, PAGE, 0);
	u64 seed = from->channel.serial;

	pattern_fill(from->memory, PAGE, seed);
	CHECK(ledger_submit(&to->channel, &recv, 1));
	CHECK_OK(ledger_run(&from->channel, send).result);
	CHECK_OK(ledger_await(&to->channel).cqe.result);
	CHECK(pattern_matches(to->memory, PAGE, seed));
}
