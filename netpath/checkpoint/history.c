// SPDX-License-Identifier: MIT
/* Opening a log, and learning its checkpoints from the headers of its records. */
#include <sodium.h>
#include <sys/file.h>

#include "checkpoint/history.h"

#define DEFAULT_KEEP  4
#define LOAD_ATTEMPTS 8
/* Releases that would let a replaced primary back in refuse this version. */
#define TENURE_VERSION 2
#define TENURE_OFFSET  8 /* in the settings */
#define IF_RUINED      "remove it to start afresh"

static const struct np_disk_log_kind kind = { "NPCHECK", "a checkpoint log", IF_RUINED,
					      NP_PACK_PAYLOAD, TENURE_VERSION - 1 };

static void forget_points(struct np_history *history)
{
	while (history->count)
		np_point_free(&history->points[--history->count]);
	np_point_free(&history->draft);
}

static int load_layout(struct np_history *history, struct netpath_error *err)
{
	struct np_point *draft = &history->draft;
	struct np_reader payload = { history->bounce.bytes + NP_RECORD_HEADER };
	int ret;

	if (!draft->nr_records || draft->records->type != NP_RECORD_LAYOUT)
		return -EBADMSG;
	ret = np_disk_log_read(&history->log, draft->records, history->bounce.bytes, err);
	if (ret)
		return ret;
	payload.left = draft->records->length;
	draft->layout = calloc(1, sizeof(*draft->layout));
	ret = draft->layout ? np_layout_get(&payload, draft->layout) : -ENOMEM;
	if (ret == -ENOMEM)
		return np_fail_nomem(err);
	/* This also bounds what a replay allocates. */
	return draft->layout->bytes > draft->nr_records * NP_PACK_BYTES ? -EBADMSG : ret;
}

/*
 * A commit record is gone. If it replaced checkpoints, those must not come back.
 * The head knows the number of the last one that did.
 */
static void lose_commit(struct np_history *history, u64 first_lost)
{
	struct np_reader settings = { history->log.settings, NP_LOG_SETTINGS };
	bool may_have_replaced = first_lost < np_get(&settings, 8);

	for (size_t i = 0; i < history->count && may_have_replaced; i++)
		history->points[i].damaged = true;
}

/* The draft has the records since the last sound commit, after which number @first came. */
static int load_commit(struct np_history *history, const struct np_disk_record *record, u64 first,
		       struct netpath_error *err)
{
	struct np_reader payload = { history->bounce.bytes + NP_RECORD_HEADER, record->length };
	int ret = np_disk_log_read(&history->log, record, history->bounce.bytes, err);
	struct np_point *draft = &history->draft;
	size_t below, strays = 0;
	u64 own;

	if (ret)
		return ret;
	np_stamp_get(&payload, &draft->stamp);
	own = np_get(&payload, 8);
	draft->bytes = np_get(&payload, 8);
	if (payload.bad || own > record->number - first)
		return -EBADMSG;
	draft->follows_loss = own < record->number - first;
	if (draft->follows_loss)
		lose_commit(history, first);
	while (strays < draft->nr_records && draft->records[strays].number < record->number - own)
		strays++;
	draft->nr_records -= strays;
	if (strays)
		memmove(draft->records, draft->records + strays,
			draft->nr_records * sizeof(*record));

	ret = np_draft_make_room(history, err) ?:
		      draft->stamp.parent      ? 0 :
						 load_layout(history, err);
	if (ret && ret != -EBADMSG)
		return ret;
	draft->damaged = !np_draft_place(history, &draft->stamp, &below) || ret ||
			 draft->nr_records != own;
	np_draft_push(history, below);
	return 0;
}

int np_history_reload(struct np_history *history, struct netpath_error *err)
{
	struct np_disk_log_cursor cursor = {};
	struct np_disk_record record;
	u64 first = 0;
	int ret;

	forget_points(history);
	while ((ret = np_disk_log_next(&history->log, &cursor, &record, err)) > 0) {
		if (record.type == NP_RECORD_COMMIT)
			ret = load_commit(history, &record, first, err);
		else
			ret = np_draft_note(history, &record, err);
		if (ret && ret != -EBADMSG)
			break;
		if (!ret && record.type == NP_RECORD_COMMIT)
			first = record.number + 1;
	}
	np_point_free(&history->draft);
	history->lost_tail = first != history->log.committed.nr_records;
	if (history->lost_tail)
		lose_commit(history, first);
	return ret;
}

static int load(struct np_history *history, struct netpath_error *err)
{
	struct np_disk_log *log = &history->log;
	int ret;

	if (!history->file.size) {
		np_disk_log_create(log, &history->file, &kind);
		return history->read_only ? 0 : np_disk_log_commit(log, err);
	}
	/* A writer can compact it under a reader. */
	for (int attempt = 0; attempt < LOAD_ATTEMPTS; attempt++) {
		ret = np_disk_log_load(log, &history->file, &kind, err) ?:
			      np_history_reload(history, err);
		if (ret || !history->read_only || !np_disk_log_was_rewritten(log))
			return ret;
	}
	return np_fail(err, -EAGAIN, "%s keeps being compacted; try again", history->file.name);
}

