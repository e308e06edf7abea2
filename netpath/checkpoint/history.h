/* SPDX-License-Identifier: MIT */
/* A log of checkpoints, and where each of them lies. One thread at a time uses it. */
#ifndef NP_HISTORY_H
#define NP_HISTORY_H

#include "checkpoint/format.h"
#include "disk/bounce.h"

struct np_point {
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

struct np_history {
	struct np_file file;
	struct np_disk_log log;
	struct np_tenure tenure;
	struct netpath_ctx *ctx;
	bool read_only;
	u32 keep;
	u64 slack;
	u64 compact_above; /* after a failure: the log's size at which to try again */

	/* By rising epoch. A delta builds on the one before it. */
	struct np_point *points;
	size_t count;
	size_t capacity;
	bool lost_tail; /* newer ones were committed, and are gone */
	bool drafting;
	struct np_point draft;

	struct np_disk_bounce bounce; /* NP_PACK_BUFFER bytes */
	struct np_pack pack;
};

/* history.c */
int np_history_open(struct netpath_ctx *ctx, const char *path,
		    const struct netpath_checkpoint_opts *opts, struct np_history **history,
		    struct netpath_error *err);
void np_history_close(struct np_history *history);
int np_history_reload(struct np_history *history, struct netpath_error *err);
int np_history_check_writable(const struct np_history *history, struct netpath_error *err);
/* For a reader: whether some process could compact the log. */
bool np_history_has_writer(const struct np_history *history);
/* Durably, and while there is no draft. */
int np_history_hand_over(struct np_history *history, u64 holder, u64 since,
			 struct netpath_error *err);
/* The index of the first point from @epoch on, or the count. */
size_t np_history_seek(const struct np_history *history, u64 epoch);
/* A point that is not known to be damaged. */
int np_history_find(struct np_history *history, u64 epoch, struct np_point **point,
		    struct netpath_error *err);

/* For draft.c and history.c. How many points stay below @stamp; false if its base is missing. */
bool np_draft_place(const struct np_history *history, const struct np_stamp *stamp, size_t *below);
int np_draft_note(struct np_history *history, const struct np_disk_record *record,
		  struct netpath_error *err);
int np_draft_make_room(struct np_history *history, struct netpath_error *err);
void np_draft_push(struct np_history *history, size_t below);
void np_point_free(struct np_point *point);

/*
 * draft.c: whether a writer may add a checkpoint, if it may replace only those from epoch
 * @replace_from on. -ESTALE if a delta's base is missing or damaged.
 */
int np_draft_check(const struct np_history *history, const struct np_stamp *stamp,
		   const struct np_layout *layout, u64 replace_from, struct netpath_error *err);
/*
 * Add one that has passed that check. A full copy brings its @layout, which this may take
 * and leave empty. A failure of any step ends the draft.
 */
int np_draft_begin(struct np_history *history, const struct np_stamp *stamp,
		   struct np_layout *layout, struct netpath_error *err);
int np_draft_pages(struct np_history *history, const struct np_pack *pack, u8 *buffer,
		   struct netpath_error *err);
int np_draft_commit(struct np_history *history, struct netpath_error *err);
void np_draft_abort(struct np_history *history);

/* replay.c. Takes the pages of a point, each once, which lie in the history's bounce buffer. */
struct np_visitor {
	int (*pages)(struct np_visitor *visitor, const struct np_run *run, u64 at,
		     struct netpath_error *err);
	/* Optional: that memory is about to be reused. */
	int (*flush)(struct np_visitor *visitor, struct netpath_error *err);
};

/* With no visitor, it only checks. */
int np_history_replay(struct np_history *history, struct np_point *point,
		      struct np_visitor *visitor, struct netpath_error *err);
/* Read one of a point's records of pages into the history's bounce buffer and pack. */
int np_history_read(struct np_history *history, struct np_point *point, size_t record,
		    struct netpath_error *err);

/* compact.c */
int np_history_compact(struct np_history *history, struct netpath_error *err);
/* Compact if that saves enough. A failure is only logged. */
void np_history_tidy(struct np_history *history);

#endif
