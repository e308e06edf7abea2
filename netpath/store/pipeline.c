// SPDX-License-Identifier: MIT
/*
 * Pieces on their way between spans and the disk, each through a slot of staging
 * memory. While some are being moved, others are being read or written.
 */
#include "disk/queue.h"
#include "store/volume.h"

struct slot {
	struct np_disk_io io; /* its node is also for the list of idle slots */
	struct np_move move;
	struct np_entry *entry;
	u64 piece;
};

struct pipeline {
	struct np_staging staging;
	struct np_disk_queue queue;
	struct list_head idle;
	struct slot slots[];
};

struct flow {
	struct np_volume *volume;
	struct pipeline *pipeline;
	struct np_block_batch *batch;
	struct np_mover *mover;
	struct np_entry **entries;
	size_t next_block;
	u64 next_piece;
	u32 nr_moving;
	u64 disk_bytes;
	u64 dram_bytes;
	int disk_error;
};

static int new_pipeline(struct np_volume *volume, struct pipeline **made, struct netpath_error *err)
{
	u32 depth = volume->opts.depth;
	struct pipeline *pipeline = calloc(1, sizeof(*pipeline) + depth * sizeof(struct slot));
	int ret;

	if (!pipeline)
		return np_fail_nomem(err);
	ret = np_staging_alloc(&pipeline->staging, volume->store.ctx, depth * NP_PIECE, err);
	if (ret) {
		free(pipeline);
		return ret;
	}
	np_disk_queue_init(&pipeline->queue, volume->data, depth,
			   (struct iovec){ pipeline->staging.bytes, depth * NP_PIECE },
			   volume->opts.flags & NETPATH_STORE_SQPOLL);
	list_init(&pipeline->idle);
	for (u32 i = 0; i < depth; i++) {
		struct slot *slot = &pipeline->slots[i];

		slot->move = (struct np_move){ .staging = &pipeline->staging, .at = i * NP_PIECE };
		slot->io.buffer = pipeline->staging.bytes + slot->move.at;
		list_add_tail(&slot->io.node, &pipeline->idle);
	}
	*made = pipeline;
	return 0;
}

int np_pipelines_prepare(struct np_volume *volume, struct netpath_error *err)
{
	struct pipeline *pipeline = np_rack_take(&volume->pipelines);
	int ret = new_pipeline(volume, &pipeline, err);

	if (!ret) {
		volume->stats.io_uring = pipeline->queue.has_ring;
		volume->stats.registered_buffers = pipeline->queue.registered;
		volume->stats.sqpoll = pipeline->queue.polled;
	}
	np_rack_return(&volume->pipelines, pipeline);
	return ret;
}

void np_pipelines_free(struct np_volume *volume)
{
	for (u32 i = 0; i < volume->pipelines.nr_idle; i++) {
		struct pipeline *pipeline = volume->pipelines.idle[i];

		np_disk_queue_free(&pipeline->queue);
		np_staging_free(&pipeline->staging);
		free(pipeline);
	}
}

static struct np_piece *piece_of(const struct slot *slot)
{
	return &slot->entry->pieces[slot->piece];
}

/* With key and number in it, no other piece can pass for this one. */
static u64 checksum_of(const struct slot *slot)
{
	u64 seed = np_checksum(&slot->entry->key, sizeof(slot->entry->key), slot->piece);

	return np_checksum(slot->io.buffer, slot->move.length, seed);
}

static void retire(struct flow *flow, struct slot *slot, const struct netpath_error *failure)
{
	if (failure)
		np_block_fail(flow->batch, slot->move.block, failure);
	/* To the front: the one used last is the one still in the cache. */
	list_add_tail(&slot->io.node, flow->pipeline->idle.next);
}

static void after_move(struct flow *flow, struct slot *slot, const struct netpath_error *failure)
{
	if (failure || slot->move.to_spans) {
		retire(flow, slot, failure);
		return;
	}
	/* The rest of the sector holds some other block's bytes. */
	memset((u8 *)slot->io.buffer + slot->move.length, 0, slot->io.length - slot->move.length);
	piece_of(slot)->checksum = checksum_of(slot);
	np_disk_queue_start(&flow->pipeline->queue, &slot->io);
	np_disk_queue_submit(&flow->pipeline->queue);
}

static void start_move(struct flow *flow, struct slot *slot)
{
	struct netpath_error why;
	int ret = flow->mover->start(flow->mover, flow->batch, &slot->move, &why);

	if (ret > 0)
		flow->nr_moving++;
	else
		after_move(flow, slot, ret ? &why : NULL);
}

