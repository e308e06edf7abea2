/* SPDX-License-Identifier: MIT */
/* A checkpointer: regions, and a sink for their pages, which is a log or a standby. */
#ifndef NP_CHECKPOINTER_H
#define NP_CHECKPOINTER_H

#include "base/sized.h"
#include "checkpoint/log.h"
#include "checkpoint/watchdog.h"
#include "rpc/server.h"
#include "rpc/window.h"

struct np_tracked {
	struct netpath_region *region;
	u64 nr_pages;
	/* If it is opaque. The second is the scanner's, and NULL before its first run. */
	struct netpath_scanner *scanner;
	u8 *changed;
	/* If it is paged: the marked pages, as bits and as a list. */
	u8 *is_marked;
	u64 *marked;
	size_t nr_marked;
	size_t capacity;
};

/*
 * A failure ends the checkpoint. Once the log has accepted its start, which a standby may say
 * only after begin(), the sink sets the checkpointer's @begun. Before that, -ESTALE asks for
 * a full copy, and -ERESTART for the same again.
 */
struct np_sink_ops {
	int (*begin)(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
		     struct netpath_error *err);
	/* Take the pages that the checkpointer's pack names. */
	int (*pages)(struct netpath_checkpointer *checkpointer, bool more,
		     struct netpath_error *err);
	int (*commit)(struct netpath_checkpointer *checkpointer, struct netpath_error *err);
};

/* Under the checkpointer's lock, apart from the watchdog. */
struct np_standby {
	bool serving;
	struct np_rpc_server *server; /* stays after a takeover, to tell the primary */
	struct np_primary_conn *writer; /* the connection that began the log's last transaction */
	struct np_watchdog watchdog;
};

struct netpath_checkpointer {
	struct netpath_ctx *ctx;
	unsigned int generation; /* np_fork_generation() of its process */
	const struct np_sink_ops *sink;
	struct np_checkpoint_log *log; /* NULL if the log is a standby's */
	struct np_primary *primary; /* NULL otherwise */
	struct np_standby standby;

	/* Guards the rest, the log and the primary. */
	pthread_mutex_t lock;
	struct np_layout layout;
	struct np_tracked *tracked; /* in the order of the layout */
	size_t capacity;
	u64 base; /* the id that the marks and the scans start from; 0 if none */
	u64 next_epoch; /* the lowest that a commit may have */
	bool has_restored; /* so it may replace the later checkpoints */
	bool half_restored; /* by an interrupt, so its caller may not have seen the error */
	bool begun;
	struct np_pack pack;
};

/* On the wire: append only. */
enum np_standby_request {
	NP_STANDBY_ATTACH = NP_FIRST_REQUEST,
	NP_STANDBY_BEGIN,
	NP_STANDBY_PAGES,
	NP_STANDBY_COMMIT,
	NP_STANDBY_LEAVE,
	NP_STANDBY_GROW,
	NP_STANDBY_SHRINK,
};

/* The buffers of a standby's window, each for one pack. */
#define NP_MAX_SLOTS (NP_WINDOW_MAX / NP_PACK_BYTES)

extern const struct np_service np_standby_service;
extern const struct np_sink_ops np_disk_sink, np_standby_sink;

/* tracked.c. @shape is the region's entry in the layout. */
int np_tracked_open(struct np_tracked *tracked, struct netpath_region *region,
		    const struct netpath_checkpoint_region *shape, struct netpath_error *err);
void np_tracked_close(struct np_tracked *tracked);
int np_tracked_mark(struct np_tracked *tracked, const struct netpath_checkpoint_region *shape,
		    const uint64_t *pages, size_t count, struct netpath_error *err);
/* Bring the changed pages up to date; then list them, from *@cursor at 0; then forget them. */
int np_tracked_scan(struct np_tracked *tracked, struct netpath_error *err);
bool np_tracked_next(const struct np_tracked *tracked, u64 *cursor, u64 *page);
void np_tracked_forget(struct np_tracked *tracked);

/* commit.c and restore.c, under the lock. */
int np_checkpointer_commit(struct netpath_checkpointer *checkpointer, u64 epoch,
			   struct netpath_checkpoint_info *info, struct netpath_error *err);
int np_checkpointer_restore(struct netpath_checkpointer *checkpointer,
			    struct np_checkpoint *checkpoint, struct netpath_error *err);

/* primary.c */
int np_primary_new(struct netpath_ctx *ctx, const char *address, struct np_primary **primary,
		   struct netpath_error *err);
void np_primary_free(struct np_primary *primary);

/* standby.c, under the lock: take no more checkpoints; make this process the log's holder. */
void np_standby_stop(struct netpath_checkpointer *checkpointer);
int np_standby_take_over(struct netpath_checkpointer *checkpointer, struct netpath_error *err);
/* Without the lock: close the listener and the connections of one that has stopped. */
void np_standby_reap(struct netpath_checkpointer *checkpointer);

/* api.c: fail unless the log is in this process. */
int np_checkpointer_check_local(const struct netpath_checkpointer *checkpointer,
				struct netpath_error *err);

#endif
