// SPDX-License-Identifier: MIT
/* The public calls on a checkpointer, but for those of a standby. */
#include "base/fork.h"
#include "base/thread.h"
#include "checkpoint/checkpointer.h"

#define DEFAULT_PAGE	   4096
#define DEFAULT_SILENCE_MS 500

static struct netpath_checkpointer *new_checkpointer(struct netpath_ctx *ctx,
						     const struct np_sink_ops *sink)
{
	struct netpath_checkpointer *checkpointer = calloc(1, sizeof(*checkpointer));

	if (!checkpointer)
		return NULL;
	checkpointer->ctx = ctx;
	checkpointer->generation = np_fork_generation();
	checkpointer->sink = sink;
	pthread_mutex_init(&checkpointer->lock, NULL);
	pthread_mutex_init(&checkpointer->standby.watchdog.lock, NULL);
	np_cond_init(&checkpointer->standby.watchdog.changed);
	return checkpointer;
}

static int hand_over(struct netpath_checkpointer *checkpointer, int ret,
		     struct netpath_checkpointer **result)
{
	if (ret)
		free(checkpointer);
	else
		*result = checkpointer;
	return ret;
}

int netpath_checkpoint_open(struct netpath_ctx *ctx, const char *location,
			    const struct netpath_checkpoint_opts *given,
			    struct netpath_checkpointer **result, struct netpath_error *err)
{
	struct netpath_checkpointer *checkpointer;
	struct netpath_checkpoint_opts opts;
	int ret = np_opts_read(&opts, sizeof(opts), given, err);

	if (ret)
		return ret;
	if (opts.flags & ~NETPATH_CHECKPOINT_READ_ONLY || opts.reserved)
		return np_fail(err, -EINVAL, "a checkpoint option is unknown to this library");
	opts.silence_ms = opts.silence_ms ?: DEFAULT_SILENCE_MS;
	if (opts.silence_ms < NP_MIN_SILENCE_MS || opts.silence_ms > INT32_MAX)
		return np_fail(err, -EINVAL, "the silence is %d to 2^31 - 1 ms, not %u",
			       NP_MIN_SILENCE_MS, opts.silence_ms);
	checkpointer = new_checkpointer(ctx, &np_disk_sink);
	if (!checkpointer)
		return np_fail_nomem(err);
	checkpointer->standby.watchdog.silence_ms = opts.silence_ms;
	return hand_over(checkpointer,
			 np_checkpoint_log_open(ctx, location, &opts, &checkpointer->log, err),
			 result);
}

int netpath_checkpoint_connect(struct netpath_ctx *ctx, const char *address,
			       struct netpath_checkpointer **result, struct netpath_error *err)
{
	struct netpath_checkpointer *checkpointer = new_checkpointer(ctx, &np_standby_sink);

	if (!checkpointer)
		return np_fail_nomem(err);
	return hand_over(checkpointer, np_primary_new(ctx, address, &checkpointer->primary, err),
			 result);
}

void netpath_checkpoint_close(struct netpath_checkpointer *checkpointer)
{
	if (!checkpointer || checkpointer->generation != np_fork_generation())
		return;
	pthread_mutex_lock(&checkpointer->lock);
	np_standby_stop(checkpointer);
	pthread_mutex_unlock(&checkpointer->lock);
	np_standby_reap(checkpointer);
	np_primary_free(checkpointer->primary);
	np_checkpoint_log_close(checkpointer->log);
	for (u32 i = 0; i < checkpointer->layout.count; i++)
		np_tracked_close(&checkpointer->tracked[i]);
	free(checkpointer->tracked);
	free(checkpointer->layout.regions);
	free(checkpointer);
}

/* Another thread's commit can hold it for as long as a standby is silent. */
static int lock(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	return np_lock_interruptibly(&checkpointer->lock, err);
}

static int unlock(struct netpath_checkpointer *checkpointer, int ret)
{
	pthread_mutex_unlock(&checkpointer->lock);
	return ret;
}

