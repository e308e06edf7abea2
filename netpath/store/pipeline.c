// SPDX-License-Identifier: MIT
/*
 * Pieces on their way between bounce buffers and the disk. While some buffers are being
 * copied or sent, others are being read or written. Pieces that are neighbours both in a
 * buffer and on the disk share one read or write.
 */
#include "base/interrupt.h"
#include "disk/bounce.h"
#include "disk/queue.h"
#include "store/volume.h"

/*
 * No call waits for a pipeline. So many are kept, for connections and for regions of this
 * process; one beyond that lasts for a batch, and has few buffers.
 */
static const u32 nr_kept[2] = { 32, 4 };
#define EXTRA_BUFFERS 4

struct disk_op {
	struct np_disk_io io; /* its node is also for the list of idle ones */
	struct np_buffered_piece *pieces;
	u32 count;
};

struct pipeline {
	struct list_head node;
	bool kept;
	struct np_disk_queue queue;
	struct list_head idle_ops;
	struct disk_op *ops;

	/* For regions of this process: a buffer for each op. */
	struct np_store_io local;
	struct np_disk_bounce bounce;
	struct list_head idle_buffers;
	struct np_store_buffer buffers[];
};

/* One batch in a pipeline. */
struct flow {
	struct np_volume *volume;
	struct pipeline *pipeline;
	struct np_block_batch *batch;
	struct np_store_io *io;
	struct np_entry **entries;
	struct np_piece_cursor cursor;
	struct list_head ready; /* pieces that wait for the disk */
	struct list_head unplaced; /* pieces of a put that have their bytes, and wait for room */
	u64 disk_bytes;
	u64 dram_bytes;
	int disk_error;
};

static void local_copy(struct pipeline *pipeline, struct np_block_batch *batch,
		       const struct np_store_buffer *buffer)
{
	struct np_span_walk walk = { buffer, batch };
	struct netpath_store_span part;
	struct netpath_error why;
	u64 at;

	while (np_span_step(&walk, &part, &at))
		np_disk_bounce_add(&pipeline->bounce, buffer->bytes - pipeline->bounce.bytes + at,
				   part.region, part.offset, part.length);
	if (np_disk_bounce_copy(&pipeline->bounce, batch->op == NP_STORE_GET, &why))
		np_store_buffer_fail(buffer, batch, &why);
}

static struct np_store_buffer *local_take(struct np_store_io *io, struct np_piece_cursor *cursor,
					  bool wait)
{
	struct pipeline *pipeline = container_of(io, struct pipeline, local);
	struct np_store_buffer *buffer =
		list_pop(&pipeline->idle_buffers, struct np_store_buffer, node);

	if (!buffer)
		return NULL;
	np_store_buffer_fill(buffer, cursor);
	if (cursor->batch->op == NP_STORE_PUT)
		local_copy(pipeline, cursor->batch, buffer);
	return buffer;
}

static void local_give(struct np_store_io *io, struct np_block_batch *batch,
		       struct np_store_buffer *buffer)
{
	struct pipeline *pipeline = container_of(io, struct pipeline, local);

	if (batch->op == NP_STORE_GET)
		local_copy(pipeline, batch, buffer);
	/* To the front: the one used last is the one still in the cache. */
	list_add_tail(&buffer->node, pipeline->idle_buffers.next);
}

static int new_pipeline(struct np_volume *volume, u32 nr_buffers, struct pipeline **made,
			struct netpath_error *err)
{
	u32 depth = volume->opts.depth;
	struct pipeline *pipeline =
		calloc(1, sizeof(*pipeline) + nr_buffers * sizeof(*pipeline->buffers));
	struct disk_op *ops = calloc(depth, sizeof(*ops));
	int ret = pipeline && ops ? 0 : np_fail_nomem(err);

	if (!ret && nr_buffers)
		ret = np_disk_bounce_alloc(&pipeline->bounce, volume->store.ctx,
					   nr_buffers * NP_PIECE, err);
	if (ret) {
		free(ops);
		free(pipeline);
		return ret;
	}
	np_disk_queue_init(&pipeline->queue, volume->data, depth,
			   (struct iovec){ pipeline->bounce.bytes, nr_buffers * NP_PIECE },
			   volume->opts.flags & NETPATH_STORE_SQPOLL);
	pipeline->ops = ops;
	pipeline->local = (struct np_store_io){ local_take, local_give };
	list_init(&pipeline->idle_ops);
	list_init(&pipeline->idle_buffers);
	for (u32 i = 0; i < nr_buffers; i++) {
		pipeline->buffers[i].bytes = pipeline->bounce.bytes + i * NP_PIECE;
		pipeline->buffers[i].size = NP_PIECE;
		list_add_tail(&pipeline->buffers[i].node, &pipeline->idle_buffers);
	}
	for (u32 i = 0; i < depth; i++)
		list_add_tail(&ops[i].io.node, &pipeline->idle_ops);
	*made = pipeline;
	return 0;
}

