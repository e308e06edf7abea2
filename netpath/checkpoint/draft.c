// SPDX-License-Identifier: MIT
/* The checkpoint that is being added to a history. */
#include "checkpoint/history.h"

void np_point_free(struct np_point *point)
{
	if (point->layout && !point->stamp.parent) {
		free(point->layout->regions);
		free(point->layout);
	}
	free(point->records);
	*point = (struct np_point){};
}

bool np_draft_place(const struct np_history *history, const struct np_stamp *stamp, size_t *below)
{
	*below = np_history_seek(history, stamp->epoch);
	for (size_t i = *below; stamp->parent && i--;) {
		if (history->points[i].stamp.id == stamp->parent) {
			*below = i + 1;
			return !history->points[i].damaged;
		}
	}
	return !stamp->parent;
}

int np_draft_note(struct np_history *history, const struct np_disk_record *record,
		  struct netpath_error *err)
{
	struct np_point *draft = &history->draft;
	struct np_disk_record *records =
		np_grow(draft->records, &draft->capacity, draft->nr_records + 1, sizeof(*records));

	if (!records)
		return np_fail_nomem(err);
	records[draft->nr_records++] = *record;
	draft->records = records;
	draft->disk_bytes += np_record_size(record->length) * (1 + record->has_twin);
	return 0;
}

int np_draft_make_room(struct np_history *history, struct netpath_error *err)
{
	struct np_point *points =
		np_grow(history->points, &history->capacity, history->count + 1, sizeof(*points));

	if (!points)
		return np_fail_nomem(err);
	history->points = points;
	return 0;
}

void np_draft_push(struct np_history *history, size_t below)
{
	struct np_point *draft = &history->draft;

	while (history->count > below)
		np_point_free(&history->points[--history->count]);
	if (draft->stamp.parent && !draft->damaged)
		draft->layout = history->points[below - 1].layout;
	/* Its commit record, and the twin. */
	draft->disk_bytes += 2 * NP_SECTOR;
	history->points[history->count++] = *draft;
	*draft = (struct np_point){};
}

void np_draft_abort(struct np_history *history)
{
	if (!history->drafting)
		return;
	np_point_free(&history->draft);
	np_disk_log_abort(&history->log);
	history->drafting = false;
}

static int abort_if(struct np_history *history, int ret)
{
	if (ret)
		np_draft_abort(history);
	return ret;
}

/* Compaction would soon drop a region for good that the new checkpoints lack. */
static int check_regions(const struct np_history *history, const struct np_layout *layout,
			 struct netpath_error *err)
{
	const struct np_layout *saved = NULL;

	for (size_t i = history->count; i && !saved; i--)
		saved = history->points[i - 1].layout;
	for (u32 i = 0; saved && i < saved->count; i++) {
		const struct netpath_checkpoint_region *region = &saved->regions[i];
		u32 index = np_layout_find(layout, region->name);

		if (index == layout->count || layout->regions[index].length != region->length)
			return np_fail(
				err, -EINVAL,
				"%s has checkpoints of region '%s' with %llu bytes, which this one lacks; use another log",
				history->file.name, region->name, (u64)region->length);
	}
	return 0;
}

int np_draft_check(const struct np_history *history, const struct np_stamp *stamp,
		   const struct np_layout *layout, u64 replace_from, struct netpath_error *err)
{
	size_t below;

	if (!np_draft_place(history, stamp, &below))
		return np_fail(err, -ESTALE, "the checkpoint that this delta builds on is missing");
	if (below < history->count && history->points[below].stamp.epoch < replace_from)
		return np_fail(
			err, -EINVAL,
			"%s already goes up to epoch %llu; restore from it first, or use a higher epoch",
			history->file.name, history->points[history->count - 1].stamp.epoch);
	if (!stamp->parent && replace_from == NP_REPLACE_NONE)
		return check_regions(history, layout, err);
	return 0;
}

static int start(struct np_history *history, struct np_layout *layout, struct netpath_error *err)
{
	struct np_point *draft = &history->draft;
	struct np_disk_record record;
	size_t below;

	np_draft_place(history, &draft->stamp, &below);
	if (draft->stamp.parent) {
		draft->layout = history->points[below - 1].layout;
		return 0;
	}
	draft->layout = malloc(sizeof(*layout));
	if (!draft->layout)
		return np_fail_nomem(err);
	*draft->layout = *layout;
	*layout = (struct np_layout){};
	return np_append_layout(&history->log, draft->layout, history->bounce.bytes, &record, err) ?:
		       np_draft_note(history, &record, err);
}

int np_draft_begin(struct np_history *history, const struct np_stamp *stamp,
		   struct np_layout *layout, struct netpath_error *err)
{
	history->drafting = true;
	history->draft.stamp = *stamp;
	return abort_if(history, start(history, layout, err));
}

int np_draft_pages(struct np_history *history, const struct np_pack *pack, u8 *buffer,
		   struct netpath_error *err)
{
	struct np_disk_record record;

	history->draft.bytes += pack->bytes;
	return abort_if(history, np_append_pages(&history->log, pack, buffer, &record, err) ?:
					 np_draft_note(history, &record, err));
}

int np_draft_commit(struct np_history *history, struct netpath_error *err)
{
	struct np_disk_log *log = &history->log;
	struct np_point *draft = &history->draft;
	u8 *settings = log->settings;
	size_t below;
	int ret;

	if (np_file_was_removed(&history->file))
		return abort_if(history,
				np_fail(err, -ESTALE, "%s was removed while in use; open a new log",
					history->file.name));
	/* A replay since the start may have found the base damaged. */
	if (!np_draft_place(history, &draft->stamp, &below))
		return abort_if(
			history,
			np_fail(err, -EBADMSG,
				"%s is damaged where this delta builds on it; commit again for a full copy",
				history->file.name));
	ret = np_draft_make_room(history, err) ?:
		      np_append_commit(log, &draft->stamp, log->committed.nr_records, draft->bytes,
				       history->bounce.bytes, err);
	if (!ret && below < history->count)
		np_put(&settings, log->draft.nr_records, 8);
	ret = abort_if(history, ret ?: np_disk_log_commit(log, err));
	if (ret)
		return ret;
	np_draft_push(history, below);
	history->drafting = false;
	history->lost_tail = false;
	return 0;
}