static void after_disk(struct flow *flow, struct slot *slot)
{
	enum np_store_op op = flow->batch->op;
	struct netpath_error why;

	if (slot->io.result) {
		flow->disk_error = np_file_fail(flow->volume->data, slot->io.result,
						slot->io.write ? "write" : "read", &why);
		retire(flow, slot, &why);
		return;
	}
	flow->disk_bytes += slot->move.length;
	if (op != NP_STORE_PUT && checksum_of(slot) != piece_of(slot)->checksum) {
		flow->batch->blocks[slot->move.block].status = -EBADMSG;
		retire(flow, slot, NULL);
		return;
	}
	if (op != NP_STORE_VERIFY)
		np_dram_keep(&flow->volume->dram, piece_of(slot), slot->io.buffer,
			     slot->move.length);
	if (op == NP_STORE_GET)
		start_move(flow, slot);
	else
		retire(flow, slot, NULL);
}

static void start_piece(struct flow *flow, struct slot *slot)
{
	enum np_store_op op = flow->batch->op;

	slot->entry = flow->entries[flow->next_block];
	slot->piece = flow->next_piece++;
	slot->move.block = flow->next_block;
	slot->move.skip = slot->piece * NP_PIECE;
	slot->move.length = np_piece_length(slot->entry, slot->piece);
	slot->move.to_spans = op != NP_STORE_PUT;
	slot->io.write = op == NP_STORE_PUT;
	slot->io.length = np_piece_space(slot->entry, slot->piece);
	slot->io.offset = flow->volume->data_start + piece_of(slot)->offset;

	if (op == NP_STORE_PUT) {
		start_move(flow, slot);
	} else if (op == NP_STORE_GET && np_dram_fetch(&flow->volume->dram, piece_of(slot),
						       slot->io.buffer, slot->move.length)) {
		flow->dram_bytes += slot->move.length;
		start_move(flow, slot);
	} else {
		np_disk_queue_start(&flow->pipeline->queue, &slot->io);
	}
}

/* The rest of a block that has failed is skipped. */
static bool has_next_piece(struct flow *flow)
{
	for (; flow->next_block < flow->batch->count; flow->next_block++, flow->next_piece = 0) {
		const struct np_entry *entry = flow->entries[flow->next_block];

		if (entry && !flow->batch->blocks[flow->next_block].status &&
		    flow->next_piece < np_nr_pieces(entry))
			return true;
	}
	return false;
}

/* False once nothing is left. */
static bool step(struct flow *flow)
{
	struct np_disk_queue *queue = &flow->pipeline->queue;
	struct list_head *idle = &flow->pipeline->idle;
	struct np_move *move = NULL;
	struct netpath_error why;

	while (!list_empty(idle) && has_next_piece(flow))
		start_piece(flow, container_of(list_shift(idle), struct slot, io.node));
	np_disk_queue_submit(queue);
	if (flow->nr_moving)
		move = flow->mover->reap(flow->mover, !queue->in_flight, &why);
	if (move) {
		flow->nr_moving--;
		after_move(flow, container_of(move, struct slot, move), why.code ? &why : NULL);
	} else if (queue->in_flight) {
		after_disk(flow, container_of(np_disk_queue_wait(queue), struct slot, io));
	} else {
		return false;
	}
	return true;
}

void np_pipeline_run(struct np_volume *volume, struct np_block_batch *batch, struct np_mover *mover,
		     struct np_entry **entries)
{
	struct flow flow = { volume, NULL, batch, mover, entries };
	struct netpath_error why;

	if (!has_next_piece(&flow))
		return;
	flow.pipeline = np_rack_take(&volume->pipelines);
	if (!flow.pipeline && new_pipeline(volume, &flow.pipeline, &why))
		np_blocks_fail(batch, &why);
	while (flow.pipeline && step(&flow))
		;
	np_rack_return(&volume->pipelines, flow.pipeline);

	np_volume_count_failure(volume, flow.disk_error);
	np_tables_lock(&volume->index.tables);
	if (batch->op == NP_STORE_PUT)
		volume->stats.written_bytes += flow.disk_bytes;
	else
		volume->stats.read_bytes += flow.disk_bytes;
	volume->stats.dram_read_bytes += flow.dram_bytes;
	np_tables_unlock(&volume->index.tables, NULL);
}
