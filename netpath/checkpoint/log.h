/* SPDX-License-Identifier: MIT */
/* A log of checkpoints, and where each of them lies. One thread at a time uses it. */
#ifndef NP_CHECKPOINT_LOG_H
#define NP_CHECKPOINT_LOG_H

#include "base/interrupt.h"
#include "checkpoint/format.h"
#include "disk/bounce.h"

struct np_checkpoint {
	struct np_stamp stamp;
	u64 bytes; /* of pages */
	u64 disk_bytes;
	bool damaged; /* it, or one that it builds on */
	bool follows_loss; /* a checkpoint that came before it has left no trace */
	struct np_layout *layout; /* a full copy owns it; NULL only if it is damaged */
	struct np_disk_record *records; /* without its commit; a full copy's first is its layout */
	size_t nr_records;
	size_t capacity;
};

/* Holders of a log. The id of a primary is random, and has NP_PRIMARY_BIT. */
#define NP_HOLDER_LOCAL 1ULL /* the process that has it open */
#define NP_PRIMARY_BIT	(1ULL << 63)

#define NP_REPLACE_NONE UINT64_MAX

/* Who writes a log, as its head has it. All zeros unless it has been a standby's. */
struct np_tenure {
	u64 log; /* a random id, which compaction keeps */
	u64 holder;
	u64 since; /* the lowest epoch that a primary which holds it may replace */
};

struct np_checkpoint_log {
	struct np_file file;
	struct np_disk_log disk;
	struct np_tenure tenure;
	struct netpath_ctx *ctx;
	bool is_open;
	bool read_only;
	u32 keep;
	u64 slack;
	u64 compact_above; /* after a failure: the log's size at which to try again */

	/* By rising epoch. A delta builds on the one before it. */
	struct np_checkpoint *checkpoints;
	size_t count;
	size_t capacity;
	bool lost_tail; /* newer ones were committed, and are gone */
	bool in_transaction;
	struct np_checkpoint transaction;

	struct np_disk_bounce bounce; /* NP_PACK_BUFFER bytes */
	struct np_pack pack;
};

/* log.c */
int np_checkpoint_log_open(struct netpath_ctx *ctx, const char *path,
			   const struct netpath_checkpoint_opts *opts,
			   struct np_checkpoint_log **log, struct netpath_error *err);
void np_checkpoint_log_close(struct np_checkpoint_log *log);
int np_checkpoint_log_reload(struct np_checkpoint_log *log, struct netpath_error *err);
int np_checkpoint_log_check_writable(const struct np_checkpoint_log *log,
				     struct netpath_error *err);
/* For a reader: whether some process could compact the log. */
bool np_checkpoint_log_has_writer(const struct np_checkpoint_log *log);
/* Durably, and while there is no transaction. */
int np_checkpoint_log_hand_over(struct np_checkpoint_log *log, u64 holder, u64 since,
				struct netpath_error *err);
/* The index of the first checkpoint from @epoch on, or the count. */
size_t np_checkpoint_log_seek(const struct np_checkpoint_log *log, u64 epoch);
/* A checkpoint that is not known to be damaged. */
int np_checkpoint_log_find(struct np_checkpoint_log *log, u64 epoch,
			   struct np_checkpoint **checkpoint, struct netpath_error *err);

/* For transaction.c and log.c. How many checkpoints stay below @stamp; false if its base is missing. */
bool np_transaction_place(const struct np_checkpoint_log *log, const struct np_stamp *stamp,
			  size_t *below);
int np_transaction_note(struct np_checkpoint_log *log, const struct np_disk_record *record,
			struct netpath_error *err);
int np_transaction_make_room(struct np_checkpoint_log *log, struct netpath_error *err);
void np_transaction_push(struct np_checkpoint_log *log, size_t below);
void np_checkpoint_free(struct np_checkpoint *checkpoint);

/*
 * transaction.c: whether a writer may add a checkpoint, if it may replace only those from epoch
 * @replace_from on. -ESTALE if a delta's base is missing or damaged.
 */
int np_transaction_check(const struct np_checkpoint_log *log, const struct np_stamp *stamp,
			 const struct np_layout *layout, u64 replace_from,
			 struct netpath_error *err);
/*
 * Add one that has passed that check. A full copy brings its @layout, which this may take
 * and leave empty. A failure of any step ends the transaction.
 */
int np_transaction_begin(struct np_checkpoint_log *log, const struct np_stamp *stamp,
			 struct np_layout *layout, struct netpath_error *err);
int np_transaction_pages(struct np_checkpoint_log *log, const struct np_pack *pack, u8 *buffer,
			 struct netpath_error *err);
int np_transaction_commit(struct np_checkpoint_log *log, struct netpath_error *err);
void np_transaction_abort(struct np_checkpoint_log *log);

/* replay.c. Takes the pages of a checkpoint, each once, which lie in the log's bounce buffer. */
struct np_visitor {
	int (*pages)(struct np_visitor *visitor, const struct np_page_range *range, u64 at,
		     struct netpath_error *err);
	/* Optional: that memory is about to be reused. */
	int (*flush)(struct np_visitor *visitor, struct netpath_error *err);
};

/* With no visitor, it only checks. */
int np_checkpoint_log_replay(struct np_checkpoint_log *log, struct np_checkpoint *checkpoint,
			     struct np_visitor *visitor, struct netpath_error *err);
/* Read one of a checkpoint's records of pages into the log's bounce buffer and pack. */
int np_checkpoint_log_read(struct np_checkpoint_log *log, struct np_checkpoint *checkpoint,
			   size_t record, struct netpath_error *err);

/* compact.c */
int np_checkpoint_log_compact(struct np_checkpoint_log *log, struct netpath_error *err);
/* Compact if that saves enough. A failure is only logged. */
void np_checkpoint_log_tidy(struct np_checkpoint_log *log);

#endif
