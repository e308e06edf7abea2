// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "nic/budget.h"
#include "nic/pool_size.h"

/* At an MTU of 1,500 such a pool gives credit for about 4 ms of that. */
#define QUEUE_MEGABITS 50000
#define QUEUE_SIZE     (96 * MiB)
#define MODEST_SIZE    (64 * MiB)

u32 np_pool_default_count(u32 megabits, u32 lanes, u32 rx_queues)
{
	return min_u64(DIV_ROUND_UP((u64)megabits, QUEUE_MEGABITS), min_u64(lanes, rx_queues / 8)) ?:
		       1;
}

static u64 with_room_for_ring(const struct np_rx_limits *limits, u64 size)
{
	u64 page_size = sysconf(_SC_PAGESIZE);
	u64 posted = np_posted_pages(&limits->posted, page_size) * page_size;

	/* Whole huge pages, so that memory made of those can hold it. */
	return max_u64(size, round_up_u64(posted + size / 2, 2 * MiB));
}

u64 np_pool_modest_size(const struct np_rx_limits *limits)
{
	return with_room_for_ring(limits, MODEST_SIZE);
}

u64 np_pool_default_size(const struct np_rx_limits *limits, u32 megabits)
{
	return with_room_for_ring(limits, QUEUE_SIZE * min_u64(megabits / QUEUE_MEGABITS ?: 1, 4));
}

int np_pool_room(const struct np_pool_fit *fit, u64 pages_out, struct netpath_error *err)
{
	u64 largest = max_u64(fit->limits->max_page_size, sysconf(_SC_PAGESIZE));
	u64 expected = np_posted_pages(&fit->limits->posted, fit->page_size);
	u64 posted = max_u64(expected, pages_out);
	u64 needed = np_budget_pool_size(fit->min_pages, fit->page_size, posted);
	u64 left = np_budget_pages(fit->size, fit->page_size, posted);
	const char *name = fit->link->name;

	if (fit->page_size > largest)
		return np_fail(
			err, -ERANGE,
			"%s takes receive pages of %llu KiB at most; leave their size to netpath",
			name, largest / KiB);
	if (fit->size >= needed)
		return (int)left;
	if (!left && pages_out > expected)
		return np_fail(
			err, -ENOBUFS,
			"%s took all of a pool of %llu KiB for its ring, and may want more still; try a pool four times as large",
			name, fit->size / KiB);
	return np_fail(
		err, -ENOBUFS,
		"a pool of %llu KiB is too small for the %llu KiB that %s keeps posted; use one of at least %llu KiB",
		fit->size / KiB, posted * fit->page_size / KiB, name, needed / KiB);
}
