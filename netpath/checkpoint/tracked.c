// SPDX-License-Identifier: MIT
/* The changed pages of one region. For a paged one, no step depends on its size. */
#include "checkpoint/checkpointer.h"

static u64 nr_pages(const struct netpath_checkpoint_region *shape)
{
	return DIV_ROUND_UP(shape->length, shape->page_size);
}

int np_tracked_open(struct np_tracked *tracked, struct netpath_region *region,
		    const struct netpath_checkpoint_region *shape, struct netpath_error *err)
{
	int ret = 0;

	*tracked = (struct np_tracked){ region };
	if (shape->tracking == NETPATH_CHECKPOINT_OPAQUE) {
		ret = np_scan_open(&tracked->scan, region, &region->ctx->transport.device,
				   shape->page_size, err);
	} else if (shape->tracking == NETPATH_CHECKPOINT_PAGED) {
		tracked->is_marked = calloc(DIV_ROUND_UP(nr_pages(shape), 8), 1);
		ret = tracked->is_marked ? 0 : np_fail_nomem(err);
	}
	if (!ret)
		atomic_fetch_add(&region->users, 1);
	return ret;
}

void np_tracked_close(struct np_tracked *tracked)
{
	np_scan_close(&tracked->scan);
	free(tracked->is_marked);
	free(tracked->marked);
	atomic_fetch_sub(&tracked->region->users, 1);
}

int np_tracked_mark(struct np_tracked *tracked, const struct netpath_checkpoint_region *shape,
		    const uint64_t *pages, size_t count, struct netpath_error *err)
{
	u64 limit = nr_pages(shape), *marked;

	if (!tracked->is_marked)
		return np_fail(err, -EINVAL, "region '%s' takes no marks; add it as paged",
			       shape->name);
	for (size_t i = 0; i < count; i++)
		if (pages[i] >= limit)
			return np_fail(err, -ERANGE, "region '%s' has %llu pages, so no page %llu",
				       shape->name, limit, (u64)pages[i]);
	marked = np_grow(tracked->marked, &tracked->capacity,
			 min_u64(tracked->nr_marked + count + 1, limit), sizeof(*marked));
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
	/* So that neighbours become one run. */
	if (tracked->nr_marked)
		qsort(tracked->marked, tracked->nr_marked, sizeof(*tracked->marked), compare_pages);
	return tracked->scan.region ? np_scan_run(&tracked->scan, err) : 0;
}

bool np_tracked_next(const struct np_tracked *tracked, u64 *cursor, u64 *page)
{
	const struct np_scan *scan = &tracked->scan;
	const u8 *changed;

	if (*cursor < tracked->nr_marked) {
		*page = tracked->marked[(*cursor)++];
		return true;
	}
	changed = scan->region ? memchr(scan->changed + *cursor, 1, scan->nr_pages - *cursor) :
				 NULL;
	if (!changed)
		return false;
	*page = changed - scan->changed;
	*cursor = *page + 1;
	return true;
}

void np_tracked_forget(struct np_tracked *tracked)
{
	while (tracked->nr_marked)
		tracked->is_marked[tracked->marked[--tracked->nr_marked] / 8] = 0;
	if (tracked->scan.region)
		memset(tracked->scan.changed, 0, tracked->scan.nr_pages);
}
