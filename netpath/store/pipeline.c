// SPDX-License-Identifier: MIT
/*
 * Pieces on their way between spans and the disk, each through a slot of bounce
 * memory. While some are being moved, others are being read or written.
 */
#include "disk/queue.h"
#include "store/volume.h"

struct slot {
	struct np_disk_io io; /* its node is also for the list of idle slots */
	struct np_move move;
	struct np_entry *entry;
	u64 piece;
	bool found_disk_full;
};

struct pipeline {
	struct np_disk_bounce bounce;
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
	struct list_head unplaced; /* slots of a put that have their bytes, and wait for room */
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
	ret = np_disk_bounce_alloc(&pipeline->bounce, volume->store.ctx, depth * NP_PIECE, err);
	if (ret) {
		free(pipeline);
		return ret;
	}
	np_disk_queue_init(&pipeline->queue, volume->data, depth,
			   (struct iovec){ pipeline->bounce.bytes, depth * NP_PIECE },
			   volume->opts.flags & NETPATH_STORE_SQPOLL);
	list_init(&pipeline->idle);
	for (u32 i = 0; i < depth; i++) {
		struct slot *slot = &pipeline->slots[i];

		slot->move = (struct np_move){ .bounce = &pipeline->bounce, .at = i * NP_PIECE };
		slot->io.buffer = pipeline->bounce.bytes + slot->move.at;
		list_add_tail(&slot->io.node, &pipeline->idle);
	}
	*made = pipeline;
	return 0;
}

int np_pipelines_prepare(struct np_volume *volume, struct netpath_error *err)
{
	struct pipeline *pipeline = np_object_pool_take(&volume->pipelines);
	int ret = new_pipeline(volume, &pipeline, err);

	if (!ret) {
		volume->stats.io_uring = pipeline->queue.has_ring;
		volume->stats.registered_buffers = pipeline->queue.registered;
		volume->stats.sqpoll = pipeline->queue.polled;
	}
	np_object_pool_return(&volume->pipelines, pipeline);
	return ret;
}

void np_pipelines_free(struct np_volume *volume)
{
	for (u32 i = 0; i < volume->pipelines.nr_idle; i++) {
		struct pipeline *pipeline = volume->pipelines.idle[i];

		np_disk_queue_free(&pipeline->queue);
		np_disk_bounce_free(&pipeline->bounce);
		free(pipeline);
	}
}

static struct np_stored_piece *piece_of(const struct slot *slot)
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

static void start_write(struct flow *flow, struct slot *slot)
{
	struct netpath_error why;

	if (piece_of(slot)->offset == NP_NOWHERE) {
		list_add_tail(&slot->io.node, &flow->unplaced);
	} else if (np_lease_check(&flow->volume->lease, &why)) {
		retire(flow, slot, &why);
	} else {
		slot->io.offset = flow->volume->data_start + piece_of(slot)->offset;
		np_disk_queue_start(&flow->pipeline->queue, &slot->io);
		np_disk_queue_submit(&flow->pipeline->queue);
	}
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
	start_write(flow, slot);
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

static void fail_disk(struct flow *flow, int code, bool write, struct netpath_error *why)
{
	const struct np_file *data = flow->volume->data;

	flow->disk_error = code;
	if (code != -ENOSPC)
		np_file_fail(data, code, write ? "write" : "read", why);
	else
		np_error_set(
			why, code,
			"cannot write %s: the disk is full, or a quota is used up; make room there, or lower --capacity to leave room for a put",
			data->name);
}

static void after_disk(struct flow *flow, struct slot *slot)
{
	enum np_store_op op = flow->batch->op;
	struct netpath_error why;

	if (slot->io.result == -ENOSPC && slot->io.write && !slot->found_disk_full) {
		slot->found_disk_full = true;
		list_add_tail(&slot->io.node, &flow->unplaced);
		return;
	}
	if (slot->io.result) {
		fail_disk(flow, slot->io.result, slot->io.write, &why);
		retire(flow, slot, &why);
		return;
	}
	flow->disk_bytes += slot->move.length;
	if (op != NP_STORE_PUT && checksum_of(slot) != piece_of(slot)->checksum) {
		int32_t *status = &flow->batch->blocks[slot->move.block].status;

		/* Another piece's failure is the graver. */
		*status = *status ?: -EBADMSG;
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
	slot->found_disk_full = false;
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

/* Returns how many bytes found the disk full. Their places are of no use, nor are later ones. */
static u64 give_up_places(struct flow *flow)
{
	struct np_index *index = &flow->volume->index;
	u64 bytes = 0, piece = flow->next_piece;
	struct slot *slot;

	list_for_each_entry(slot, &flow->unplaced, io.node) {
		np_piece_free_space(index, slot->entry, slot->piece);
		if (slot->found_disk_full && !flow->batch->blocks[slot->move.block].status)
			bytes += slot->io.length;
	}
	for (size_t i = flow->next_block; bytes && i < flow->batch->count; i++, piece = 0)
		for (; flow->entries[i] && piece < np_nr_pieces(flow->entries[i]); piece++)
			np_piece_free_space(index, flow->entries[i], piece);
	return bytes;
}

/* With nothing in flight, so that a put that has failed by now evicts nothing for it. */
static void make_room(struct flow *flow)
{
	struct np_volume *volume = flow->volume;
	struct np_block_batch *batch = flow->batch;
	struct netpath_error why;
	struct slot *slot;
	u64 full;
	int ret;

	np_tables_lock(&volume->index.tables);
	full = give_up_places(flow);
	if (np_room_put_is_small(volume))
		np_room_evict_due(volume, batch, full);
	list_for_each_entry(slot, &flow->unplaced, io.node) {
		if (!batch->blocks[slot->move.block].status &&
		    !np_room_place(volume, batch, slot->entry, slot->piece)) {
			fail_disk(flow, -ENOSPC, true, &why);
			np_block_fail(batch, slot->move.block, &why);
		}
	}
	ret = np_tables_unlock(&volume->index.tables, &why) ?: np_room_commit(volume, &why);
	flow->disk_error = ret ?: flow->disk_error;
	if (ret)
		np_blocks_fail(batch, &why);
	else if (full)
		np_room_give_back(volume);
	while ((slot = list_pop(&flow->unplaced, struct slot, io.node))) {
		if (batch->blocks[slot->move.block].status)
			retire(flow, slot, NULL);
		else
			start_write(flow, slot);
	}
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
	} else if (!list_empty(&flow->unplaced)) {
		make_room(flow);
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
	list_init(&flow.unplaced);
	flow.pipeline = np_object_pool_take(&volume->pipelines);
	if (!flow.pipeline && new_pipeline(volume, &flow.pipeline, &why))
		np_blocks_fail(batch, &why);
	while (flow.pipeline && step(&flow))
		;
	np_object_pool_return(&volume->pipelines, flow.pipeline);

	np_volume_count_failure(volume, flow.disk_error);
	np_tables_lock(&volume->index.tables);
	if (batch->op == NP_STORE_PUT)
		volume->stats.written_bytes += flow.disk_bytes;
	else
		volume->stats.read_bytes += flow.disk_bytes;
	volume->stats.dram_read_bytes += flow.dram_bytes;
	np_tables_unlock(&volume->index.tables, NULL);
}
