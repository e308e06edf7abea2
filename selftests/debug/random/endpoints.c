// SPDX-License-Identifier: MIT
/* Moves on RDMA endpoints, between namespaces a and b. */
#include <sys/socket.h>
#include <unistd.h>

#include "world.h"

#define MAX_MESSAGE (16 * KIB)
#define MAX_WINDOW  MIB
#define CONNECT_NS  NSEC_PER_SEC

u32 foreign_rkey;

/* Whatever a mutation did, the address is in a test subnet, or there is none. */
static void confine(struct dmaplane_rdma_addr *address)
{
	struct dmaplane_rdma_addr subnet;

	if (!address->family)
		return;
	subnet = address_of(SIDE_A, address->family == AF_INET6 ? AF_INET6 : AF_INET, 0);
	memcpy(address->addr, subnet.addr, address->family == AF_INET6 ? 8 : 3);
}

static struct endpoint *find_endpoint(struct channel *channel, u32 id)
{
	for (size_t i = 0; i < ARRAY_SIZE(channel->connections); i++)
		if (channel->connections[i].open && channel->connections[i].id == id)
			return &channel->connections[i];
	return channel->listener.open && channel->listener.id == id ? &channel->listener : NULL;
}

static void hang_up(struct channel *channel, struct endpoint *endpoint)
{
	if (endpoint->open)
		CHECK_OK(close_endpoint(channel->ledger.ring.fd, endpoint->id));
	endpoint->open = false;
}

void endpoints_close(struct channel *channel)
{
	hang_up(channel, &channel->listener);
	for (size_t i = 0; i < ARRAY_SIZE(channel->connections); i++)
		hang_up(channel, &channel->connections[i]);
}

static bool open_endpoint(struct channel *channel, struct endpoint *endpoint,
			  struct dmaplane_rdma_open *args)
{
	hang_up(channel, endpoint);
	maybe_mutate(args, sizeof(*args));
	confine(&args->local);
	confine(&args->remote);
	if (tally_ioctl(CALL_RDMA_OPEN, channel->ledger.ring.fd, args))
		return false;
	CHECK(args->endpoint);
	*endpoint = (struct endpoint){ .id = args->endpoint, .open = true };
	return true;
}

static struct endpoint *open_connection(struct channel *channel, struct dmaplane_rdma_open args)
{
	struct endpoint *endpoint = &PICK(channel->connections);

	for (size_t i = 0; i < ARRAY_SIZE(channel->connections); i++)
		if (!channel->connections[i].open)
			endpoint = &channel->connections[i];
	args.high_watermark = roll_size(64);
	args.low_watermark = args.high_watermark ? roll(args.high_watermark) : 0;
	args.recv_depth = roll_size(64);
	return open_endpoint(channel, endpoint, &args) ? endpoint : NULL;
}

static u32 state_of(struct channel *channel, const struct endpoint *endpoint)
{
	struct dmaplane_rdma_query query = { .endpoint = endpoint->id };

	CHECK_OK(call(channel->ledger.ring.fd, DMAPLANE_IOC_RDMA_QUERY, &query));
	return query.state;
}

static struct dmaplane_sqe register_entry(struct channel *channel, struct endpoint *endpoint)
{
	struct dmaplane_sqe sqe = {
		.opcode = DMAPLANE_OP_RDMA_REGISTER,
		.endpoint = endpoint->id,
		.length = 1 + roll(MAX_WINDOW),
		.value = one_in(10) ? 1 + roll(2) :
				      DMAPLANE_RDMA_REMOTE_READ | DMAPLANE_RDMA_REMOTE_WRITE,
	};

	pick_range(channel->device, &sqe.dst_handle, &sqe.dst_offset, &sqe.length);
	return sqe;
}

/* Without a window on each side, most transfers would only end the connection. */
static void settle(struct channel *channel, struct endpoint *endpoint)
{
	struct dmaplane_sqe sqe = register_entry(channel, endpoint);
	u64 deadline = np_now() + CONNECT_NS;

	channel_offer(channel, &sqe, 1);
	while (state_of(channel, endpoint) == DMAPLANE_RDMA_CONNECTING && np_now() < deadline)
		usleep(1000);
}

