/* SPDX-License-Identifier: MIT */
/*
 * What happens to bytes that were received somewhere other than their
 * destination: one batched copy places them, or they are lent. Then their
 * tokens go back, and only then do they count as landed.
 */
#ifndef NP_PLACE_H
#define NP_PLACE_H

#include "path/lane.h"

/* Borrow a bounce buffer to receive into. Returns how many bytes to ask for, or 0. */
u64 np_place_prepare(struct np_lane *lane);

/* Walks the stream while the fragments of one receive are added, in order. */
struct np_placer {
	struct np_lane *lane;
	struct np_job *job;
	const struct np_buffer *pool_buffer;
	u64 left; /* of the receive, beyond @piece */
	struct np_piece piece; /* what is left of it */
	u64 uncounted; /* its whole length */
	u64 from_host; /* how much of it has come from the bounce buffer */
};

void np_placer_start(struct np_placer *placer, struct np_lane *lane,
		     const struct netpath_region *pool, u64 received);
/* The next @length bytes lie in @pool, or else in the bounce buffer. */
void np_placer_add_slowly(struct np_placer *placer, struct netpath_region *pool, u64 offset,
			  u64 length);
void np_placer_end(struct np_placer *placer);

/* The next @length bytes lie in the pool. Most are one more copy, and no more than that. */
static inline void np_placer_add(struct np_placer *placer, struct netpath_region *pool, u64 offset,
				 u64 length)
{
	struct np_piece *piece = &placer->piece;
	struct np_copy copy = { placer->pool_buffer, piece->buffer, offset, piece->offset, length };

	if (length > piece->length || piece->type != NP_PIECE_MEMORY ||
	    np_job_add(placer->job, &copy)) {
		np_placer_add_slowly(placer, pool, offset, length);
		return;
	}
	piece->offset += length;
	piece->length -= length;
}

/* Start placing what was added, and give up lane->bounce. */
void np_place_submit(struct np_lane *lane);

/* All of the above, for @length bytes at the start of the bounce buffer. */
void np_place_bounced(struct np_lane *lane, u64 length);

/* Complete the bounce buffers that are placed, in order. */
void np_place_complete(struct np_lane *lane);

/* Give tokens back without the lock, then account for that under it. */
long np_tokens_give_back(struct np_lane *lane, const struct np_tokens *tokens);
void np_tokens_returned(struct np_lane *lane, const struct np_tokens *tokens, long freed);

/* Move the bounce buffer's lent fragments, and its tokens, into a loan. */
int np_loan_make(struct np_lane *lane, struct np_bounce *bounce);

#endif
