// SPDX-License-Identifier: MIT
#include "session/internal.h"

void np_stream_init(struct np_stream *stream, bool sends)
{
	*stream = (struct np_stream){ .sends = sends,
				      .terms = { .nr_ticks = 1, .overdue_at = NP_UNLIMITED } };
	list_init(&stream->chunks);
}

/* Chunks first: the terms that were set before any of them are then seen too. */
void np_stream_pull(struct np_stream *stream)
{
	struct np_chunk *chunk;
	struct list_head batch;

	list_init(&batch);
	llist_splice_tail(&stream->terms.committed, &batch);
	if (stream->sends) {
		stream->mss = stream->terms.mss;
		stream->limit = stream->terms.limit;
	} else {
		np_credit_pull(stream);
	}
	while ((chunk = list_pop(&batch, struct np_chunk, node))) {
		stream->committed += chunk->length;
		stream->demand += np_chunk_credit(chunk, stream->mss);
		if (!chunk->number && chunk->length <= NP_SMALL_TRANSFER)
			stream->small_end = chunk->end;
		list_add_tail(&chunk->node, &stream->chunks);
		if (!stream->cursor.chunk)
			stream->cursor.chunk = chunk;
	}
}

bool np_stream_publish(struct np_stream *stream)
{
	struct np_stream_report *report = &stream->report;
	/* What a receiver has moved can wait for the session's next tick. */
	bool wake = stream->sends ? report->moved != stream->cursor.bytes : np_credit_grant(stream);

	atomic_store_explicit(&report->moved, stream->cursor.bytes, memory_order_release);
	atomic_store_explicit(&report->retired, stream->retired, memory_order_release);
	np_stream_show_credit(stream);
	wake |= stream->has_news;
	stream->has_news = false;
	return wake;
}

void np_stream_finish(struct np_stream *stream, struct np_chunk *chunk)
{
	if (chunk->held) {
		chunk->held = false;
		return;
	}
	llist_add(&chunk->node, &stream->report.finished);
	stream->has_news = true;
}

/* Memory can be written twice, but the application must get each fragment only once. */
static void locate_lent(const struct np_chunk *chunk, u64 position, struct np_piece *piece)
{
	u64 fresh = chunk->end - chunk->length + chunk->landed_before;

	piece->type = position < fresh ? NP_PIECE_VOID : NP_PIECE_LENT;
	if (position < fresh)
		piece->length = min_u64(piece->length, fresh - position);
}

static void locate(struct np_chunk *chunk, const struct np_segment *segment, u64 position,
		   struct np_piece *piece)
{
	struct np_extent extent;

	if (segment->key)
		np_result_fail(chunk->result, np_key_status(segment->key));
	/* Zeros in place of a write's data could land before its cancellation does. */
	if (chunk->result->status && !chunk->must_send) {
		piece->type = NP_PIECE_VOID;
	} else if (!segment->region) {
		locate_lent(chunk, position, piece);
	} else {
		extent = np_region_find(segment->region, piece->offset);
		piece->type = NP_PIECE_MEMORY;
		piece->buffer = extent.buffer;
		piece->offset = extent.offset;
		piece->length = min_u64(piece->length, extent.length);
	}
}

bool np_cursor_next(const struct np_stream *stream, struct np_cursor *cursor, u64 max,
		    struct np_piece *piece)
{
	struct np_chunk *chunk = cursor->chunk;
	const struct np_segment *segment;
	u64 credit = cursor->credit;

	if (!chunk || !max)
		return false;
	if (!cursor->within)
		credit += np_segment_charge(stream->mss, cursor->segment);
	if (credit >= stream->limit)
		return false;

	segment = &chunk->segments[cursor->segment];
	*piece = (struct np_piece){
		.offset = segment->offset + cursor->within,
		.length = min_u64(segment->length - cursor->within,
				  min_u64(max, stream->limit - credit)),
		.key = segment->key,
		.chunk = chunk,
	};
	locate(chunk, segment, cursor->bytes, piece);

	cursor->credit = credit + piece->length;
	cursor->bytes += piece->length;
	cursor->within += piece->length;
	if (cursor->within < segment->length)
		return true;
	cursor->within = 0;
	if (++cursor->segment < chunk->nr_segments)
		return true;
	cursor->segment = 0;
	cursor->chunk = chunk->node.next == &stream->chunks ?
				NULL :
				list_entry_after(&chunk->node, chunk, node);
	return true;
}

void np_cursor_skip(const struct np_stream *stream, struct np_cursor *cursor, u64 bytes)
{
	struct np_piece piece;

	while (np_cursor_next(stream, cursor, bytes, &piece))
		bytes -= piece.length;
}

bool np_cursor_resume(const struct np_stream *stream, struct np_cursor *cursor)
{
	struct np_chunk *chunk = stream->cursor.chunk;

	if (cursor->chunk || cursor->bytes == stream->committed)
		return cursor->chunk;
	while (chunk->end <= cursor->bytes)
		chunk = list_entry_after(&chunk->node, chunk, node);
	cursor->chunk = chunk;
	return true;
}

u64 np_stream_advance(struct np_stream *stream, u64 bytes, bool devmem, bool bounced)
{
	struct np_piece piece;
	u64 payload = 0;

	for (; np_cursor_next(stream, &stream->cursor, bytes, &piece); bytes -= piece.length) {
		np_chunk_count(piece.chunk, piece.length, devmem, bounced);
		payload += piece.chunk->is_probe ? 0 : piece.length;
	}
	return payload;
}

struct np_chunk *np_stream_pop_retired(struct np_stream *stream)
{
	struct np_chunk *chunk = list_first(&stream->chunks, struct np_chunk, node);

	if (!chunk || chunk->end > stream->retired)
		return NULL;
	list_del(&chunk->node);
	return chunk;
}

void np_stream_abandon(struct np_stream *stream)
{
	struct np_chunk *chunk;

	np_stream_pull(stream);
	stream->cursor.chunk = NULL;
	stream->report.retired = stream->retired;
	while ((chunk = list_pop(&stream->chunks, struct np_chunk, node))) {
		chunk->abandoned = true;
		np_stream_finish(stream, chunk);
	}
}