void move_connect(void)
{
	struct channel *server = pick_channel(), *client = pick_channel();
	int family = one_in(4) ? AF_INET6 : AF_INET;
	enum side side = roll(SIDES), other = SIDE_B - side;
	struct dmaplane_rdma_open listen = {
		.role = DMAPLANE_RDMA_LISTEN,
		.local = address_of(side, family, one_in(4) ? 7000 + roll(2) : 0),
		.private_length = one_in(2) ? roll(DMAPLANE_RDMA_PRIVATE_BYTES + 1) : 0,
	};
	struct dmaplane_rdma_open accept = { DMAPLANE_RDMA_ACCEPT, roll(2) * DMAPLANE_RDMA_PACED };
	struct dmaplane_rdma_open connect = { DMAPLANE_RDMA_CONNECT, accept.flags };
	struct endpoint *accepted, *connected;

	memset(listen.private_data, (int)roll(256), listen.private_length);
	connect.private_length = listen.private_length;
	memcpy(connect.private_data, listen.private_data, listen.private_length);
	enter(side);
	if (!server || !client || !open_endpoint(server, &server->listener, &listen))
		return;
	accept.listener = server->listener.id;
	accepted = one_in(10) ? NULL : open_connection(server, accept);

	enter(other);
	connect.remote = address_of(side, family, listen.local.port);
	if (one_in(4))
		connect.local = address_of(other, family, 0);
	connected = open_connection(client, connect);
	if (!accepted || !connected || accepted == connected)
		return;
	accepted->peer = connected;
	connected->peer = accepted;
	if (one_in(6))
		return;
	settle(client, connected);
	if (state_of(client, connected) == DMAPLANE_RDMA_ESTABLISHED)
		settle(server, accepted);
}

void endpoints_note(struct channel *channel, const struct completion *done)
{
	const struct dmaplane_sqe *sqe = &done->command;
	struct endpoint *endpoint = find_endpoint(channel, sqe->endpoint);

	/* Commands for a connection that has ended all fail in the same shallow way. */
	if (endpoint && done->cqe.result && state_of(channel, endpoint) == DMAPLANE_RDMA_CLOSED &&
	    one_in(2))
		hang_up(channel, endpoint);
	if (endpoint && !done->cqe.result && sqe->opcode == DMAPLANE_OP_RDMA_REGISTER) {
		endpoint->windows[1] = endpoint->windows[0];
		endpoint->windows[0] =
			(struct window){ done->cqe.value, sqe->dst_offset, sqe->length };
	}
}

/* Aims at the peer's newest window, with @budget bytes to spend. False if it has none. */
static bool aim(const struct endpoint *endpoint, struct dmaplane_sqe *sqe, u64 *budget)
{
	struct window window = endpoint->peer ? endpoint->peer->windows[0] : (struct window){ 0 };
	u64 address;

	if (one_in(50))
		window = (struct window){ foreign_rkey, 0, PAGE };
	else if (!window.length && !one_in(20))
		return false;
	*budget = min_u64(*budget, window.length);
	address = window.offset + roll(window.length - *budget + 1);
	sqe->rkey = window.rkey;
	if (sqe->opcode == DMAPLANE_OP_RDMA_READ)
		sqe->src_offset = address;
	else
		sqe->dst_offset = address;
	return true;
}

/* Returns the number of entries. Receives are large and messages small, so that most fit. */
static u32 build_transfer(struct channel *channel, const struct endpoint *endpoint,
			  struct dmaplane_sqe *entries, u8 opcode)
{
	bool inbound = opcode == DMAPLANE_OP_RDMA_RECV || opcode == DMAPLANE_OP_RDMA_READ;
	bool message = opcode == DMAPLANE_OP_RDMA_RECV || opcode == DMAPLANE_OP_RDMA_SEND;
	u32 count = one_in(4) ? 1 + roll_size(MAX_ENTRIES - 1) : 1;
	u64 budget = opcode == DMAPLANE_OP_RDMA_RECV ?
			     MAX_MESSAGE :
			     roll_size(message ? MAX_MESSAGE : MAX_WINDOW / 16);

