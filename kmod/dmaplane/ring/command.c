// SPDX-License-Identifier: GPL-2.0
/*
 * Checking a channel's entries and running them. Copies, fills and checksums
 * run here, entry by entry, and allocate nothing.
 */
#include <linux/nospec.h>

#include "buffer/engine.h"
#include "ring/command.h"
#include "ring/rdma_link.h"
#include "trace.h"

/* The parts of an entry that an operation may use. */
enum {
	F_MORE		= BIT(0),
	F_ENDPOINT	= BIT(1),
	F_SRC_HANDLE	= BIT(2),
	F_SRC_OFFSET	= BIT(3),
	F_DST_HANDLE	= BIT(4),
	F_DST_OFFSET	= BIT(5),
	F_LENGTH	= BIT(6),
	F_RKEY		= BIT(7),
	F_VALUE		= BIT(8),

	F_SRC		= F_SRC_HANDLE | F_SRC_OFFSET | F_LENGTH,
	F_DST		= F_DST_HANDLE | F_DST_OFFSET | F_LENGTH,
	F_TRANSFER	= F_ENDPOINT | F_MORE,
	F_WRITE		= F_TRANSFER | F_SRC | F_DST_OFFSET | F_RKEY,
};

static const u16 dmaplane_op_fields[DMAPLANE_NR_OPS] = {
	[DMAPLANE_OP_COPY]		= F_MORE | F_SRC | F_DST,
	[DMAPLANE_OP_FILL]		= F_MORE | F_DST | F_VALUE,
	[DMAPLANE_OP_CHECKSUM]		= F_MORE | F_SRC | F_VALUE,
	[DMAPLANE_OP_RDMA_WAIT]		= F_ENDPOINT | F_VALUE,
	[DMAPLANE_OP_RDMA_REGISTER]	= F_ENDPOINT | F_DST | F_VALUE,
	[DMAPLANE_OP_RDMA_DEREGISTER]	= F_ENDPOINT | F_RKEY,
	[DMAPLANE_OP_RDMA_SEND]		= F_TRANSFER | F_SRC,
	[DMAPLANE_OP_RDMA_RECV]		= F_TRANSFER | F_DST,
	[DMAPLANE_OP_RDMA_WRITE]	= F_WRITE,
	[DMAPLANE_OP_RDMA_WRITE_IMM]	= F_WRITE | F_VALUE,
	[DMAPLANE_OP_RDMA_READ]		= F_TRANSFER | F_DST | F_SRC_OFFSET | F_RKEY,
};

static bool dmaplane_sqe_valid(const struct dmaplane_sqe *sqe, u8 opcode)
{
	u16 used = (sqe->flags ? F_MORE : 0) |
		   (sqe->endpoint ? F_ENDPOINT : 0) |
		   (sqe->src_handle ? F_SRC_HANDLE : 0) |
		   (sqe->src_offset ? F_SRC_OFFSET : 0) |
		   (sqe->dst_handle ? F_DST_HANDLE : 0) |
		   (sqe->dst_offset ? F_DST_OFFSET : 0) |
		   (sqe->length ? F_LENGTH : 0) |
		   (sqe->rkey ? F_RKEY : 0) |
		   (sqe->value ? F_VALUE : 0);

	return sqe->opcode == opcode && !(sqe->flags & ~DMAPLANE_SQE_MORE) &&
	       !sqe->reserved1 && !sqe->reserved2 &&
	       !(used & ~dmaplane_op_fields[opcode]);
}

static bool dmaplane_op_is_rdma(u8 opcode)
{
	return dmaplane_op_fields[opcode] & F_ENDPOINT;
}

