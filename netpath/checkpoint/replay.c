// SPDX-License-Identifier: MIT
/* Base plus deltas. They are read newest first, so that each page is copied only once. */
#include "checkpoint/log.h"

struct replay {
	struct np_checkpoint_log *log;
	struct np_visitor *visitor;
	const struct np_layout *layout;
	u64 *first_page; /* of each region, in @seen */
	u8 *seen; /* a bit for each page */
	u64 missing; /* bytes */
};

static void mark_damaged(struct np_checkpoint_log *log, struct np_checkpoint *checkpoint)
{
	do
		checkpoint->damaged = true;
	while (++checkpoint < log->checkpoints + log->count && checkpoint->stamp.parent);
}

int np_checkpoint_log_read(struct np_checkpoint_log *log, struct np_checkpoint *checkpoint,
			   size_t record, struct netpath_error *err)
{
	int ret = np_interrupted(err) ?:
					np_read_pages(&log->disk, &checkpoint->records[record],
						      checkpoint->layout, log->bounce.bytes, &log->pack, err);

	if (ret != -EBADMSG)
		return ret;
	if (log->read_only && np_disk_log_was_rewritten(&log->disk))
		return np_fail(err, -EAGAIN, "%s was compacted while it was read; open it again",
			       log->file.name);
	mark_damaged(log, checkpoint);
	return np_fail(err, ret, "%s; checkpoint %llu is lost, with those that build on it",
		       err ? err->message : "", checkpoint->stamp.epoch);
}

static bool see(struct replay *replay, u64 page)
{
	bool is_new = !(replay->seen[page / 8] & 1 << page % 8);

	replay->seen[page / 8] |= 1 << page % 8;
	return is_new;
}

static int visit_range(struct replay *replay, const struct np_page_range *range, u64 at,
		       struct netpath_error *err)
{
	u32 page_size = replay->layout->regions[range->region].page_size;
	u64 page = replay->first_page[range->region] + range->offset / page_size;
	int ret = 0;

	for (u64 start = 0, end; start < range->length && !ret; start = end + page_size) {
		struct np_page_range fresh = { range->region, 0, range->offset + start };

		for (end = start; end < range->length && see(replay, page++);)
			end += page_size;
		fresh.length = min_u64(end, range->length) - start;
		replay->missing -= fresh.length;
		if (fresh.length && replay->visitor)
			ret = replay->visitor->pages(replay->visitor, &fresh, at + start, err);
	}
	return ret;
}

static int visit_checkpoint(struct replay *replay, struct np_checkpoint *checkpoint,
			    struct netpath_error *err)
{
	const struct np_pack *pack = &replay->log->pack;
	struct np_visitor *visitor = replay->visitor;
	int ret = 0;

	for (size_t record = !checkpoint->stamp.parent; record < checkpoint->nr_records && !ret;
	     record++) {
		u64 at = NP_RECORD_HEADER;

		ret = np_checkpoint_log_read(replay->log, checkpoint, record, err);
		for (u32 i = 0; !ret && i < pack->count; at += pack->ranges[i++].length)
			ret = visit_range(replay, &pack->ranges[i], at, err);
		if (!ret && visitor && visitor->flush)
			ret = visitor->flush(visitor, err);
	}
	return ret;
}

static int visit_chain(struct replay *replay, struct np_checkpoint *checkpoint,
		       struct netpath_error *err)
{
	int ret;

	while (!(ret = visit_checkpoint(replay, checkpoint, err)) && checkpoint->stamp.parent)
		checkpoint--;
	if (ret || !replay->missing)
		return ret;
	mark_damaged(replay->log, checkpoint);
	return np_fail(err, -EBADMSG, "%s is damaged: the full copy at epoch %llu lacks pages",
		       replay->log->file.name, checkpoint->stamp.epoch);
}

int np_checkpoint_log_replay(struct np_checkpoint_log *log, struct np_checkpoint *checkpoint,
			     struct np_visitor *visitor, struct netpath_error *err)
{
	const struct np_layout *layout = checkpoint->layout;
	struct replay replay = { log, visitor, layout, calloc(layout->count, sizeof(u64)),
				 .missing = layout->bytes };
	u64 pages = 0;
	int ret;

	for (u32 i = 0; replay.first_page && i < layout->count; i++) {
		replay.first_page[i] = pages;
		pages += DIV_ROUND_UP(layout->regions[i].length, layout->regions[i].page_size);
	}
	replay.seen = calloc(pages / 8 + 1, 1);
	ret = replay.first_page && replay.seen ? visit_chain(&replay, checkpoint, err) :
						 np_fail_nomem(err);
	free(replay.seen);
	free(replay.first_page);
	return ret;
}