static void free_pipeline(struct pipeline *pipeline)
{
	np_disk_queue_free(&pipeline->queue);
	np_disk_bounce_free(&pipeline->bounce);
	free(pipeline->ops);
	free(pipeline);
}

static int take_pipeline(struct np_volume *volume, bool local, struct pipeline **taken,
			 struct netpath_error *err)
{
	struct np_pipelines *all = &volume->pipelines;
	u32 nr_buffers = local ? volume->opts.depth : 0;
	bool kept;
	int ret;

	pthread_mutex_lock(&all->lock);
	*taken = list_pop(&all->idle[local], struct pipeline, node);
	kept = all->count[local] < nr_kept[local];
	all->count[local] += !*taken && kept;
	pthread_mutex_unlock(&all->lock);
	if (*taken)
		return 0;
	ret = new_pipeline(volume, kept ? nr_buffers : min_u64(nr_buffers, EXTRA_BUFFERS), taken,
			   err);
	if (!ret) {
		(*taken)->kept = kept;
		return 0;
	}
	pthread_mutex_lock(&all->lock);
	all->count[local] -= kept;
	pthread_mutex_unlock(&all->lock);
	return ret;
}

static void return_pipeline(struct np_volume *volume, bool local, struct pipeline *pipeline)
{
	if (!pipeline->kept) {
		free_pipeline(pipeline);
		return;
	}
	pthread_mutex_lock(&volume->pipelines.lock);
	list_add_tail(&pipeline->node, volume->pipelines.idle[local].next);
	pthread_mutex_unlock(&volume->pipelines.lock);
}

void np_pipelines_init(struct np_volume *volume)
{
	pthread_mutex_init(&volume->pipelines.lock, NULL);
	list_init(&volume->pipelines.idle[false]);
	list_init(&volume->pipelines.idle[true]);
}

int np_pipelines_prepare(struct np_volume *volume, struct netpath_error *err)
{
	struct pipeline *pipeline;
	int ret = np_interrupted(err) ?: take_pipeline(volume, true, &pipeline, err);

	if (ret)
		return ret;
	volume->stats.io_uring = pipeline->queue.has_ring;
	volume->stats.registered_buffers = pipeline->queue.registered;
	volume->stats.sqpoll = pipeline->queue.polled;
	return_pipeline(volume, true, pipeline);
	return 0;
}

void np_pipelines_free(struct np_volume *volume)
{
	struct pipeline *pipeline;

	for (int local = 0; local < 2; local++)
		while ((pipeline = list_pop(&volume->pipelines.idle[local], struct pipeline, node)))
			free_pipeline(pipeline);
}

static struct np_stored_piece *stored(const struct flow *flow,
				      const struct np_buffered_piece *piece)
{
	return &flow->entries[piece->block]->pieces[piece->number];
}

static u8 *bytes_of(const struct np_buffered_piece *piece)
{
	return piece->buffer->bytes + piece->at;
}

static bool has_failed(const struct flow *flow, const struct np_buffered_piece *piece)
{
	return flow->batch->blocks[piece->block].status;
}

/* With key and number in it, no other piece can pass for this one. */
static u64 checksum_of(const struct flow *flow, const struct np_buffered_piece *piece)
{
	const struct netpath_store_key *key = &flow->entries[piece->block]->key;

	return np_checksum(bytes_of(piece), piece->length,
			   np_checksum(key, sizeof(*key), piece->number));
}

static void put_buffer(struct flow *flow, struct np_store_buffer *buffer)
{
	if (!--buffer->unfinished)
		flow->io->give(flow->io, flow->batch, buffer);
}

static void fail_disk(struct flow *flow, const struct np_buffered_piece *piece, int code)
{
	const struct np_file *data = flow->volume->data;
	struct netpath_error why;

	flow->disk_error = code;
	if (code != -ENOSPC)
		np_file_fail(data, code, flow->batch->op == NP_STORE_PUT ? "write" : "read", &why);
	else
		np_error_set(
			&why, code,
			"cannot write %s: the disk is full, or a quota is used up; make room there, or lower --capacity to leave room for a put",
			data->name);
	np_block_fail(flow->batch, piece->block, &why);
}