static int dmaplane_runner_touch(struct dmaplane_runner *runner,
				 const struct dmaplane_sqe *sqe)
{
	struct dmaplane_handles *handles = runner->channel->handles;
	u16 fields = dmaplane_op_fields[runner->command.opcode];
	struct dmaplane_handle_cache *src = &runner->src;
	struct dmaplane_handle_cache *dst = &runner->dst;

	if (fields & F_SRC_HANDLE &&
	    !dmaplane_handle_cache_get(src, handles, sqe->src_handle))
		return -ENOENT;
	if (fields & F_DST_HANDLE &&
	    !dmaplane_handle_cache_get(dst, handles, sqe->dst_handle))
		return -ENOENT;

	if (!runner->running) {
		dmaplane_engine_begin();
		runner->running = true;
	}

	switch (runner->command.opcode) {
	case DMAPLANE_OP_COPY:
		return dmaplane_engine_copy(dst->buf, sqe->dst_offset, src->buf,
					    sqe->src_offset, sqe->length);
	case DMAPLANE_OP_FILL:
		if (sqe->value > U8_MAX)
			return -EINVAL;
		return dmaplane_engine_fill(dst->buf, sqe->dst_offset,
					    sqe->length, sqe->value);
	case DMAPLANE_OP_CHECKSUM:
		if (runner->nr_entries == 1)
			runner->cqe.value = sqe->value;
		return dmaplane_engine_checksum(src->buf, sqe->src_offset,
						sqe->length, &runner->cqe.value);
	default:
		return 0;
	}
}

static int dmaplane_runner_step(struct dmaplane_runner *runner,
				const struct dmaplane_sqe *sqe)
{
	int err;

	if (!dmaplane_sqe_valid(sqe, runner->command.opcode))
		return -EINVAL;

	if (dmaplane_op_is_rdma(runner->command.opcode)) {
		if (runner->nr_entries > ARRAY_SIZE(runner->entries))
			return -E2BIG;
		runner->entries[runner->nr_entries - 1] = *sqe;
		return 0;
	}

	err = dmaplane_runner_touch(runner, sqe);
	if (!err)
		runner->cqe.length += sqe->length;
	return err;
}

static void dmaplane_runner_begin(struct dmaplane_runner *runner, u8 opcode)
{
	/* An unknown opcode differs from this one, and so fails the check. */
	if (opcode >= DMAPLANE_NR_OPS)
		opcode = DMAPLANE_OP_NOP;

	runner->command.opcode = array_index_nospec(opcode, DMAPLANE_NR_OPS);
	runner->command.taken = ktime_get();
	runner->cqe = (struct dmaplane_cqe){};
}

static void dmaplane_runner_end(struct dmaplane_runner *runner, u64 user_data)
{
	struct dmaplane_command *command = &runner->command;
	u32 nr_entries = runner->nr_entries;

	runner->nr_entries = 0;
	command->user_data = user_data;
	/* Before the completion, which promises that we have let go. */
	dmaplane_runner_pause(runner);

	if (!runner->cqe.result && dmaplane_op_is_rdma(command->opcode)) {
		runner->cqe.result = dmaplane_rdma_submit(runner->channel, command,
							  runner->entries,
							  nr_entries);
		if (!runner->cqe.result)
			return;
	}
	dmaplane_channel_complete(runner->channel, command, runner->cqe);
}

/* Takes the kernel's own copy of an entry. Returns the bytes it went through. */
u64 dmaplane_runner_feed(struct dmaplane_runner *runner,
			 const struct dmaplane_sqe *sqe)
{
	u64 before;

	trace_dmaplane_submit(runner->channel->id, sqe);
	if (!runner->nr_entries)
		dmaplane_runner_begin(runner, sqe->opcode);
	runner->nr_entries += runner->nr_entries < U32_MAX;

	before = runner->cqe.length;
	if (!runner->cqe.result)
		runner->cqe.result = dmaplane_runner_step(runner, sqe);
	if (!(sqe->flags & DMAPLANE_SQE_MORE))
		dmaplane_runner_end(runner, sqe->user_data);
	return runner->cqe.length - before;
}

/* The next entry may never come, so nothing is held while waiting for it. */
void dmaplane_runner_pause(struct dmaplane_runner *runner)
{
	if (runner->running)
		dmaplane_engine_end();
	runner->running = false;
	dmaplane_handle_cache_drop(&runner->dst);
	dmaplane_handle_cache_drop(&runner->src);
}