static int add(struct netpath_checkpointer *checkpointer, const char *name,
	       struct netpath_region *region, enum netpath_checkpoint_tracking tracking,
	       u32 page_size, struct netpath_error *err)
{
	struct np_layout *layout = &checkpointer->layout;
	u32 number = layout->count;
	struct np_tracked *tracked = np_grow(checkpointer->tracked, &checkpointer->capacity,
					     number + 1, sizeof(*tracked));
	int ret;

	if (!tracked)
		return np_fail_nomem(err);
	checkpointer->tracked = tracked;
	ret = np_layout_add(layout, name, netpath_region_length(region), tracking, page_size, err);
	if (ret)
		return ret;
	if (np_layout_find(layout, name) < number)
		ret = np_fail(err, -EEXIST, "there is a region '%s' already; use another name",
			      name);
	else
		ret = np_tracked_open(&tracked[number], region, &layout->regions[number], err);
	if (ret) {
		layout->count--;
		layout->bytes -= netpath_region_length(region);
		return ret;
	}
	checkpointer->base = 0;
	return (int)number;
}

int netpath_checkpoint_add(struct netpath_checkpointer *checkpointer, const char *name,
			   struct netpath_region *region, enum netpath_checkpoint_tracking tracking,
			   uint32_t page_size, struct netpath_error *err)
{
	if (!region || netpath_region_ctx(region) != checkpointer->ctx)
		return np_fail(err, -EINVAL, "the region must be of the checkpointer's context");
	if (!netpath_region_can_copy(region))
		return np_fail(err, -EOPNOTSUPP,
			       "the region cannot be copied, since its dma-buf refuses mmap()");
	if (lock(checkpointer, err))
		return -EINTR;
	return unlock(checkpointer,
		      add(checkpointer, name, region, tracking, page_size ?: DEFAULT_PAGE, err));
}

int netpath_checkpoint_mark(struct netpath_checkpointer *checkpointer, uint32_t region,
			    const uint64_t *pages, size_t count, struct netpath_error *err)
{
	if (count && !pages)
		return np_fail(err, -EINVAL, "the pages are NULL");
	if (lock(checkpointer, err))
		return -EINTR;
	if (region >= checkpointer->layout.count)
		return unlock(checkpointer,
			      np_fail(err, -EINVAL, "no region %u was added", region));
	return unlock(checkpointer,
		      np_tracked_mark(&checkpointer->tracked[region],
				      &checkpointer->layout.regions[region], pages, count, err));
}

/* The struct is optional, and a bad one is refused before anything is done. */
static int deliver(struct netpath_checkpoint_info *theirs,
		   const struct netpath_checkpoint_info *ours, struct netpath_error *err)
{
	return theirs ? np_sized_deliver(theirs, ours, sizeof(*ours), err) : 0;
}

int netpath_checkpoint_commit(struct netpath_checkpointer *checkpointer, uint64_t epoch,
			      struct netpath_checkpoint_info *info, struct netpath_error *err)
{
	struct netpath_checkpoint_info ours = {};
	int ret = deliver(info, &ours, err);

	ret = ret ?: lock(checkpointer, err);
	if (ret)
		return ret;
	return unlock(checkpointer, np_checkpointer_commit(checkpointer, epoch, &ours, err)) ?:
		       deliver(info, &ours, err);
}

int np_checkpointer_check_local(const struct netpath_checkpointer *checkpointer,
				struct netpath_error *err)
{
	return checkpointer->log ?
		       0 :
		       np_fail(err, -EOPNOTSUPP, "the log is the standby's; do this over there");
}

static struct netpath_checkpoint_info describe(const struct np_checkpoint *checkpoint)
{
	return (struct netpath_checkpoint_info){ .epoch = checkpoint->stamp.epoch,
						 .time_ns = checkpoint->stamp.time_ns,
						 .bytes = checkpoint->bytes,
						 .full = !checkpoint->stamp.parent,
						 .nr_regions = checkpoint->layout ?
								       checkpoint->layout->count :
								       0 };
}