static void start_piece(struct flow *flow, struct np_buffered_piece *piece)
{
	enum np_store_op op = flow->batch->op;

	/* A connection may have fetched it before the put was planned. */
	if (!flow->entries[piece->block] || has_failed(flow, piece))
		return;
	if (op == NP_STORE_GET && np_dram_fetch(&flow->volume->dram, stored(flow, piece),
						bytes_of(piece), piece->length)) {
		flow->dram_bytes += piece->length;
		piece->sound = true;
		return;
	}
	if (op == NP_STORE_PUT) {
		/* The rest of the sector holds some other block's bytes. */
		memset(bytes_of(piece) + piece->length, 0,
		       np_whole_sectors(piece->length) - piece->length);
		stored(flow, piece)->checksum = checksum_of(flow, piece);
	}
	piece->buffer->unfinished++;
	list_add_tail(&piece->node,
		      stored(flow, piece)->offset == NP_NOWHERE ? &flow->unplaced : &flow->ready);
}

static bool take_buffer(struct flow *flow)
{
	struct np_disk_queue *queue = &flow->pipeline->queue;
	struct np_store_buffer *buffer;

	if (!np_piece_cursor_seek(&flow->cursor))
		return false;
	np_disk_queue_submit(queue);
	buffer = flow->io->take(flow->io, &flow->cursor, !queue->in_flight);
	if (!buffer)
		return false;
	buffer->unfinished = 1;
	for (u32 i = 0; i < buffer->count; i++)
		start_piece(flow, &buffer->pieces[i]);
	put_buffer(flow, buffer);
	return true;
}

/* For the first piece that is ready, and its neighbours. */
static void start_disk_op(struct flow *flow)
{
	struct np_buffered_piece *first = list_first(&flow->ready, struct np_buffered_piece, node);
	struct np_buffered_piece *next = first;
	bool write = flow->batch->op == NP_STORE_PUT;
	u64 offset = stored(flow, first)->offset;
	struct netpath_error why;
	struct disk_op *op;
	u32 length = 0;

	if (write && np_lease_check(&flow->volume->lease, &why)) {
		list_del(&first->node);
		np_block_fail(flow->batch, first->block, &why);
		put_buffer(flow, first->buffer);
		return;
	}
	do {
		list_del(&next->node);
		length += np_whole_sectors(next++->length);
	} while (list_first(&flow->ready, struct np_buffered_piece, node) == next &&
		 stored(flow, next)->offset == offset + length &&
		 length + next->length <= NP_PIECE);

	op = container_of(list_shift(&flow->pipeline->idle_ops), struct disk_op, io.node);
	*op = (struct disk_op){ .io = { .write = write,
					.buffer = bytes_of(first),
					.length = length,
					.offset = flow->volume->data_start + offset },
				.pieces = first,
				.count = next - first };
	np_disk_queue_start(&flow->pipeline->queue, &op->io);
}

static void finish_piece(struct flow *flow, struct np_buffered_piece *piece, int result)
{
	int32_t *status = &flow->batch->blocks[piece->block].status;
	enum np_store_op op = flow->batch->op;

	if (result == -ENOSPC && op == NP_STORE_PUT && !piece->found_disk_full) {
		piece->found_disk_full = true;
		list_add_tail(&piece->node, &flow->unplaced);
		return;
	}
	flow->disk_bytes += result ? 0 : piece->length;
	if (result)
		fail_disk(flow, piece, result);
	else if (op == NP_STORE_PUT || checksum_of(flow, piece) == stored(flow, piece)->checksum)
		piece->sound = true;
	else if (!*status) /* Another piece's failure is the graver. */
		*status = -EBADMSG;
	if (piece->sound && op != NP_STORE_VERIFY)
		np_dram_keep(&flow->volume->dram, stored(flow, piece), bytes_of(piece),
			     piece->length);
	put_buffer(flow, piece->buffer);
}

static int try_alone(struct flow *flow, const struct np_buffered_piece *piece)
{
	u64 offset = flow->volume->data_start + stored(flow, piece)->offset;
	u64 length = np_whole_sectors(piece->length);

	return flow->batch->op == NP_STORE_PUT ?
		       np_file_write(flow->volume->data, bytes_of(piece), length, offset) :
		       np_file_read(flow->volume->data, bytes_of(piece), length, offset);
}

static void finish_disk_op(struct flow *flow)
{
	struct disk_op *op =
		container_of(np_disk_queue_wait(&flow->pipeline->queue), struct disk_op, io);
	/* One bad sector must not cost a block its neighbours. */
	bool split = op->io.result && op->count > 1;

	for (u32 i = 0; i < op->count; i++)
		finish_piece(flow, &op->pieces[i],
			     split ? try_alone(flow, &op->pieces[i]) : op->io.result);
	list_add_tail(&op->io.node, &flow->pipeline->idle_ops);
}

