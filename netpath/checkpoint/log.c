// SPDX-License-Identifier: MIT
/* Opening a log, and learning its checkpoints from the headers of its records. */
#include <sodium.h>
#include <sys/file.h>

#include "checkpoint/log.h"

#define DEFAULT_KEEP  4
#define LOAD_ATTEMPTS 8
#define TENURE_OFFSET 8 /* in the settings */
#define IF_RUINED     "remove it to start afresh"

static const struct np_disk_log_kind kind = { "NPCHECK", "a checkpoint log", IF_RUINED,
					      NP_PACK_PAYLOAD, NP_LONG_NAMES_VERSION - 1 };

static void forget_checkpoints(struct np_checkpoint_log *log)
{
	while (log->count)
		np_checkpoint_free(&log->checkpoints[--log->count]);
	np_checkpoint_free(&log->transaction);
}

static int load_layout(struct np_checkpoint_log *log, struct netpath_error *err)
{
	struct np_checkpoint *transaction = &log->transaction;
	struct np_reader payload = { log->bounce.bytes + NP_RECORD_HEADER };
	int ret;

	if (!transaction->nr_records || transaction->records->type != NP_RECORD_LAYOUT)
		return -EBADMSG;
	ret = np_disk_log_read(&log->disk, transaction->records, log->bounce.bytes, err);
	if (ret)
		return ret;
	payload.left = transaction->records->length;
	transaction->layout = calloc(1, sizeof(*transaction->layout));
	ret = transaction->layout ? np_layout_get(&payload, transaction->layout) : -ENOMEM;
	if (ret == -ENOMEM)
		return np_fail_nomem(err);
	/* This also bounds what a replay allocates. */
	return transaction->layout->bytes > transaction->nr_records * NP_PACK_BYTES ? -EBADMSG :
										      ret;
}

/*
 * A commit record is gone. If it replaced checkpoints, those must not come back.
 * The head knows the number of the last one that did.
 */
static void lose_commit(struct np_checkpoint_log *log, u64 first_lost)
{
	struct np_reader settings = { log->disk.settings, NP_LOG_SETTINGS };
	bool may_have_replaced = first_lost < np_get(&settings, 8);

	for (size_t i = 0; i < log->count && may_have_replaced; i++)
		log->checkpoints[i].damaged = true;
}

/* The transaction has the records since the last sound commit, after which number @first came. */
static int load_commit(struct np_checkpoint_log *log, const struct np_disk_record *record,
		       u64 first, struct netpath_error *err)
{
	struct np_reader payload = { log->bounce.bytes + NP_RECORD_HEADER, record->length };
	int ret = np_disk_log_read(&log->disk, record, log->bounce.bytes, err);
	struct np_checkpoint *transaction = &log->transaction;
	size_t below, strays = 0;
	u64 own;

	if (ret)
		return ret;
	np_stamp_get(&payload, &transaction->stamp);
	own = np_get(&payload, 8);
	transaction->bytes = np_get(&payload, 8);
	if (payload.bad || own > record->number - first)
		return -EBADMSG;
	transaction->follows_loss = own < record->number - first;
	if (transaction->follows_loss)
		lose_commit(log, first);
	while (strays < transaction->nr_records &&
	       transaction->records[strays].number < record->number - own)
		strays++;
	transaction->nr_records -= strays;
	if (strays)
		memmove(transaction->records, transaction->records + strays,
			transaction->nr_records * sizeof(*record));

	ret = np_transaction_make_room(log, err) ?:
		      transaction->stamp.parent	 ? 0 :
						   load_layout(log, err);
	if (ret && ret != -EBADMSG)
		return ret;
	transaction->damaged = !np_transaction_place(log, &transaction->stamp, &below) || ret ||
			       transaction->nr_records != own;
	np_transaction_push(log, below);
	return 0;
}

int np_checkpoint_log_reload(struct np_checkpoint_log *log, struct netpath_error *err)
{
	struct np_disk_log_cursor cursor = {};
	struct np_disk_record record;
	u64 first = 0;
	int ret;

	forget_checkpoints(log);
	while ((ret = np_disk_log_next(&log->disk, &cursor, &record, err)) > 0) {
		if (record.type == NP_RECORD_COMMIT)
			ret = load_commit(log, &record, first, err);
		else
			ret = np_transaction_note(log, &record, err);
		/* An open log needs all its checkpoints. */
		if (!ret && !log->is_open)
			ret = np_interrupted(err);
		if (ret && ret != -EBADMSG)
			break;
		if (!ret && record.type == NP_RECORD_COMMIT)
			first = record.number + 1;
	}
	np_checkpoint_free(&log->transaction);
	log->lost_tail = first != log->disk.committed.nr_records;
	if (log->lost_tail)
		lose_commit(log, first);
	return ret;
}

static int load(struct np_checkpoint_log *log, struct netpath_error *err)
{
	struct np_disk_log *disk = &log->disk;
	int ret;

	if (!log->file.size) {
		np_disk_log_create(disk, &log->file, &kind);
		return log->read_only ? 0 : np_disk_log_commit(disk, err);
	}
	/* A writer can compact it under a reader. */
	for (int attempt = 0; attempt < LOAD_ATTEMPTS; attempt++) {
		ret = np_disk_log_load(disk, &log->file, &kind, err) ?:
			      np_checkpoint_log_reload(log, err);
		if (ret || !log->read_only || !np_disk_log_was_rewritten(disk))
			return ret;
	}
	return np_fail(err, -EAGAIN, "%s keeps being compacted; try again", log->file.name);
}

