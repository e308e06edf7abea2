// SPDX-License-Identifier: MIT
#include "nic/budget.h"

/* Pages that no lane can count on: the page pool's cache, and duplicates in flight. */
#define SLACK_PAGES 128

u64 np_budget_pages(u64 size, u64 page_size, u64 posted)
{
	u64 pages = min_u64(size / page_size, INT32_MAX);

	return pages - min_u64(pages, posted + SLACK_PAGES);
}

u64 np_budget_pool_size(u64 pages, u64 page_size, u64 posted)
{
	return (pages + posted + SLACK_PAGES) * page_size;
}

static u32 floor_of(const struct np_share *share)
{
	return NP_FLOOR_PACKETS * share->packet_pages;
}

static u32 excess_of(const struct np_share *share, u32 pages)
{
	return pages - min_u64(pages, floor_of(share));
}

/*
 * Each grant and each large send can end in a short packet, for which credit
 * reserves one packet in eight. That, like a chunk's charge, is used up before
 * the short packet comes. So the chunk and the two grants that are partly used
 * have one spare packet each.
 */
#define SPARE_PACKETS 3

static u32 pages_for(const struct np_share *share, u64 credit)
{
	if (!credit)
		return 0;
	return (DIV_ROUND_UP(credit * 9, 8ULL * share->mss) + SPARE_PACKETS) * share->packet_pages;
}

static u64 credit_for(const struct np_share *share, u64 pages)
{
	u64 packets = pages / share->packet_pages;

	return packets > SPARE_PACKETS ? (packets - SPARE_PACKETS) * share->mss * 8 / 9 : 0;
}

static u32 allowance_pages(const struct np_share *share)
{
	return excess_of(share, pages_for(share, share->allowance));
}

bool np_budget_has_floor(const struct np_budget *budget, u32 mss)
{
	return budget->floors + NP_FLOOR_PACKETS * DIV_ROUND_UP(mss, budget->page_size) <=
	       budget->pages / 4 * 3;
}

bool np_share_join(struct np_share *share, struct np_budget *budget, u32 mss)
{
	struct np_usage usage = atomic_load(&budget->usage);

	*share = (struct np_share){ .mss = mss,
				    .allowance = NP_ALLOWANCE,
				    .packet_pages = DIV_ROUND_UP(mss, budget->page_size) };
	if (!np_budget_has_floor(budget, mss) ||
	    budget->floors + floor_of(share) + usage.excess > budget->pages)
		return false;
	if (budget->allowances + allowance_pages(share) > budget->pages / 4)
		share->allowance = 2 * mss;
	budget->allowances += allowance_pages(share);
	budget->floors += floor_of(share);
	share->budget = budget;
	return true;
}

void np_share_leave(struct np_share *share)
{
	if (!share->budget)
		return;
	share->held = 0;
	np_share_review(share, 0);
	share->budget->allowances -= allowance_pages(share);
	share->budget->floors -= floor_of(share);
	share->budget = NULL;
}

static bool set_charge(struct np_share *share, struct np_usage seen, u32 pages)
{
	struct np_usage usage = {
		.charged = seen.charged - share->charged + pages,
		.excess = seen.excess - excess_of(share, share->charged) + excess_of(share, pages),
	};

	if (!atomic_compare_exchange_strong(&share->budget->usage, &seen, usage))
		return false;
	share->charged = pages;
	return true;
}

bool np_share_accept(struct np_share *share, const struct np_offer *offer, u64 credit)
{
	return set_charge(share, offer->seen, share->held + pages_for(share, credit));
}

/* Rounding up the rest anew would take pages that are another lane's floor. */
void np_share_review(struct np_share *share, u64 credit)
{
	u32 pages = min_u64(share->charged, share->held + pages_for(share, credit));

	pages = max_u64(pages, share->held);
	while (pages != share->charged && !set_charge(share, share->budget->usage, pages))
		;
}

static u64 left_of(u64 total, u64 used)
{
	return total - min_u64(total, used);
}

struct np_offer np_share_offer(const struct np_share *share, u32 lanes)
{
	const struct np_budget *budget = share->budget;
	struct np_usage seen = budget->usage;
	u64 floors = budget->floors;
	u64 others = seen.excess - excess_of(share, share->charged);
	/* An eighth is kept for the floors of lanes that are yet to join. */
	u64 shared = left_of(budget->pages - budget->pages / 8, floors + others);
	bool alone = floors <= (u64)lanes * floor_of(share);
	/* Between them the peer's lanes settle at this many times what they leave. */
	u64 times = alone ? 15 : 1;
	u64 fair = floor_of(share) + shared * times / (lanes + times);
	/* Short packets can make the others hold more than they had reserved. */
	u64 there = left_of(budget->pages, seen.charged - share->charged);
	/* Where there are others to need it, each takes half of what is left of a third. */
	u64 spare = alone ? fair : left_of(left_of(budget->pages, floors) / 3, others) / 2;

	return (struct np_offer){
		.seen = seen,
		.most = credit_for(share, left_of(min_u64(fair, there), share->held)),
		/* Without room to spare, about what the lane's floor covers anyway. */
		.standing = max_u64(credit_for(share, spare), 2ULL * share->mss),
	};
}
