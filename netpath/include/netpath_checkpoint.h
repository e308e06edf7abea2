/* SPDX-License-Identifier: MIT */
/*
 * libnetpath's delta checkpoints: the changed pages of regions, appended to a
 * log on disk or at a standby.
 *
 * The conventions of netpath.h hold. A checkpointer takes one call at a time;
 * others wait, except netpath_checkpoint_wait().
 */
#ifndef NETPATH_CHECKPOINT_H
#define NETPATH_CHECKPOINT_H

#include <netpath.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define NETPATH_CHECKPOINT_MAX_REGIONS 4096
#define NETPATH_CHECKPOINT_MAX_NAME    255 /* bytes */
#define NETPATH_CHECKPOINT_MIN_PAGE    16 /* bytes */
#define NETPATH_CHECKPOINT_MAX_PAGE    (1 << 22) /* bytes */
#define NETPATH_CHECKPOINT_LATEST      UINT64_MAX

struct netpath_checkpointer;

/* Change nothing. Any number of readers may open a log, also beside its writer. */
#define NETPATH_CHECKPOINT_READ_ONLY (1U << 0)

/**
 * struct netpath_checkpoint_opts - options of a checkpointer
 * @size: sizeof this struct
 * @flags: NETPATH_CHECKPOINT_*
 * @keep: how many of the newest checkpoints compaction keeps; default 4
 * @slack: bytes that compaction must be able to save before it runs on its own;
 *	default the size of a full copy, and at least 16 MiB
 * @silence_ms: for how long a standby hears nothing before it reports its primary
 *	lost, at least 10; default 500. The primary learns it, and sends at least
 *	five heartbeats in that time. A link with a long round trip gets longer, and with
 *	several interfaces at either end it is at least 1000, the time to change NICs
 * @reserved: zero
 */
struct netpath_checkpoint_opts {
	size_t size;
	uint32_t flags;
	uint32_t keep;
	uint64_t slack;
	uint32_t silence_ms;
	uint32_t reserved;
};

/**
 * netpath_checkpoint_open() - open a log in this process
 * @ctx: the context of the regions
 * @location: a file, which is made if need be; or NULL for a log in host memory,
 *	which suits a standby
 * @opts: options
 * @checkpointer: receives the handle, which the caller frees with
 *	netpath_checkpoint_close()
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks while it reads the record headers.
 * Return: 0; -EBUSY if it has a writer; -EMEDIUMTYPE if the file holds something
 * else; -EPROTONOSUPPORT if it is too new; -EBADMSG if it is damaged beyond
 * opening; -EINVAL; or the disk's error.
 */
int netpath_checkpoint_open(struct netpath_ctx *ctx, const char *location,
			    const struct netpath_checkpoint_opts *opts,
			    struct netpath_checkpointer **checkpointer, struct netpath_error *err);

/**
 * netpath_checkpoint_connect() - use the log of a standby
 * @ctx: the context of the regions
 * @address: "host:port" or "[v6]:port"
 * @checkpointer: receives the handle, which the caller frees with
 *	netpath_checkpoint_close()
 * @err: receives the reason for a failure
 *
 * The first commit connects. From then on a thread sends heartbeats, and connects
 * again if the standby restarts.
 * The handle can add, mark and commit; the other calls fail with -EOPNOTSUPP.
 *
 * Context: Any thread; does not block.
 * Return: 0, -EINVAL or -ENOMEM.
 */
int netpath_checkpoint_connect(struct netpath_ctx *ctx, const char *address,
			       struct netpath_checkpointer **checkpointer,
			       struct netpath_error *err);

/**
 * netpath_checkpoint_close() - free a checkpointer, and let go of its regions
 * @checkpointer: the handle, or NULL
 *
 * Context: Any thread, while no other uses the handle; blocks.
 */
void netpath_checkpoint_close(struct netpath_checkpointer *checkpointer);

/**
 * enum netpath_checkpoint_tracking - how a region's changed pages are found
 * @NETPATH_CHECKPOINT_OPAQUE: by comparison with a copy, which takes as much memory
 *	again on the same device
 * @NETPATH_CHECKPOINT_PAGED: the caller names them with netpath_checkpoint_mark()
 * @NETPATH_CHECKPOINT_IMMUTABLE: there are none; only full copies hold the region
 */
enum netpath_checkpoint_tracking {
	NETPATH_CHECKPOINT_OPAQUE,
	NETPATH_CHECKPOINT_PAGED,
	NETPATH_CHECKPOINT_IMMUTABLE,
};

