// SPDX-License-Identifier: MIT
/* The checkpoint that is being added to a log. */
#include "checkpoint/log.h"

void np_checkpoint_free(struct np_checkpoint *checkpoint)
{
	if (checkpoint->layout && !checkpoint->stamp.parent) {
		free(checkpoint->layout->regions);
		free(checkpoint->layout);
	}
	free(checkpoint->records);
	*checkpoint = (struct np_checkpoint){};
}

bool np_transaction_place(const struct np_checkpoint_log *log, const struct np_stamp *stamp,
			  size_t *below)
{
	*below = np_checkpoint_log_seek(log, stamp->epoch);
	for (size_t i = *below; stamp->parent && i--;) {
		if (log->checkpoints[i].stamp.id == stamp->parent) {
			*below = i + 1;
			return !log->checkpoints[i].damaged;
		}
	}
	return !stamp->parent;
}

int np_transaction_note(struct np_checkpoint_log *log, const struct np_disk_record *record,
			struct netpath_error *err)
{
	struct np_checkpoint *transaction = &log->transaction;
	struct np_disk_record *records = np_grow(transaction->records, &transaction->capacity,
						 transaction->nr_records + 1, sizeof(*records));

	if (!records)
		return np_fail_nomem(err);
	records[transaction->nr_records++] = *record;
	transaction->records = records;
	transaction->disk_bytes += np_record_size(record->length) * (1 + record->has_twin);
	return 0;
}

int np_transaction_make_room(struct np_checkpoint_log *log, struct netpath_error *err)
{
	struct np_checkpoint *checkpoints =
		np_grow(log->checkpoints, &log->capacity, log->count + 1, sizeof(*checkpoints));

	if (!checkpoints)
		return np_fail_nomem(err);
	log->checkpoints = checkpoints;
	return 0;
}

void np_transaction_push(struct np_checkpoint_log *log, size_t below)
{
	struct np_checkpoint *transaction = &log->transaction;

	while (log->count > below)
		np_checkpoint_free(&log->checkpoints[--log->count]);
	if (transaction->stamp.parent && !transaction->damaged)
		transaction->layout = log->checkpoints[below - 1].layout;
	/* Its commit record, and the twin. */
	transaction->disk_bytes += 2 * NP_SECTOR;
	log->checkpoints[log->count++] = *transaction;
	*transaction = (struct np_checkpoint){};
}

void np_transaction_abort(struct np_checkpoint_log *log)
{
	if (!log->in_transaction)
		return;
	np_checkpoint_free(&log->transaction);
	np_disk_log_abort(&log->disk);
	log->in_transaction = false;
}

static int abort_if(struct np_checkpoint_log *log, int ret)
{
	if (ret)
		np_transaction_abort(log);
	return ret;
}

/* Compaction would soon drop a region for good that the new checkpoints lack. */
static int check_regions(const struct np_checkpoint_log *log, const struct np_layout *layout,
			 struct netpath_error *err)
{
	const struct np_layout *saved = NULL;

	for (size_t i = log->count; i && !saved; i--)
		saved = log->checkpoints[i - 1].layout;
	for (u32 i = 0; saved && i < saved->count; i++) {
		const struct netpath_checkpoint_region *region = &saved->regions[i];
		u32 index = np_layout_find(layout, region->full_name);

		if (index == layout->count || layout->regions[index].length != region->length)
			return np_fail(
				err, -EINVAL,
				"%s has checkpoints of region '%s' with %llu bytes, which this one lacks; use another log",
				log->file.name, region->full_name, (u64)region->length);
	}
	return 0;
}

int np_transaction_check(const struct np_checkpoint_log *log, const struct np_stamp *stamp,
			 const struct np_layout *layout, u64 replace_from,
			 struct netpath_error *err)
{
	size_t below;

	if (!np_transaction_place(log, stamp, &below))
		return np_fail(err, -ESTALE, "the checkpoint that this delta builds on is missing");
	if (below < log->count && log->checkpoints[below].stamp.epoch < replace_from)
		return np_fail(
			err, -EINVAL,
			"%s already goes up to epoch %llu; restore from it first, or use a higher epoch",
			log->file.name, log->checkpoints[log->count - 1].stamp.epoch);
	if (!stamp->parent && replace_from == NP_REPLACE_NONE)
		return check_regions(log, layout, err);
	return 0;
}

static int start(struct np_checkpoint_log *log, struct np_layout *layout, struct netpath_error *err)
{
	struct np_checkpoint *transaction = &log->transaction;
	struct np_disk_record record;
	size_t below;

	np_transaction_place(log, &transaction->stamp, &below);
	if (transaction->stamp.parent) {
		transaction->layout = log->checkpoints[below - 1].layout;
		return 0;
	}
	transaction->layout = malloc(sizeof(*layout));
	if (!transaction->layout)
		return np_fail_nomem(err);
	*transaction->layout = *layout;
	*layout = (struct np_layout){};
	return np_append_layout(&log->disk, transaction->layout, log->bounce.bytes, &record, err) ?:
		       np_transaction_note(log, &record, err);
}

int np_transaction_begin(struct np_checkpoint_log *log, const struct np_stamp *stamp,
			 struct np_layout *layout, struct netpath_error *err)
{
	log->in_transaction = true;
	log->transaction.stamp = *stamp;
	return abort_if(log, start(log, layout, err));
}

int np_transaction_pages(struct np_checkpoint_log *log, const struct np_pack *pack, u8 *buffer,
			 struct netpath_error *err)
{
	struct np_disk_record record;

	log->transaction.bytes += pack->bytes;
	return abort_if(log, np_append_pages(&log->disk, pack, buffer, &record, err) ?:
				     np_transaction_note(log, &record, err));
}

int np_transaction_commit(struct np_checkpoint_log *log, struct netpath_error *err)
{
	struct np_disk_log *disk = &log->disk;
	struct np_checkpoint *transaction = &log->transaction;
	u8 *settings = disk->settings;
	size_t below;
	int ret;

	if (np_file_was_removed(&log->file))
		return abort_if(log,
				np_fail(err, -ESTALE, "%s was removed while in use; open a new log",
					log->file.name));
	/* A replay since the start may have found the base damaged. */
	if (!np_transaction_place(log, &transaction->stamp, &below))
		return abort_if(
			log,
			np_fail(err, -EBADMSG,
				"%s is damaged where this delta builds on it; commit again for a full copy",
				log->file.name));
	ret = np_transaction_make_room(log, err) ?:
		      np_append_commit(disk, &transaction->stamp, disk->committed.nr_records,
				       transaction->bytes, log->bounce.bytes, err);
	if (!ret && below < log->count)
		np_put(&settings, disk->pending.nr_records, 8);
	ret = abort_if(log, ret ?: np_disk_log_commit(disk, err));
	if (ret)
		return ret;
	np_transaction_push(log, below);
	log->in_transaction = false;
	log->lost_tail = false;
	return 0;
}