/* On success it holds the lock. */
static int lock_checkpoint(struct netpath_checkpointer *checkpointer, u64 epoch,
			   struct np_checkpoint **checkpoint, struct netpath_error *err)
{
	int ret = np_checkpointer_check_local(checkpointer, err);

	ret = ret ?: lock(checkpointer, err);
	if (ret)
		return ret;
	ret = np_checkpoint_log_find(checkpointer->log, epoch, checkpoint, err);
	return ret ? unlock(checkpointer, ret) : 0;
}

int netpath_checkpoint_restore(struct netpath_checkpointer *checkpointer, uint64_t epoch,
			       struct netpath_checkpoint_info *info, struct netpath_error *err)
{
	struct netpath_checkpoint_info ours = {};
	int ret = deliver(info, &ours, err) ?: np_checkpointer_check_local(checkpointer, err);
	struct np_checkpoint *checkpoint;

	ret = ret ?: lock(checkpointer, err);
	if (ret)
		return ret;
	np_standby_stop(checkpointer);
	ret = np_checkpoint_log_find(checkpointer->log, epoch, &checkpoint, err);
	if (ret)
		return unlock(checkpointer, ret);
	ours = describe(checkpoint);
	return unlock(checkpointer, np_checkpointer_restore(checkpointer, checkpoint, err)) ?:
		       deliver(info, &ours, err);
}

int netpath_checkpoint_verify(struct netpath_checkpointer *checkpointer, uint64_t epoch,
			      struct netpath_error *err)
{
	struct np_checkpoint *checkpoint;

	return lock_checkpoint(checkpointer, epoch, &checkpoint, err) ?:
									unlock(checkpointer,
									       np_checkpoint_log_replay(checkpointer->log, checkpoint, NULL, err));
}

int netpath_checkpoint_compact(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	int ret = np_checkpointer_check_local(checkpointer, err);

	ret = ret ?: lock(checkpointer, err);
	if (ret)
		return ret;
	return unlock(checkpointer, np_checkpoint_log_compact(checkpointer->log, err));
}

int netpath_checkpoint_get_next(struct netpath_checkpointer *checkpointer, uint64_t from,
				struct netpath_checkpoint_info *info, struct netpath_error *err)
{
	struct np_checkpoint_log *log = checkpointer->log;
	int ret = np_checkpointer_check_local(checkpointer, err);
	struct netpath_checkpoint_info ours;
	struct np_checkpoint *none;
	size_t index;

	ret = ret ?: lock(checkpointer, err);
	if (ret)
		return ret;
	if (!log->count)
		return unlock(checkpointer, np_checkpoint_log_find(log, from, &none, err));
	index = np_checkpoint_log_seek(log, from);
	if (index == log->count)
		return unlock(checkpointer,
			      np_fail(err, -ENOENT, "%s has no checkpoint from epoch %llu on",
				      log->file.name, (u64)from));
	ours = describe(&log->checkpoints[index]);
	return unlock(checkpointer, np_sized_deliver(info, &ours, sizeof(ours), err));
}

int netpath_checkpoint_get_region(struct netpath_checkpointer *checkpointer, uint64_t epoch,
				  uint32_t number, struct netpath_checkpoint_region *region,
				  struct netpath_error *err)
{
	struct np_checkpoint *checkpoint;
	int ret = lock_checkpoint(checkpointer, epoch, &checkpoint, err);

	if (ret)
		return ret;
	if (number < checkpoint->layout->count)
		ret = np_sized_deliver(region, &checkpoint->layout->regions[number],
				       sizeof(*region), err);
	else
		ret = np_fail(err, -ENOENT, "checkpoint %llu has only %u regions",
			      checkpoint->stamp.epoch, checkpoint->layout->count);
	return unlock(checkpointer, ret);
}
