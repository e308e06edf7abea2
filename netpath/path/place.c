// SPDX-License-Identifier: MIT
#include "path/place.h"

/* One is received while the other is placed. */
#define MAX_PLACING 2

/* Lent bytes that hold no tokens have no credit to bound them. */
#define MAX_LOANED_HOST_BYTES (4 * MiB)

static void fail(struct np_lane *lane, int code, const char *what)
{
	struct netpath_error err;

	np_error_set(&err, code, "%s: %s", what, np_strerror(code));
	np_lane_fail(lane, &err);
}

u64 np_place_prepare(struct np_lane *lane)
{
	if (lane->nr_placing >= MAX_PLACING || lane->loaned_host_bytes >= MAX_LOANED_HOST_BYTES ||
	    !np_lane_get_stage(lane))
		return 0;
	return min_u64(np_stream_backlog(&lane->stream), lane->stage->buffer.size);
}

static int add_lent(struct np_stage *stage, const struct np_piece *piece,
		    struct netpath_region *pool, u64 offset)
{
	const struct np_buffer *source = pool ? pool->buffers : &stage->buffer;
	struct netpath_fragment *lent;

	lent = np_grow(stage->lent, &stage->lent_capacity, stage->nr_lent + 1, sizeof(*lent));
	if (!lent)
		return -ENOMEM;
	stage->lent = lent;
	lent[stage->nr_lent++] = (struct netpath_fragment){
		.user_data = piece->key->user_data,
		.offset = piece->offset,
		.length = piece->length,
		.host_address = source->addr && !source->needs_sync ? source->addr + offset : NULL,
		.pool = pool,
		.pool_offset = offset, /* without a pool, in the stage until it is lent */
	};
	return 0;
}

static int add_piece(struct np_lane *lane, const struct np_piece *piece,
		     struct netpath_region *pool, u64 offset)
{
	struct np_stage *stage = lane->stage;
	const struct np_buffer *source = pool ? pool->buffers : &stage->buffer;
	struct np_copy copy = { source, piece->buffer, offset, piece->offset, piece->length };
	bool bounced = !pool;

	if (piece->type == NP_PIECE_MEMORY)
		bounced |= !np_buffer_lies_on(piece->buffer, source->device);
	np_tally_add(piece->tally, piece->length, pool, bounced);
	if (!piece->chunk->is_probe)
		np_lane_count(lane, piece->length, pool, bounced);

	if (piece->type == NP_PIECE_MEMORY)
		return np_job_add(&stage->job, &copy);
	return piece->type == NP_PIECE_LENT ? add_lent(stage, piece, pool, offset) : 0;
}

void np_place_add(struct np_lane *lane, struct netpath_region *pool, u64 offset, u64 length)
{
	struct np_stream *stream = &lane->stream;
	struct np_piece piece;

	lane->stage->length += length;
	for (; length && !lane->faulted; length -= piece.length, offset += piece.length) {
		if (!np_cursor_next(stream, &stream->cursor, length, &piece)) {
			fail(lane, -EPROTO, "the peer sent more than its credit allows");
			return;
		}
		if (add_piece(lane, &piece, pool, offset))
			fail(lane, -ENOMEM, "cannot list received fragments");
	}
}

long np_tokens_give_back(struct np_lane *lane, const struct np_tokens *tokens)
{
	return np_tokens_return(lane->fd, tokens->ranges, tokens->nr_ranges);
}

void np_tokens_returned(struct np_lane *lane, const struct np_tokens *tokens, long freed)
{
	lane->transport->stats.tokens_held -= freed > 0 ? freed : 0;
	np_board_add(&lane->shown->tokens_held, freed > 0 ? -freed : 0);
	lane->stream.share.held -= tokens->pages;
	if (lane->state != NP_LANE_RUNNING)
		return;
	if (freed != tokens->count)
		fail(lane, freed < 0 ? (int)freed : -EIO,
		     "the kernel did not take back its tokens");
	lane->stream.ops->progress(&lane->stream);
}

static void stage_placed(struct np_stage *stage)
{
	stage->ready = true;
	np_place_complete(stage->lane);
}

static void run_return(struct np_call *call)
{
	struct np_stage *stage = container_of(call, struct np_stage, call);

	stage->freed = np_tokens_give_back(stage->lane, &stage->tokens);
}

static void return_done(struct np_call *call)
{
	struct np_stage *stage = container_of(call, struct np_stage, call);

	np_tokens_returned(stage->lane, &stage->tokens, stage->freed);
	stage_placed(stage);
}

static void after_copy(struct np_stage *stage, int result)
{
	struct np_lane *lane = stage->lane;

	if (result)
		fail(lane, result, "cannot place received data");
	/* A token can cover placed and lent bytes alike, so lend only now. */
	if (stage->nr_lent && !lane->faulted && np_loan_make(lane, stage))
		fail(lane, -ENOMEM, "cannot lend received data");
	np_access_end(&lane->transport->fence, &stage->access);

	if (!stage->tokens.count) {
		stage_placed(stage);
		return;
	}
	stage->call = (struct np_call){ .run = run_return, .done = return_done };
	np_call_queue(&lane->worker->loop, &stage->call);
}

static void copy_done(struct np_work *work)
{
	struct np_stage *stage = container_of(work, struct np_stage, job.done);

	after_copy(stage, stage->job.result);
}

void np_place_submit(struct np_lane *lane)
{
	struct np_stage *stage = lane->stage;

	if (!stage->length) {
		np_lane_put_stage(lane);
		return;
	}
	lane->stage = NULL;
	list_add_tail(&stage->node, &lane->placing);
	lane->nr_placing++;
	lane->busy++;
	lane->stream.share.held += stage->tokens.pages;
	lane->transport->stats.fragments += stage->tokens.count;
	lane->transport->stats.tokens_held += stage->tokens.count;
	np_board_add(&lane->shown->fragments, stage->tokens.count);
	np_board_add(&lane->shown->tokens_held, stage->tokens.count);
	lane->stream.ops->progress(&lane->stream);

	np_access_begin(&lane->transport->fence, &stage->access);
	if (stage->job.count)
		np_job_submit(&stage->job, stage->job.device->ops->copy, &lane->worker->loop,
			      copy_done);
	else
		after_copy(stage, 0);
}

void np_place_complete(struct np_lane *lane)
{
	struct np_stage *stage;

	while (!lane->hold_placed && (stage = list_first(&lane->placing, struct np_stage, node)) &&
	       stage->ready) {
		u64 position = lane->stream.retired + stage->length;

		np_stage_put(lane->stages, stage);
		lane->nr_placing--;
		np_lane_idle(lane);
		if (!lane->faulted)
			np_lane_retire(lane, position);
	}
}