	entries[0] = (struct dmaplane_sqe){ .opcode = opcode, .endpoint = endpoint->id };
	if (opcode == DMAPLANE_OP_RDMA_WRITE_IMM)
		entries[0].value = roll(UINT32_MAX);
	if (!message && !aim(endpoint, entries, &budget))
		return 0;
	for (struct dmaplane_sqe *sqe = entries; sqe < entries + count; sqe++) {
		*sqe = entries[0];
		sqe->length = budget / count;
		if (inbound)
			pick_range(channel->device, &sqe->dst_handle, &sqe->dst_offset,
				   &sqe->length);
		else
			pick_range(channel->device, &sqe->src_handle, &sqe->src_offset,
				   &sqe->length);
	}
	return count;
}

void move_rdma_command(void)
{
	static const u8 opcodes[] = {
		DMAPLANE_OP_RDMA_WAIT,	DMAPLANE_OP_RDMA_REGISTER,  DMAPLANE_OP_RDMA_DEREGISTER,
		DMAPLANE_OP_RDMA_SEND,	DMAPLANE_OP_RDMA_RECV,	    DMAPLANE_OP_RDMA_RECV,
		DMAPLANE_OP_RDMA_WRITE, DMAPLANE_OP_RDMA_WRITE_IMM, DMAPLANE_OP_RDMA_READ,
	};
	struct channel *channel = pick_channel();
	struct dmaplane_sqe entries[MAX_ENTRIES];
	struct endpoint *endpoint;
	u32 count = 1;

	if (!channel)
		return;
	endpoint = one_in(50) ? &channel->listener : &PICK(channel->connections);
	if (!endpoint->open && !one_in(40))
		return;
	entries[0] = (struct dmaplane_sqe){ .opcode = PICK(opcodes), .endpoint = endpoint->id };
	switch (entries[0].opcode) {
	case DMAPLANE_OP_RDMA_WAIT:
		entries[0].value = one_in(8) ? DMAPLANE_RDMA_CLOSED : DMAPLANE_RDMA_ESTABLISHED;
		break;
	case DMAPLANE_OP_RDMA_REGISTER:
		entries[0] = register_entry(channel, endpoint);
		break;
	case DMAPLANE_OP_RDMA_DEREGISTER:
		entries[0].rkey = endpoint->windows[!one_in(10)].rkey;
		break;
	default:
		count = build_transfer(channel, endpoint, entries, entries[0].opcode);
	}
	if (!count)
		return;
	maybe_mutate(entries, count * sizeof(*entries));
	channel_offer(channel, entries, count);
}

void move_query(void)
{
	struct channel *channel = pick_channel();
	struct dmaplane_rdma_query query = { 0 };
	struct endpoint *endpoint;

	if (!channel)
		return;
	query.endpoint = one_in(8) ? channel->listener.id : PICK(channel->connections).id;
	maybe_mutate(&query, sizeof(query));
	if (tally_ioctl(CALL_RDMA_QUERY, channel->ledger.ring.fd, &query))
		return;
	endpoint = find_endpoint(channel, query.endpoint);
	CHECK(endpoint && query.state <= DMAPLANE_RDMA_CLOSED);
	CHECK(query.in_flight <= query.max_in_flight);
	CHECK_EQ(query.error < 0, query.state == DMAPLANE_RDMA_CLOSED);
	if (query.error)
		hang_up(channel, endpoint);
}

void move_hang_up(void)
{
	struct channel *channel = pick_channel();
	struct dmaplane_rdma_close args = { 0 };
	struct endpoint *endpoint;

	if (!channel)
		return;
	args.endpoint = one_in(2) ? channel->listener.id : PICK(channel->connections).id;
	maybe_mutate(&args, sizeof(args));
	if (tally_ioctl(CALL_RDMA_CLOSE, channel->ledger.ring.fd, &args))
		return;
	endpoint = find_endpoint(channel, args.endpoint);
	CHECK(endpoint);
	endpoint->open = false;
}
