// SPDX-License-Identifier: MIT
/* Rewriting a log: the oldest checkpoint that stays becomes a full copy, and the rest follow. */
#include "checkpoint/history.h"

#define MIN_SLACK (16 * MiB)

struct fold {
	struct np_visitor visitor;
	struct np_history *history;
	const struct np_layout *layout;
	u8 *buffer;
	struct np_pack pack;
};

static int write_pack(struct fold *fold, struct netpath_error *err)
{
	struct np_disk_record record;
	int ret = np_append_pages(&fold->history->log, &fold->pack, fold->buffer, &record, err);

	fold->pack.count = 0;
	fold->pack.bytes = 0;
	return ret;
}

static int fold_pages(struct np_visitor *visitor, const struct np_run *run, u64 at,
		      struct netpath_error *err)
{
	struct fold *fold = container_of(visitor, struct fold, visitor);
	int ret = 0;

	for (u32 done = 0, taken; done < run->length && !ret; done += taken) {
		u8 *to = fold->buffer + NP_RECORD_HEADER + fold->pack.bytes;

		taken = np_pack_add(&fold->pack, fold->layout, run->region, run->offset + done,
				    run->length - done);
		memcpy(to, fold->history->bounce.bytes + at + done, taken);
		if (!taken)
			ret = write_pack(fold, err);
	}
	return ret;
}

static int write_folded(struct np_history *history, struct np_point *point,
			struct netpath_error *err)
{
	struct fold *fold = calloc(1, sizeof(*fold));
	u8 *buffer = aligned_alloc(NP_SECTOR, NP_PACK_BUFFER);
	struct np_stamp stamp = point->stamp;
	struct np_disk_record record;
	int ret;

	stamp.parent = 0;
	ret = fold && buffer ?
		      np_append_layout(&history->log, point->layout, buffer, &record, err) :
		      np_fail_nomem(err);
	if (!ret) {
		fold->visitor.pages = fold_pages;
		fold->history = history;
		fold->layout = point->layout;
		fold->buffer = buffer;
		ret = np_history_replay(history, point, &fold->visitor, err) ?:
									       write_pack(fold, err);
	}
	if (!ret)
		ret = np_append_commit(&history->log, &stamp, 0, point->layout->bytes, buffer, err);
	free(buffer);
	free(fold);
	return ret;
}

static int write_unchanged(struct np_history *history, struct np_point *point,
			   struct netpath_error *err)
{
	struct np_disk_log *log = &history->log;
	u64 first = log->draft.nr_records;
	u8 *buffer = history->bounce.bytes;
	struct np_disk_record record;
	int ret = 0;

	if (!point->stamp.parent)
		ret = np_append_layout(log, point->layout, buffer, &record, err);
	for (size_t i = !point->stamp.parent; i < point->nr_records && !ret; i++)
		ret = np_history_read(history, point, i, err) ?:
			      np_append_pages(log, &history->pack, buffer, &record, err);
	return ret ?: np_append_commit(log, &point->stamp, first, point->bytes, buffer, err);
}

/* At most: with a run for each page, and with records that are half full. */
static u64 folded_size(const struct np_layout *layout)
{
	u64 pages = 0, records;

	for (u32 i = 0; i < layout->count; i++)
		pages += DIV_ROUND_UP(layout->regions[i].length, layout->regions[i].page_size);
	records = 2 * layout->bytes / NP_PACK_BYTES + pages / NP_PACK_RUNS + 1;
	return layout->bytes + pages * NP_RUN_BYTES + records * 2 * NP_SECTOR +
	       2 * np_record_size(layout->count * sizeof(*layout->regions)) + 2 * NP_SECTOR;
}

/*
 * The first point that stays, or the count if the newest is damaged. @bytes is their size.
 * Damaged ones neither stay nor count; what follows them is a full copy.
 */
static size_t choose(const struct np_history *history, u64 *bytes)
{
	size_t first = history->count, kept = 0;

	*bytes = 0;
	if (first && history->points[first - 1].damaged)
		return first;
	for (size_t i = history->count; i-- && kept < history->keep;) {
		if (history->points[i].damaged)
			continue;
		*bytes += history->points[i].disk_bytes;
		first = i;
		kept++;
	}
	if (first < history->count)
		*bytes += folded_size(history->points[first].layout) -
			  history->points[first].disk_bytes;
	return first;
}

static int rewrite(struct np_history *history, size_t first, u64 bytes, struct netpath_error *err)
{
	struct np_disk_log *log = &history->log;
	u8 settings[NP_LOG_SETTINGS];
	int ret;

	np_disk_log_rewrite(log, bytes);
	ret = write_folded(history, &history->points[first], err);
	for (size_t i = first + 1; i < history->count && !ret; i++)
		if (!history->points[i].damaged)
			ret = write_unchanged(history, &history->points[i], err);
	if (ret) {
		np_disk_log_abort(log);
		return ret;
	}
	/* Nothing in the new log was ever replaced. */
	memcpy(settings, log->settings, sizeof(settings));
	memset(log->settings, 0, sizeof(u64));
	ret = np_disk_log_commit(log, err);
	if (ret)
		memcpy(log->settings, settings, sizeof(settings));
	return ret ?: np_history_reload(history, err);
}

int np_history_compact(struct np_history *history, struct netpath_error *err)
{
	int ret = np_history_check_writable(history, err);
	struct np_point *newest;
	size_t first;
	u64 bytes;

	if (ret || (!history->count && !history->lost_tail))
		return ret;
	first = choose(history, &bytes);
	return np_history_find(history, NETPATH_CHECKPOINT_LATEST, &newest, err) ?:
		       rewrite(history, first, bytes, err);
}

void np_history_tidy(struct np_history *history)
{
	u64 bytes, slack, size = np_disk_log_bytes(&history->log);
	size_t first = choose(history, &bytes);
	struct netpath_error why;

	if (first == history->count || size < history->compact_above)
		return;
	slack = history->slack ?: max_u64(history->points[first].layout->bytes, MIN_SLACK);
	if (size <= bytes || size - bytes < slack)
		return;
	history->compact_above = 0;
	if (!np_history_compact(history, &why))
		return;
	/* After damage, the next checkpoint is a full copy. */
	if (why.code != -EBADMSG)
		history->compact_above = size + slack;
	np_disk_warn(history->ctx, "cannot compact: %s", why.message);
}
