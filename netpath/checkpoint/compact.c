// SPDX-License-Identifier: MIT
/* Rewriting a log: the oldest checkpoint that stays becomes a full copy, and the rest follow. */
#include "checkpoint/log.h"

#define MIN_SLACK (16 * MiB)

struct fold {
	struct np_visitor visitor;
	struct np_checkpoint_log *log;
	const struct np_layout *layout;
	u8 *buffer;
	struct np_pack pack;
};

static int write_pack(struct fold *fold, struct netpath_error *err)
{
	struct np_disk_record record;
	int ret = np_append_pages(&fold->log->disk, &fold->pack, fold->buffer, &record, err);

	fold->pack.count = 0;
	fold->pack.bytes = 0;
	return ret;
}

static int fold_pages(struct np_visitor *visitor, const struct np_page_range *range, u64 at,
		      struct netpath_error *err)
{
	struct fold *fold = container_of(visitor, struct fold, visitor);
	int ret = 0;

	for (u32 done = 0, taken; done < range->length && !ret; done += taken) {
		u8 *to = fold->buffer + NP_RECORD_HEADER + fold->pack.bytes;

		taken = np_pack_add(&fold->pack, fold->layout, range->region, range->offset + done,
				    range->length - done);
		memcpy(to, fold->log->bounce.bytes + at + done, taken);
		if (!taken)
			ret = write_pack(fold, err);
	}
	return ret;
}

static int write_folded(struct np_checkpoint_log *log, struct np_checkpoint *checkpoint,
			struct netpath_error *err)
{
	struct fold *fold = calloc(1, sizeof(*fold));
	u8 *buffer = aligned_alloc(NP_SECTOR, NP_PACK_BUFFER);
	struct np_stamp stamp = checkpoint->stamp;
	struct np_disk_record record;
	int ret;

	stamp.parent = 0;
	ret = fold && buffer ?
		      np_append_layout(&log->disk, checkpoint->layout, buffer, &record, err) :
		      np_fail_nomem(err);
	if (!ret) {
		fold->visitor.pages = fold_pages;
		fold->log = log;
		fold->layout = checkpoint->layout;
		fold->buffer = buffer;
		ret = np_checkpoint_log_replay(log, checkpoint, &fold->visitor, err) ?:
			      write_pack(fold, err);
	}
	if (!ret)
		ret = np_append_commit(&log->disk, &stamp, 0, checkpoint->layout->bytes, buffer,
				       err);
	free(buffer);
	free(fold);
	return ret;
}

static int write_unchanged(struct np_checkpoint_log *log, struct np_checkpoint *checkpoint,
			   struct netpath_error *err)
{
	struct np_disk_log *disk = &log->disk;
	u64 first = disk->pending.nr_records;
	u8 *buffer = log->bounce.bytes;
	struct np_disk_record record;
	int ret = 0;

	if (!checkpoint->stamp.parent)
		ret = np_append_layout(disk, checkpoint->layout, buffer, &record, err);
	for (size_t i = !checkpoint->stamp.parent; i < checkpoint->nr_records && !ret; i++)
		ret = np_checkpoint_log_read(log, checkpoint, i, err) ?:
			      np_append_pages(disk, &log->pack, buffer, &record, err);
	return ret   ?:
		       np_append_commit(disk, &checkpoint->stamp, first, checkpoint->bytes, buffer,
					err);
}

/* At most: with a range for each page, and with records that are half full. */
static u64 folded_size(const struct np_layout *layout)
{
	u64 pages = 0, records;

	for (u32 i = 0; i < layout->count; i++)
		pages += DIV_ROUND_UP(layout->regions[i].length, layout->regions[i].page_size);
	records = 2 * layout->bytes / NP_PACK_BYTES + pages / NP_PACK_RANGES + 1;
	return layout->bytes + pages * NP_RANGE_BYTES + records * 2 * NP_SECTOR +
	       2 * np_record_size(layout->count * sizeof(*layout->regions)) + 2 * NP_SECTOR;
}

/*
 * The first checkpoint that stays, or the count if the newest is damaged. @bytes is their size.
 * Damaged ones neither stay nor count; what follows them is a full copy.
 */
static size_t choose(const struct np_checkpoint_log *log, u64 *bytes)
{
	size_t first = log->count, kept = 0;

	*bytes = 0;
	if (first && log->checkpoints[first - 1].damaged)
		return first;
	for (size_t i = log->count; i-- && kept < log->keep;) {
		if (log->checkpoints[i].damaged)
			continue;
		*bytes += log->checkpoints[i].disk_bytes;
		first = i;
		kept++;
	}
	if (first < log->count)
		*bytes += folded_size(log->checkpoints[first].layout) -
			  log->checkpoints[first].disk_bytes;
	return first;
}

static int rewrite(struct np_checkpoint_log *log, size_t first, u64 bytes,
		   struct netpath_error *err)
{
	struct np_disk_log *disk = &log->disk;
	int ret;

	np_disk_log_rewrite(disk, bytes);
	ret = write_folded(log, &log->checkpoints[first], err);
	for (size_t i = first + 1; i < log->count && !ret; i++)
		if (!log->checkpoints[i].damaged)
			ret = write_unchanged(log, &log->checkpoints[i], err);
	if (ret) {
		np_disk_log_abort(disk);
		return ret;
	}
	/* Nothing in the new log was ever replaced. */
	memset(disk->settings, 0, sizeof(u64));
	return np_disk_log_commit(disk, err) ?: np_checkpoint_log_reload(log, err);
}

int np_checkpoint_log_compact(struct np_checkpoint_log *log, struct netpath_error *err)
{
	int ret = np_checkpoint_log_check_writable(log, err);
	struct np_checkpoint *newest;
	size_t first;
	u64 bytes;

	if (ret || (!log->count && !log->lost_tail))
		return ret;
	first = choose(log, &bytes);
	return np_checkpoint_log_find(log, NETPATH_CHECKPOINT_LATEST, &newest, err) ?:
		       rewrite(log, first, bytes, err);
}

void np_checkpoint_log_tidy(struct np_checkpoint_log *log)
{
	u64 bytes, slack, size = np_disk_log_bytes(&log->disk);
	size_t first = choose(log, &bytes);
	struct netpath_error why;

	if (first == log->count || size < log->compact_above)
		return;
	slack = log->slack ?: max_u64(log->checkpoints[first].layout->bytes, MIN_SLACK);
	if (size <= bytes || size - bytes < slack)
		return;
	log->compact_above = 0;
	if (!np_checkpoint_log_compact(log, &why) || why.code == -EINTR)
		return;
	/* After damage, the next checkpoint is a full copy. */
	if (why.code != -EBADMSG)
		log->compact_above = size + slack;
	np_disk_warn(log->ctx, "cannot compact: %s", why.message);
}
