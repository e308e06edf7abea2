// SPDX-License-Identifier: MIT
/* Moves on channels, and the commands that need no connection. */
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include "world.h"

#define MAX_RANGE (128 * KIB)

struct channel channels[4];

/* Not np_ring_open(), which would hide whether the ioctl or the mapping failed. */
static bool channel_make(struct channel *channel)
{
	struct dmaplane_channel_create args = {
		.sq_entries = 1 << (one_in(8) ? roll(4) : 4 + roll(5)),
		.cq_entries = 1 << (one_in(8) ? roll(4) : 4 + roll(5)),
		.poll_us = one_in(3) ? roll(200) : 0,
	};
	size_t index = channel - channels;
	struct device *device = &PICK(devices);
	char *map;
	int fd;

	maybe_mutate(&args, sizeof(args));
	fd = tally_ioctl(CALL_CHANNEL_CREATE, device->fd, &args);
	if (fd < 0)
		return false;
	map = map_shared(fd, args.map_size, 0);
	CHECK(map);
	*channel = (struct channel){ .open = true, .rewritten = !index, .device = device };
	channel->ledger.ring = (struct np_ring){
		.fd = fd,
		.layout = args,
		.positions = (struct dmaplane_rings *)map,
		.sqes = (struct dmaplane_sqe *)(map + args.sq_offset),
		.cqes = (struct dmaplane_cqe *)(map + args.cq_offset),
	};
	if (channel->rewritten)
		rewriter_set(&channel->ledger.ring);
	return true;
}

struct channel *pick_channel(void)
{
	struct channel *channel = &PICK(channels);

	return channel->open || channel_make(channel) ? channel : NULL;
}

void channel_orphan(struct channel *channel)
{
	channel->orphaned = *channel->device;
	channel->device = &channel->orphaned;
}

static void note(struct channel *channel, const struct completion *done)
{
	tally_command(done->command.opcode, done->cqe.result);
	endpoints_note(channel, done);
}

static void reap_rewritten(struct np_ring *ring)
{
	struct pollfd events = { .fd = ring->fd, .events = POLLIN | POLLOUT };
	struct dmaplane_cqe cqes[64];
	u32 count = np_ring_reap(ring, cqes, ARRAY_SIZE(cqes));

	CHECK(poll(&events, 1, 0) >= 0);
	for (u32 i = 0; i < count; i++)
		tally_stray(cqes[i].result);
}

void channel_reap(struct channel *channel, int ms)
{
	struct completion done;

	if (channel->rewritten) {
		reap_rewritten(&channel->ledger.ring);
		return;
	}
	for (; channel->ledger.outstanding && ledger_reap(&channel->ledger, &done, ms); ms = 0)
		note(channel, &done);
}

/* Starts over from where the kernel says it is, or the ring would soon be good for nothing. */
static void submit_rewritten(struct np_ring *ring, struct dmaplane_sqe *entries, u32 count)
{
	struct dmaplane_rings *positions = ring->positions;

	if (one_in(8)) {
		ring->prepared = __atomic_load_n(&positions->sq_head, __ATOMIC_RELAXED);
		__atomic_store_n(&positions->cq_head,
				 __atomic_load_n(&positions->cq_tail, __ATOMIC_RELAXED),
				 __ATOMIC_RELAXED);
	}
	for (u32 i = 0; i < count; i++) {
		entries[i].flags |= i < count - 1 ? DMAPLANE_SQE_MORE : 0;
		np_ring_add(ring, &entries[i]);
	}
	np_ring_submit(ring);
}

void channel_offer(struct channel *channel, struct dmaplane_sqe *entries, u32 count)
{
	if (channel->rewritten)
		submit_rewritten(&channel->ledger.ring, entries, count);
	else if (!ledger_submit(&channel->ledger, entries, count))
		channel_reap(channel, 1);
}

/* With its endpoints gone, nothing is left for a command to wait for. */
static void drain(struct channel *channel)
{
	struct completion done;

	endpoints_close(channel);
	while (channel->ledger.outstanding) {
		done = ledger_await(&channel->ledger);
		note(channel, &done);
	}
	CHECK_OK(ledger_run(&channel->ledger, (struct dmaplane_sqe){ 0 }).result);
}

static void channel_close(struct channel *channel, bool tidily)
{
	if (!channel->open)
		return;
	if (channel->rewritten)
		rewriter_set(NULL);
	else if (tidily)
		drain(channel);
	np_ring_close(&channel->ledger.ring);
	*channel = (struct channel){ 0 };
}

void channels_close(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(channels); i++)
		channel_close(&channels[i], true);
}

void move_close_channel(void)
{
	channel_close(&PICK(channels), !one_in(3));
}

static struct dmaplane_sqe local_entry(const struct device *device, u8 opcode)
{
	struct dmaplane_sqe sqe = { .opcode = opcode };

	if (opcode != DMAPLANE_OP_NOP)
		sqe.length = roll_size(MAX_RANGE);
	if (opcode == DMAPLANE_OP_COPY || opcode == DMAPLANE_OP_CHECKSUM)
		pick_range(device, &sqe.src_handle, &sqe.src_offset, &sqe.length);
	if (opcode == DMAPLANE_OP_COPY || opcode == DMAPLANE_OP_FILL)
		pick_range(device, &sqe.dst_handle, &sqe.dst_offset, &sqe.length);
	if (opcode == DMAPLANE_OP_FILL)
		sqe.value = roll(256);
	return sqe;
}

void move_local_command(void)
{
	u32 count = one_in(3) ? 1 + roll_size(MAX_ENTRIES - 1) : 1;
	u8 opcode = roll(DMAPLANE_OP_CHECKSUM + 1);
	struct dmaplane_sqe entries[MAX_ENTRIES];
	struct channel *channel = pick_channel();

	if (!channel)
		return;
	for (u32 i = 0; i < count; i++)
		entries[i] = local_entry(channel->device, opcode);
	if (opcode == DMAPLANE_OP_CHECKSUM)
		entries[0].value = roll(UINT32_MAX);
	maybe_mutate(entries, count * sizeof(*entries));
	channel_offer(channel, entries, count);
}

void move_reap(void)
{
	struct channel *channel = pick_channel();

	if (channel)
		channel_reap(channel, one_in(4));
}

void move_wake(void)
{
	struct channel *channel = pick_channel();

	if (channel)
		tally_ioctl(CALL_CHANNEL_WAKE, channel->ledger.ring.fd, one_in(4) ? channel : NULL);
}

void move_map_channel(void)
{
	struct channel *channel = pick_channel();

	if (channel)
		map_something(CALL_MAP_CHANNEL, channel->ledger.ring.fd,
			      channel->ledger.ring.layout.map_size, 0);
}