static void load_tenure(struct np_history *history)
{
	struct np_reader settings = { history->log.settings + TENURE_OFFSET,
				      NP_LOG_SETTINGS - TENURE_OFFSET };

	history->tenure.log = np_get(&settings, 8);
	history->tenure.holder = np_get(&settings, 8);
	history->tenure.since = np_get(&settings, 8);
}

int np_history_hand_over(struct np_history *history, u64 holder, u64 since,
			 struct netpath_error *err)
{
	struct np_disk_log *log = &history->log;
	const struct np_disk_log before = *log;
	u8 *at = log->settings + TENURE_OFFSET;
	u64 id = history->tenure.log;
	int ret;

	while (!id)
		randombytes_buf(&id, sizeof(id));
	np_put(&at, id, 8);
	np_put(&at, holder, 8);
	np_put(&at, since, 8);
	log->version = TENURE_VERSION;
	ret = np_disk_log_commit(log, err);
	if (ret)
		memcpy(log->settings, before.settings, sizeof(log->settings));
	load_tenure(history);
	return ret;
}

int np_history_open(struct netpath_ctx *ctx, const char *path,
		    const struct netpath_checkpoint_opts *opts, struct np_history **opened,
		    struct netpath_error *err)
{
	struct np_history *history = calloc(1, sizeof(*history));
	int ret;

	if (!history)
		return np_fail_nomem(err);
	history->ctx = ctx;
	history->read_only = opts->flags & NETPATH_CHECKPOINT_READ_ONLY;
	history->keep = opts->keep ?: DEFAULT_KEEP;
	history->slack = opts->slack;
	ret = np_file_open(&history->file, path, history->read_only ? NP_FILE_READ : NP_FILE_CREATE,
			   err);
	if (!ret && history->file.is_device)
		ret = np_fail(err, -EMEDIUMTYPE, "%s is a device; a checkpoint log needs a file",
			      history->file.name);
	if (!ret)
		ret = np_disk_bounce_alloc(&history->bounce, ctx, NP_PACK_BUFFER, err) ?:
			      load(history, err);
	if (ret) {
		np_history_close(history);
		return ret;
	}
	load_tenure(history);
	if (history->lost_tail)
		np_disk_warn(history->ctx, "%s is damaged: its newest checkpoints are gone",
			     history->file.name);
	if (!history->read_only)
		np_disk_log_abort(&history->log);
	*opened = history;
	return 0;
}

void np_history_close(struct np_history *history)
{
	if (!history)
		return;
	forget_points(history);
	free(history->points);
	np_disk_bounce_free(&history->bounce);
	np_file_close(&history->file);
	free(history);
}

int np_history_check_writable(const struct np_history *history, struct netpath_error *err)
{
	if (history->read_only)
		return np_fail(err, -EROFS, "%s was opened only for reading", history->file.name);
	if (history->drafting)
		return np_fail(err, -EBUSY, "a checkpoint is being received; try again");
	return 0;
}

/* A writer that opens the log just then waits for the lock. */
bool np_history_has_writer(const struct np_history *history)
{
	return flock(history->file.fd, LOCK_SH | LOCK_NB) || flock(history->file.fd, LOCK_UN);
}

size_t np_history_seek(const struct np_history *history, u64 epoch)
{
	size_t low = 0, high = history->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (history->points[middle].stamp.epoch < epoch)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int np_history_find(struct np_history *history, u64 epoch, struct np_point **point,
		    struct netpath_error *err)
{
	const char *name = history->file.name;
	size_t index;

	if (epoch == NETPATH_CHECKPOINT_LATEST && history->count && !history->lost_tail)
		epoch = history->points[history->count - 1].stamp.epoch;
	index = np_history_seek(history, epoch);
	if (!history->count && history->lost_tail)
		return np_fail(err, -EBADMSG,
			       "%s is damaged: all its checkpoints are gone; " IF_RUINED, name);
	if (index == history->count && history->lost_tail)
		return np_fail(
			err, -EBADMSG,
			"%s is damaged: the checkpoints after epoch %llu are gone; name an epoch up to that",
			name, history->points[history->count - 1].stamp.epoch);
	if (!history->count)
		return np_fail(err, -ENOENT, "%s has no checkpoint yet", name);
	if (index < history->count && history->points[index].stamp.epoch != epoch &&
	    history->points[index].follows_loss)
		return np_fail(
			err, -EBADMSG,
			"%s is damaged: a checkpoint before epoch %llu is gone; name another", name,
			history->points[index].stamp.epoch);
	if (index == history->count || history->points[index].stamp.epoch != epoch)
		return np_fail(err, -ENOENT,
			       "%s has no checkpoint %llu; its epochs go from %llu to %llu", name,
			       epoch, history->points->stamp.epoch,
			       history->points[history->count - 1].stamp.epoch);
	*point = &history->points[index];
	if ((*point)->damaged)
		return np_fail(
			err, -EBADMSG,
			"%s is damaged: checkpoint %llu, or one that it builds on, is not intact; try an earlier one",
			name, epoch);
	return 0;
}
