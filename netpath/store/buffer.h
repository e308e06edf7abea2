/* SPDX-License-Identifier: MIT */
/*
 * Bounce buffers of a store. Each holds the next pieces of a batch, in whole sectors, so
 * that small blocks reach the device, the network and the disk in large steps.
 */
#ifndef NP_STORE_BUFFER_H
#define NP_STORE_BUFFER_H

#include "base/list.h"
#include "store/index.h"
#include "store/store.h"

/* A huge page. */
#define NP_MAX_BUFFER (2 * MiB)

/* The next piece of a batch. It skips blocks that are not wanted, or have failed. */
struct np_piece_cursor {
	struct np_block_batch *batch;
	const bool *wanted;
	size_t block;
	u64 piece;
};

struct np_buffered_piece {
	u32 block; /* in the batch */
	u32 number; /* in the block */
	u32 at; /* in the buffer */
	u32 length;
	bool sound; /* it has been read and checked */

	/* The pipeline's. */
	bool found_disk_full;
	struct list_head node;
	struct np_store_buffer *buffer;
};

struct np_store_buffer {
	struct list_head node; /* its owner's */
	u8 *bytes;
	u32 size;
	u32 used;
	u32 unfinished; /* the pipeline's */
	u32 count;
	struct np_buffered_piece pieces[NP_MAX_BUFFER / NP_SECTOR];
};

/* What owns buffers, and reaches the spans of a batch: the memory device, or a connection. */
struct np_store_io {
	/*
	 * A buffer with the pieces from @cursor on, which moves past them; for a put, with their
	 * bytes. NULL if none is ready; with @wait, only if none can be until one is given back.
	 */
	struct np_store_buffer *(*take)(struct np_store_io *io, struct np_piece_cursor *cursor,
					bool wait);
	/* Give it back. For a get, its sound pieces then go to their spans. */
	void (*give)(struct np_store_io *io, struct np_block_batch *batch,
		     struct np_store_buffer *buffer);
	/* Optional: wait until they have arrived. */
	void (*flush)(struct np_store_io *io);
};

/* Whether a piece is left. */
bool np_piece_cursor_seek(struct np_piece_cursor *cursor);

/* List as many pieces as fit, in place of those before. */
void np_store_buffer_fill(struct np_store_buffer *buffer, struct np_piece_cursor *cursor);

/* Fail the blocks whose pieces should have been copied. */
void np_store_buffer_fail(const struct np_store_buffer *buffer, struct np_block_batch *batch,
			  const struct netpath_error *why);

/* Steps through the parts of spans that are to be copied. Starts out zeroed, but for the first two. */
struct np_span_walk {
	const struct np_store_buffer *buffer;
	const struct np_block_batch *batch;
	u32 next_piece;
	const struct netpath_store_span *span; /* after a step, the one that the part lies in */
	u64 skip; /* of that span */
	u64 left; /* of the piece */
	u64 at;
};

/* @at is where the part lies in the buffer. */
bool np_span_step(struct np_span_walk *walk, struct netpath_store_span *part, u64 *at);

#endif