/**
 * netpath_checkpoint_add() - include a region in checkpoints and restores
 * @checkpointer: the handle
 * @name: 1 to NETPATH_CHECKPOINT_MAX_NAME printable ASCII characters, unique in the handle
 * @region: the region, which cannot be destroyed until the handle is closed
 * @tracking: how its changes are found
 * @page_size: bytes in the unit of change, any number from
 *	NETPATH_CHECKPOINT_MIN_PAGE to NETPATH_CHECKPOINT_MAX_PAGE; 0 means 4096
 * @err: receives the reason for a failure
 *
 * The next checkpoint is a full copy.
 *
 * Context: Any thread; blocks while it allocates the copy and compiles a GPU's kernel.
 * Return: The region's number, from 0 up; -EEXIST; -E2BIG; -EINVAL; -ENOMEM; or
 * -EOPNOTSUPP if the region cannot be read and written.
 */
int netpath_checkpoint_add(struct netpath_checkpointer *checkpointer, const char *name,
			   struct netpath_region *region, enum netpath_checkpoint_tracking tracking,
			   uint32_t page_size, struct netpath_error *err);

/**
 * netpath_checkpoint_mark() - say which pages of a paged region have changed
 * @checkpointer: the handle
 * @region: what netpath_checkpoint_add() returned
 * @pages: their numbers, in any order
 * @count: entries in @pages
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks only for another call.
 * Return: 0; -ERANGE; -EINVAL if the region is not paged; -ENOMEM.
 */
int netpath_checkpoint_mark(struct netpath_checkpointer *checkpointer, uint32_t region,
			    const uint64_t *pages, size_t count, struct netpath_error *err);

/**
 * struct netpath_checkpoint_info - one checkpoint
 * @size: sizeof this struct
 * @epoch: what the caller named it
 * @time_ns: when it was taken, since 1970
 * @bytes: bytes of pages that it holds
 * @scan_ns: from a commit only: how long finding the changed pages took
 * @full: 1 for a full copy, 0 for a delta
 * @nr_regions: regions that it restores
 */
struct netpath_checkpoint_info {
	size_t size;
	uint64_t epoch;
	uint64_t time_ns;
	uint64_t bytes;
	uint64_t scan_ns;
	uint32_t full;
	uint32_t nr_regions;
};

/**
 * netpath_checkpoint_commit() - take a checkpoint of all regions
 * @checkpointer: the handle
 * @epoch: its name, above that of the last checkpoint committed or restored
 * @info: NULL, or the caller's struct, with its size set
 * @err: receives the reason for a failure
 *
 * The regions must not change during the call, and GPU work that writes them must
 * have finished. On success the checkpoint is durable, or in the standby's log.
 * Otherwise it is there whole or not at all, and the next one makes up for it.
 * If the log lacks the checkpoint that a delta builds on, a full copy is sent.
 *
 * Unless the handle has restored from the log, @epoch must be above the log's newest,
 * and each region of that must have been added, with the same length.
 *
 * Context: Any thread; blocks, and now and then compacts the log.
 * Return: 0; -EINVAL for the epoch or the regions; -EIDRM, from then on, if another
 * has taken over from this primary; -EBUSY on a standby, or if the standby has another
 * primary or another's log; -ENOSPC; -EROFS; -EBADMSG if its base was found damaged
 * meanwhile; -ESTALE if the log was removed; or the disk's or the connection's error.
 */
int netpath_checkpoint_commit(struct netpath_checkpointer *checkpointer, uint64_t epoch,
			      struct netpath_checkpoint_info *info, struct netpath_error *err);

/**
 * netpath_checkpoint_restore() - bring the regions back to a checkpoint
 * @checkpointer: the handle
 * @epoch: the checkpoint, or NETPATH_CHECKPOINT_LATEST
 * @info: NULL, or the caller's struct, with its size set
 * @err: receives the reason for a failure
 *
 * Regions are matched by name; those that were not added are skipped. The whole
 * checkpoint is checked before any region changes. A reader beside a writer holds the
 * regions' bytes in host memory for that. The next commit drops the checkpoints after
 * this one.
 *
 * A standby stops serving first. If the check passes, or with its next commit, it
 * records in the log that it has taken over, and its primary is refused for good.
 *
 * Context: Any thread; blocks.
 * Return: 0; -ENOENT if there is no such checkpoint; -EBADMSG if it is damaged;
 * -EINVAL if it lacks a region or has another length for it; -EAGAIN if a writer
 * has compacted the log since this reader opened it; -ENOMEM; or the disk's error.
 * After all of those the regions are untouched. -ENOTRECOVERABLE if the disk or the
 * device fails between the check and the end of the copy, or an interrupt comes then. After
 * such an interrupt, commits fail in the same way until a restore has succeeded.
 */
