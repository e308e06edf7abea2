// SPDX-License-Identifier: MIT
#include "store/buffer.h"

bool np_piece_cursor_seek(struct np_piece_cursor *cursor)
{
	for (; cursor->block < cursor->batch->count; cursor->block++, cursor->piece = 0) {
		const struct netpath_store_block *block = &cursor->batch->blocks[cursor->block];

		if (cursor->wanted[cursor->block] && !block->status &&
		    cursor->piece * NP_PIECE < block->length)
			return true;
	}
	return false;
}

void np_store_buffer_fill(struct np_store_buffer *buffer, struct np_piece_cursor *cursor)
{
	buffer->count = 0;
	buffer->used = 0;
	while (np_piece_cursor_seek(cursor)) {
		u64 left = cursor->batch->blocks[cursor->block].length - cursor->piece * NP_PIECE;
		u64 length = min_u64(left, NP_PIECE);

		if (np_whole_sectors(length) > buffer->size - buffer->used)
			break;
		buffer->pieces[buffer->count++] =
			(struct np_buffered_piece){ .block = cursor->block,
						    .number = cursor->piece++,
						    .at = buffer->used,
						    .length = length,
						    .buffer = buffer };
		buffer->used += np_whole_sectors(length);
	}
}

static bool is_copied(const struct np_buffered_piece *piece, const struct np_block_batch *batch)
{
	return batch->op == NP_STORE_PUT || (batch->op == NP_STORE_GET && piece->sound);
}

void np_store_buffer_fail(const struct np_store_buffer *buffer, struct np_block_batch *batch,
			  const struct netpath_error *why)
{
	for (u32 i = 0; i < buffer->count; i++)
		if (is_copied(&buffer->pieces[i], batch))
			np_block_fail(batch, buffer->pieces[i].block, why);
}

bool np_span_step(struct np_span_walk *walk, struct netpath_store_span *part, u64 *at)
{
	while (!walk->left) {
		const struct np_buffered_piece *piece;

		if (walk->next_piece == walk->buffer->count)
			return false;
		piece = &walk->buffer->pieces[walk->next_piece++];
		walk->span = walk->batch->blocks[piece->block].spans;
		walk->skip = piece->number * NP_PIECE;
		walk->left = is_copied(piece, walk->batch) ? piece->length : 0;
		walk->at = piece->at;
	}
	while (walk->skip >= walk->span->length)
		walk->skip -= walk->span++->length;
	*part = (struct netpath_store_span){ walk->span->region, walk->span->offset + walk->skip,
					     min_u64(walk->span->length - walk->skip, walk->left) };
	*at = walk->at;
	walk->at += part->length;
	walk->skip += part->length;
	walk->left -= part->length;
	return true;
}
