// SPDX-License-Identifier: MIT
/* Base plus deltas. They are read newest first, so that each page is copied only once. */
#include "checkpoint/history.h"

struct replay {
	struct np_history *history;
	struct np_visitor *visitor;
	const struct np_layout *layout;
	u64 *first_page; /* of each region, in @seen */
	u8 *seen; /* a bit for each page */
	u64 missing; /* bytes */
};

static void mark_damaged(struct np_history *history, struct np_point *point)
{
	do
		point->damaged = true;
	while (++point < history->points + history->count && point->stamp.parent);
}

int np_history_read(struct np_history *history, struct np_point *point, size_t record,
		    struct netpath_error *err)
{
	int ret = np_read_pages(&history->log, &point->records[record], point->layout,
				history->bounce.bytes, &history->pack, err);

	if (ret != -EBADMSG)
		return ret;
	if (history->read_only && np_disk_log_was_rewritten(&history->log))
		return np_fail(err, -EAGAIN, "%s was compacted while it was read; open it again",
			       history->file.name);
	mark_damaged(history, point);
	return np_fail(err, ret, "%s; checkpoint %llu is lost, with those that build on it",
		       err ? err->message : "", point->stamp.epoch);
}

static bool see(struct replay *replay, u64 page)
{
	bool is_new = !(replay->seen[page / 8] & 1 << page % 8);

	replay->seen[page / 8] |= 1 << page % 8;
	return is_new;
}

static int visit_run(struct replay *replay, const struct np_run *run, u64 at,
		     struct netpath_error *err)
{
	u32 page_size = replay->layout->regions[run->region].page_size;
	u64 page = replay->first_page[run->region] + run->offset / page_size;
	int ret = 0;

	for (u64 start = 0, end; start < run->length && !ret; start = end + page_size) {
		struct np_run fresh = { run->region, 0, run->offset + start };

		for (end = start; end < run->length && see(replay, page++);)
			end += page_size;
		fresh.length = min_u64(end, run->length) - start;
		replay->missing -= fresh.length;
		if (fresh.length && replay->visitor)
			ret = replay->visitor->pages(replay->visitor, &fresh, at + start, err);
	}
	return ret;
}

static int visit_point(struct replay *replay, struct np_point *point, struct netpath_error *err)
{
	const struct np_pack *pack = &replay->history->pack;
	struct np_visitor *visitor = replay->visitor;
	int ret = 0;

	for (size_t record = !point->stamp.parent; record < point->nr_records && !ret; record++) {
		u64 at = NP_RECORD_HEADER;

		ret = np_history_read(replay->history, point, record, err);
		for (u32 i = 0; !ret && i < pack->count; at += pack->runs[i++].length)
			ret = visit_run(replay, &pack->runs[i], at, err);
		if (!ret && visitor && visitor->flush)
			ret = visitor->flush(visitor, err);
	}
	return ret;
}

static int visit_chain(struct replay *replay, struct np_point *point, struct netpath_error *err)
{
	int ret;

	while (!(ret = visit_point(replay, point, err)) && point->stamp.parent)
		point--;
	if (ret || !replay->missing)
		return ret;
	mark_damaged(replay->history, point);
	return np_fail(err, -EBADMSG, "%s is damaged: the full copy at epoch %llu lacks pages",
		       replay->history->file.name, point->stamp.epoch);
}

int np_history_replay(struct np_history *history, struct np_point *point,
		      struct np_visitor *visitor, struct netpath_error *err)
{
	const struct np_layout *layout = point->layout;
	struct replay replay = { history, visitor, layout, calloc(layout->count, sizeof(u64)),
				 .missing = layout->bytes };
	u64 pages = 0;
	int ret;

	for (u32 i = 0; replay.first_page && i < layout->count; i++) {
		replay.first_page[i] = pages;
		pages += DIV_ROUND_UP(layout->regions[i].length, layout->regions[i].page_size);
	}
	replay.seen = calloc(pages / 8 + 1, 1);
	ret = replay.first_page && replay.seen ? visit_chain(&replay, point, err) :
						 np_fail_nomem(err);
	free(replay.seen);
	free(replay.first_page);
	return ret;
}