int netpath_checkpoint_restore(struct netpath_checkpointer *checkpointer, uint64_t epoch,
			       struct netpath_checkpoint_info *info, struct netpath_error *err);

/**
 * netpath_checkpoint_verify() - check all that restoring a checkpoint reads
 * @checkpointer: the handle
 * @epoch: the checkpoint, or NETPATH_CHECKPOINT_LATEST
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks.
 * Return: As netpath_checkpoint_restore().
 */
int netpath_checkpoint_verify(struct netpath_checkpointer *checkpointer, uint64_t epoch,
			      struct netpath_error *err);

/**
 * netpath_checkpoint_compact() - fold all but the newest checkpoints into a full copy
 * @checkpointer: the handle
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks.
 * Return: 0; -EROFS; -EBUSY while a standby is receiving; -EBADMSG; or the disk's error.
 */
int netpath_checkpoint_compact(struct netpath_checkpointer *checkpointer,
			       struct netpath_error *err);

/**
 * netpath_checkpoint_get_next() - describe the next checkpoint of the log
 * @checkpointer: the handle
 * @from: the lowest epoch of interest
 * @info: the caller's struct, with its size set
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks only for another call.
 * Return: 0; -ENOENT if there is none from there on; -EBADMSG if damage has left none
 * at all; -EINVAL.
 */
int netpath_checkpoint_get_next(struct netpath_checkpointer *checkpointer, uint64_t from,
				struct netpath_checkpoint_info *info, struct netpath_error *err);

/**
 * struct netpath_checkpoint_region - a region as a checkpoint has it
 * @size: sizeof this struct
 * @length: bytes
 * @tracking: see netpath_checkpoint_add()
 * @page_size: see netpath_checkpoint_add()
 * @name: the first NETPATH_MAX_NAME characters of @full_name
 * @full_name: see netpath_checkpoint_add()
 */
struct netpath_checkpoint_region {
	size_t size;
	uint64_t length;
	enum netpath_checkpoint_tracking tracking;
	uint32_t page_size;
	char name[NETPATH_MAX_NAME + 1];
	char full_name[NETPATH_CHECKPOINT_MAX_NAME + 1];
};

/**
 * netpath_checkpoint_get_region() - describe a region of a checkpoint
 * @checkpointer: the handle
 * @epoch: the checkpoint, or NETPATH_CHECKPOINT_LATEST
 * @number: the region, from 0 up
 * @region: the caller's struct, with its size set
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks only for another call.
 * Return: 0; -ENOENT if there is no such checkpoint or region; -EBADMSG; -EINVAL.
 */
int netpath_checkpoint_get_region(struct netpath_checkpointer *checkpointer, uint64_t epoch,
				  uint32_t number, struct netpath_checkpoint_region *region,
				  struct netpath_error *err);

/**
 * netpath_checkpoint_serve() - be a standby: append a primary's checkpoints to the log
 * @checkpointer: from netpath_checkpoint_open()
 * @address: as for netpath_listen(), whose place in the context this takes
 * @err: receives the reason for a failure
 *
 * It takes one primary at a time, until the handle restores. Then it keeps the address,
 * to tell that primary, until the handle is closed or the context listens anew.
 *
 * Context: Any thread; blocks as netpath_listen() does.
 * Return: As netpath_listen(), and -EROFS.
 */
int netpath_checkpoint_serve(struct netpath_checkpointer *checkpointer, const char *address,
			     struct netpath_error *err);

/**
 * netpath_checkpoint_wait() - on a standby, wait until the primary is gone
 * @checkpointer: the handle
 * @timeout_ms: how long to wait: 0 not at all, -1 for ever
 * @cause: receives why it is gone: -ETIMEDOUT for silence, -ESHUTDOWN if it
 *	closed its handle, or the connection's error. May be NULL
 *
 * A log on disk names its primary. A standby that starts with it finds that primary
 * gone unless it connects within the silence and two seconds.
 *
 * A program that fails may close its handle too, so only what it has checkpointed
 * tells whether it had finished.
 *
 * Context: Any thread; blocks.
 * Return: 0; -EAGAIN if it is still there or has not come yet; -EINTR; or -ENOTCONN if
 * the handle is not serving.
 */
int netpath_checkpoint_wait(struct netpath_checkpointer *checkpointer, int timeout_ms,
			    struct netpath_error *cause);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* NETPATH_CHECKPOINT_H */