/* Returns how many bytes found the disk full. Their places are of no use, nor are later ones. */
static u64 give_up_places(struct flow *flow)
{
	struct np_index *index = &flow->volume->index;
	u64 bytes = 0, number = flow->cursor.piece;
	struct np_buffered_piece *piece;

	list_for_each_entry(piece, &flow->unplaced, node) {
		np_piece_free_space(index, flow->entries[piece->block], piece->number);
		if (piece->found_disk_full && !has_failed(flow, piece))
			bytes += np_whole_sectors(piece->length);
	}
	for (size_t i = flow->cursor.block; bytes && i < flow->batch->count; i++, number = 0)
		for (; flow->entries[i] && number < np_nr_pieces(flow->entries[i]); number++)
			np_piece_free_space(index, flow->entries[i], number);
	return bytes;
}

static int find_places(struct flow *flow, struct netpath_error *err)
{
	struct np_volume *volume = flow->volume;
	struct np_block_batch *batch = flow->batch;
	struct np_buffered_piece *piece;
	u64 full;
	int ret;

	np_tables_lock(&volume->index.tables);
	full = give_up_places(flow);
	if (np_room_put_is_small(volume, batch))
		np_room_evict_due(volume, batch, full);
	list_for_each_entry(piece, &flow->unplaced, node)
		if (!has_failed(flow, piece) &&
		    !np_room_place(volume, batch, flow->entries[piece->block], piece->number))
			fail_disk(flow, piece, -ENOSPC);
	ret = np_tables_unlock(&volume->index.tables, err) ?: np_room_commit(volume, err);
	if (!ret && full)
		np_room_give_back(volume);
	return ret;
}

/* With nothing in flight, so that a put that has failed by now evicts nothing for it. */
static void make_room(struct flow *flow)
{
	struct np_volume *volume = flow->volume;
	struct np_block_batch *batch = flow->batch;
	struct np_buffered_piece *piece;
	struct netpath_error why;
	int ret;

	ret = np_volume_begin_write(volume, &why);
	if (!ret) {
		ret = find_places(flow, &why);
		np_volume_end_write(volume);
	}
	flow->disk_error = ret && ret != -EINTR ? ret : flow->disk_error;
	if (ret)
		np_blocks_fail(batch, &why);
	while ((piece = list_pop(&flow->unplaced, struct np_buffered_piece, node))) {
		if (has_failed(flow, piece))
			put_buffer(flow, piece->buffer);
		else
			list_add_tail(&piece->node, &flow->ready);
	}
}

static void run_flow(struct flow *flow)
{
	static const struct netpath_error no_buffer = {
		-ENOMEM, "the store has no memory for a bounce buffer"
	};
	struct pipeline *pipeline = flow->pipeline;
	struct netpath_error why;

	for (;;) {
		bool has_op = !list_empty(&pipeline->idle_ops);

		/* No further piece starts, and those in flight finish as usual. */
		if (np_interrupted(&why))
			np_blocks_fail(flow->batch, &why);
		if (has_op && !list_empty(&flow->ready)) {
			start_disk_op(flow);
		} else if (has_op && take_buffer(flow)) {
			continue;
		} else if (pipeline->queue.in_flight) {
			np_disk_queue_submit(&pipeline->queue);
			finish_disk_op(flow);
		} else if (!list_empty(&flow->unplaced)) {
			make_room(flow);
		} else {
			break;
		}
	}
	if (np_piece_cursor_seek(&flow->cursor))
		np_blocks_fail(flow->batch, &no_buffer);
}

void np_pipeline_run(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		     struct np_entry **entries)
{
	bool wanted[NP_BATCH_BLOCKS];
	struct flow flow = { volume, NULL, batch, io, entries, { batch, wanted } };
	struct netpath_error why;

	for (size_t i = 0; i < batch->count; i++)
		wanted[i] = entries[i];
	if (!np_piece_cursor_seek(&flow.cursor))
		return;
	list_init(&flow.ready);
	list_init(&flow.unplaced);
	if (take_pipeline(volume, !io, &flow.pipeline, &why)) {
		np_blocks_fail(batch, &why);
		return;
	}
	flow.io = io ?: &flow.pipeline->local;
	run_flow(&flow);
	return_pipeline(volume, !io, flow.pipeline);

	np_volume_count_failure(volume, flow.disk_error);
	np_tables_lock(&volume->index.tables);
	if (batch->op == NP_STORE_PUT)
		volume->stats.written_bytes += flow.disk_bytes;
	else
		volume->stats.read_bytes += flow.disk_bytes;
	volume->stats.dram_read_bytes += flow.dram_bytes;
	np_tables_unlock(&volume->index.tables, NULL);
}