static void load_tenure(struct np_checkpoint_log *log)
{
	struct np_reader settings = { log->disk.settings + TENURE_OFFSET,
				      NP_LOG_SETTINGS - TENURE_OFFSET };

	log->tenure.log = np_get(&settings, 8);
	log->tenure.holder = np_get(&settings, 8);
	log->tenure.since = np_get(&settings, 8);
}

int np_checkpoint_log_hand_over(struct np_checkpoint_log *log, u64 holder, u64 since,
				struct netpath_error *err)
{
	struct np_disk_log *disk = &log->disk;
	u8 *at = disk->settings + TENURE_OFFSET;
	u64 id = log->tenure.log;
	int ret;

	while (!id)
		randombytes_buf(&id, sizeof(id));
	np_put(&at, id, 8);
	np_put(&at, holder, 8);
	np_put(&at, since, 8);
	disk->version = max_u64(disk->version, NP_TENURE_VERSION);
	ret = np_disk_log_commit(disk, err);
	load_tenure(log);
	return ret;
}

int np_checkpoint_log_open(struct netpath_ctx *ctx, const char *path,
			   const struct netpath_checkpoint_opts *opts,
			   struct np_checkpoint_log **opened, struct netpath_error *err)
{
	struct np_checkpoint_log *log = calloc(1, sizeof(*log));
	int ret;

	if (!log)
		return np_fail_nomem(err);
	log->ctx = ctx;
	log->read_only = opts->flags & NETPATH_CHECKPOINT_READ_ONLY;
	log->keep = opts->keep ?: DEFAULT_KEEP;
	log->slack = opts->slack;
	ret = np_file_open(&log->file, path, log->read_only ? NP_FILE_READ : NP_FILE_CREATE, err);
	if (!ret && log->file.is_device)
		ret = np_fail(err, -EMEDIUMTYPE, "%s is a device; a checkpoint log needs a file",
			      log->file.name);
	if (!ret)
		ret = np_disk_bounce_alloc(&log->bounce, ctx, NP_PACK_BUFFER, err) ?:
										     load(log, err);
	if (ret) {
		np_checkpoint_log_close(log);
		return ret;
	}
	load_tenure(log);
	if (log->lost_tail)
		np_disk_warn(log->ctx, "%s is damaged: its newest checkpoints are gone",
			     log->file.name);
	if (!log->read_only)
		np_disk_log_abort(&log->disk);
	log->is_open = true;
	*opened = log;
	return 0;
}

void np_checkpoint_log_close(struct np_checkpoint_log *log)
{
	if (!log)
		return;
	forget_checkpoints(log);
	free(log->checkpoints);
	np_disk_bounce_free(&log->bounce);
	np_file_close(&log->file);
	free(log);
}

int np_checkpoint_log_check_writable(const struct np_checkpoint_log *log, struct netpath_error *err)
{
	if (log->read_only)
		return np_fail(err, -EROFS, "%s was opened only for reading", log->file.name);
	if (log->in_transaction)
		return np_fail(err, -EBUSY, "a checkpoint is being received; try again");
	return 0;
}

/* A writer that opens the log just then waits for the lock. */
bool np_checkpoint_log_has_writer(const struct np_checkpoint_log *log)
{
	return flock(log->file.fd, LOCK_SH | LOCK_NB) || flock(log->file.fd, LOCK_UN);
}

size_t np_checkpoint_log_seek(const struct np_checkpoint_log *log, u64 epoch)
{
	size_t low = 0, high = log->count;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (log->checkpoints[middle].stamp.epoch < epoch)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int np_checkpoint_log_find(struct np_checkpoint_log *log, u64 epoch,
			   struct np_checkpoint **checkpoint, struct netpath_error *err)
{
	const char *name = log->file.name;
	size_t index;

	if (epoch == NETPATH_CHECKPOINT_LATEST && log->count && !log->lost_tail)
		epoch = log->checkpoints[log->count - 1].stamp.epoch;
	index = np_checkpoint_log_seek(log, epoch);
	if (!log->count && log->lost_tail)
		return np_fail(err, -EBADMSG,
			       "%s is damaged: all its checkpoints are gone; " IF_RUINED, name);
	if (index == log->count && log->lost_tail)
		return np_fail(
			err, -EBADMSG,
			"%s is damaged: the checkpoints after epoch %llu are gone; name an epoch up to that",
			name, log->checkpoints[log->count - 1].stamp.epoch);
	if (!log->count)
		return np_fail(err, -ENOENT, "%s has no checkpoint yet", name);
	if (index < log->count && log->checkpoints[index].stamp.epoch != epoch &&
	    log->checkpoints[index].follows_loss)
		return np_fail(
			err, -EBADMSG,
			"%s is damaged: a checkpoint before epoch %llu is gone; name another", name,
			log->checkpoints[index].stamp.epoch);
	if (index == log->count || log->checkpoints[index].stamp.epoch != epoch)
		return np_fail(err, -ENOENT,
			       "%s has no checkpoint %llu; its epochs go from %llu to %llu", name,
			       epoch, log->checkpoints->stamp.epoch,
			       log->checkpoints[log->count - 1].stamp.epoch);
	*checkpoint = &log->checkpoints[index];
	if ((*checkpoint)->damaged)
		return np_fail(
			err, -EBADMSG,
			"%s is damaged: checkpoint %llu, or one that it builds on, is not intact; try an earlier one",
			name, epoch);
	return 0;
}
