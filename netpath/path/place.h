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

/* Account for the next @length bytes of the stream, in @pool or else in the bounce buffer. */
void np_place_add(struct np_lane *lane, struct netpath_region *pool, u64 offset, u64 length);

/* Start placing what was added, and give up lane->bounce. */
void np_place_submit(struct np_lane *lane);

/* Complete the bounce buffers that are placed, in order. */
void np_place_complete(struct np_lane *lane);

/* Give tokens back without the lock, then account for that under it. */
long np_tokens_give_back(struct np_lane *lane, const struct np_tokens *tokens);
void np_tokens_returned(struct np_lane *lane, const struct np_tokens *tokens, long freed);

/* Move the bounce buffer's lent fragments, and its tokens, into a loan. */
int np_loan_make(struct np_lane *lane, struct np_bounce *bounce);

#endif
