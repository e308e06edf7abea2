// SPDX-License-Identifier: MIT
#include "session/stream.h"

/*
 * Small ranges make small packets, each of which can hold a page. A chunk may
 * end in one, and so may every eighth segment, since a segment takes two of the
 * 17 fragments of a packet. So they cost credit beyond their bytes.
 */
static u64 segment_charge(const struct np_stream *stream, u32 index)
{
	return stream->mss / 8 + (index ? 0 : stream->mss);
}

void np_stream_init(struct np_stream *stream)
{
	memset(stream, 0, sizeof(*stream));
	list_init(&stream->chunks);
}

void np_stream_append(struct np_stream *stream, struct np_chunk *chunk)
{
	stream->announced += chunk->length;
	stream->demand += chunk->length + segment_charge(stream, 0) +
			  (chunk->nr_segments - 1) * segment_charge(stream, 1);
	chunk->end = stream->announced;
	list_add_tail(&chunk->node, &stream->chunks);
	if (!stream->cursor.chunk)
		stream->cursor.chunk = chunk;
}

static void locate(struct np_chunk *chunk, const struct np_segment *segment, struct np_piece *piece)
{
	struct np_extent extent;

	if (segment->key)
		np_result_fail(chunk->result, np_key_status(segment->key));
	/* Zeros in place of a write's data could land before its cancellation does. */
	if (chunk->result->status && !chunk->must_send) {
		piece->type = NP_PIECE_VOID;
	} else if (!segment->region) {
		piece->type = NP_PIECE_LENT;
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
		credit += segment_charge(stream, cursor->segment);
	if (credit >= stream->limit)
		return false;

	segment = &chunk->segments[cursor->segment];
	*piece = (struct np_piece){
		.offset = segment->offset + cursor->within,
		.length = min_u64(segment->length - cursor->within,
				  min_u64(max, stream->limit - credit)),
		.key = segment->key,
		.result = chunk->result,
		.chunk = chunk,
	};
	locate(chunk, segment, piece);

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

	if (cursor->chunk || cursor->bytes == stream->announced)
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
		np_result_add(piece.result, piece.length, devmem, bounced);
		payload += piece.chunk->is_probe ? 0 : piece.length;
	}
	stream->ops->progress(stream);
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

void np_stream_abandon(struct np_stream *stream, int status)
{
	struct np_chunk *chunk;

	stream->cursor.chunk = NULL;
	while ((chunk = list_pop(&stream->chunks, struct np_chunk, node))) {
		np_result_fail(chunk->result, status);
		stream->ops->chunk_done(stream, chunk);
	}
}
