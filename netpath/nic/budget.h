/* SPDX-License-Identifier: MIT */
/*
 * The arithmetic that keeps a receive pool from running dry. Held tokens do not
 * shrink the TCP window, so nothing else does.
 *
 * Credit is in bytes, but one small packet can hold a whole page, so credit
 * reserves a page (or several, for jumbo frames) for each MSS. Every lane has a
 * floor of its own, which guarantees it progress. Beyond that a peer may take
 * only as much as it leaves free, so no number of slow peers starves the rest.
 * One that has the pool to itself may take most of it.
 *
 * Floors take up to three quarters of a pool. What idle lanes keep comes out of the last
 * quarter, so it never stands in the way of a new lane.
 *
 * A share belongs to its lane's worker. Several workers can share a budget, with no lock.
 */
#ifndef NP_BUDGET_H
#define NP_BUDGET_H

#include <stdatomic.h>

#include "base/util.h"

#define NP_FLOOR_PACKETS 6

/* Credit that an idle lane keeps if it can, so that a small write waits for no round trip. */
#define NP_ALLOWANCE (64 * KiB)

struct np_usage {
	_Alignas(u64) u32 charged;
	u32 excess; /* of that, what lies beyond the floors of its lanes */
};

struct np_budget {
	u32 page_size;
	u32 pages; /* the pool, less what the NIC keeps posted and cached */
	atomic_uint floors; /* promised to lanes; joining and leaving are serialised */
	u32 allowances; /* what those lanes keep beyond their floors when idle */
	_Atomic struct np_usage usage;
};

/* What a lane could have, as of one moment. */
struct np_offer {
	struct np_usage seen;
	u64 most; /* credit that may be outstanding */
	u64 standing; /* credit that the pool can spare ahead of any demand */
};

/* One lane's part of a budget. */
struct np_share {
	struct np_budget *budget; /* NULL if the lane needs no credit */
	u32 mss;
	u32 allowance; /* credit that the lane keeps when idle */
	u32 packet_pages;
	u32 held; /* pages under tokens */
	u32 charged; /* those, and pages reserved for credit */
};

/* The pages of a pool of @size bytes that are left when the NIC keeps @posted posted. */
u64 np_budget_pages(u64 size, u64 page_size, u64 posted);
/* The size of the smallest pool that leaves @pages. */
u64 np_budget_pool_size(u64 pages, u64 page_size, u64 posted);

/* Whether one more lane would keep the floors within three quarters of the budget. */
bool np_budget_has_floor(const struct np_budget *budget, u32 mss);

/* Fails if it has not, or if other lanes are using those pages for now. */
bool np_share_join(struct np_share *share, struct np_budget *budget, u32 mss);
void np_share_leave(struct np_share *share);

/* The offer to one of a peer's @lanes in this pool. */
struct np_offer np_share_offer(const struct np_share *share, u32 lanes);

/* Charge for the held pages and @credit bytes. Fails if another worker came in between. */
bool np_share_accept(struct np_share *share, const struct np_offer *offer, u64 credit);

/* Charge for the held pages, and for @credit bytes that were granted before. */
void np_share_review(struct np_share *share, u64 credit);

#endif
