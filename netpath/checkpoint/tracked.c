// SPDX-License-Identifier: MIT
/* The changed pages of one region. For a paged one, no step depends on its size. */
#include "checkpoint/checkpointer.h"

int np_tracked_open(struct np_tracked *tracked, struct netpath_region *region,
		    const struct netpath_checkpoint_region *shape, struct netpath_error *err)
{
	int ret = 0;

	*tracked = (struct np_tracked){ region, DIV_ROUND_UP(shape->length, shape->page_size) };
	if (shape->tracking == NETPATH_CHECKPOINT_OPAQUE) {
		ret = netpath_scanner_create(region, shape->page_size, &tracked->scanner, err);
	} else if (shape->tracking == NETPATH_CHECKPOINT_PAGED) {
		tracked->is_marked = calloc(DIV_ROUND_UP(tracked->nr_pages, 8), 1);
		ret = tracked->is_marked ? 0 : np_fail_nomem(err);
	}
	if (!ret)
		netpath_region_hold(region);
	return ret;
}

void np_tracked_close(struct np_tracked *tracked)
{
	netpath_scanner_destroy(tracked->scanner);
	free(tracked->is_marked);
	free(tracked->marked);
	netpath_region_release(tracked->region);
}

int np_tracked_mark(struct np_tracked *tracked, const struct netpath_checkpoint_region *shape,
		    const uint64_t *pages, size_t count, struct netpath_error *err)
{
	u64 limit = tracked->nr_pages, *marked;

	if (!tracked->is_marked)
		return np_fail(err, -EINVAL, "region '%s' takes no marks; add it as paged",
			       shape->full_name);
	for (size_t i = 0; i < count; i++)
		if (pages[i] >= limit)
			return np_fail(err, -ERANGE, "region '%s' has %llu pages, so no page %llu",
				       shape->full_name, limit, (u64)pages[i]);
	marked = np_grow(tracked->marked, &tracked->capacity,
			 min_u64(tracked->nr_marked + count, limit) + 1, sizeof(*marked));
	if (!marked)
		return np_fail_nomem(err);
	tracked->marked = marked;
	for (size_t i = 0; i < count; i++) {
		if (!(tracked->is_marked[pages[i] / 8] & 1 << pages[i] % 8))
			marked[tracked->nr_marked++] = pages[i];
		tracked->is_marked[pages[i] / 8] |= 1 << pages[i] % 8;
	}
	return 0;
}

static int compare_pages(const void *a, const void *b)
{
	return (*(const u64 *)a > *(const u64 *)b) - (*(const u64 *)a < *(const u64 *)b);
}

int np_tracked_scan(struct np_tracked *tracked, struct netpath_error *err)
{
	/* So that neighbours become one range. */
	if (tracked->nr_marked)
		qsort(tracked->marked, tracked->nr_marked, sizeof(*tracked->marked), compare_pages);
	return tracked->scanner ? netpath_scanner_run(tracked->scanner, &tracked->changed, err) : 0;
}

bool np_tracked_next(const struct np_tracked *tracked, u64 *cursor, u64 *page)
{
	const u8 *changed;

	if (*cursor < tracked->nr_marked) {
		*page = tracked->marked[(*cursor)++];
		return true;
	}
	changed = tracked->changed ?
			  memchr(tracked->changed + *cursor, 1, tracked->nr_pages - *cursor) :
			  NULL;
	if (!changed)
		return false;
	*page = changed - tracked->changed;
	*cursor = *page + 1;
	return true;
}

void np_tracked_forget(struct np_tracked *tracked)
{
	while (tracked->nr_marked)
		tracked->is_marked[tracked->marked[--tracked->nr_marked] / 8] = 0;
	if (tracked->changed)
		memset(tracked->changed, 0, tracked->nr_pages);
}
