// SPDX-License-Identifier: MIT
/* Taking a checkpoint, and the sink that is a log in this process. */
#include <sodium.h>

#include "checkpoint/checkpointer.h"

static int send_pack(struct netpath_checkpointer *checkpointer, bool more, u64 *bytes,
		     struct netpath_error *err)
{
	struct np_pack *pack = &checkpointer->pack;
	int ret = pack->count ? checkpointer->sink->pages(checkpointer, more, err) : 0;

	*bytes += pack->bytes;
	pack->count = 0;
	pack->bytes = 0;
	return ret;
}

static int send_range(struct netpath_checkpointer *checkpointer, u32 region, u64 offset, u64 length,
		      u64 *bytes, struct netpath_error *err)
{
	int ret = 0;

	for (u64 done = 0, taken; done < length && !ret; done += taken) {
		taken = np_pack_add(&checkpointer->pack, &checkpointer->layout, region,
				    offset + done, length - done);
		if (!taken)
			ret = send_pack(checkpointer, true, bytes, err);
	}
	return ret;
}

static int send_region(struct netpath_checkpointer *checkpointer, u32 region, bool full, u64 *bytes,
		       struct netpath_error *err)
{
	u64 page_size = checkpointer->layout.regions[region].page_size, cursor = 0, page;
	u64 length = checkpointer->layout.regions[region].length;
	int ret = 0;

	if (full)
		return send_range(checkpointer, region, 0, length, bytes, err);
	while (!ret && np_tracked_next(&checkpointer->tracked[region], &cursor, &page))
		ret = send_range(checkpointer, region, page * page_size,
				 min_u64(page_size, length - page * page_size), bytes, err);
	return ret;
}

static int send_checkpoint(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
			   u64 *bytes, struct netpath_error *err)
{
	int ret;

	*bytes = 0;
	checkpointer->begun = false;
	ret = checkpointer->sink->begin(checkpointer, stamp, err);
	for (u32 i = 0; i < checkpointer->layout.count && !ret; i++)
		ret = send_region(checkpointer, i, !stamp->parent, bytes, err);
	ret = ret ?: send_pack(checkpointer, false, bytes, err);
	return ret ?: checkpointer->sink->commit(checkpointer, err);
}

static struct np_stamp new_stamp(u64 epoch, u64 parent)
{
	struct np_stamp stamp = { .epoch = epoch, .parent = parent };
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	stamp.time_ns = now.tv_sec * NSEC_PER_SEC + now.tv_nsec;
	while (!stamp.id)
		randombytes_buf(&stamp.id, sizeof(stamp.id));
	return stamp;
}

static int check(const struct netpath_checkpointer *checkpointer, u64 epoch,
		 struct netpath_error *err)
{
	if (checkpointer->standby.serving)
		return np_fail(err, -EBUSY,
			       "a standby cannot commit; take over by restoring first");
	if (checkpointer->half_restored)
		return np_fail(err, -ENOTRECOVERABLE,
			       "an interrupt left the regions partly restored; restore again");
	if (!checkpointer->layout.count)
		return np_fail(err, -EINVAL, "there is nothing to checkpoint; add a region first");
	if (epoch < checkpointer->next_epoch || epoch == NETPATH_CHECKPOINT_LATEST)
		return np_fail(err, -EINVAL, "epochs rise; use one from %llu to 2^64 - 2, not %llu",
			       checkpointer->next_epoch, epoch);
	return 0;
}

int np_checkpointer_commit(struct netpath_checkpointer *checkpointer, u64 epoch,
			   struct netpath_checkpoint_info *info, struct netpath_error *err)
{
	u64 started = np_now(), scan_ns, bytes = 0;
	u32 count = checkpointer->layout.count;
	int ret = check(checkpointer, epoch, err) ?: np_interrupted(err);
	struct netpath_error why;
	struct np_stamp stamp;

	for (u32 i = 0; i < count && !ret; i++)
		ret = np_tracked_scan(&checkpointer->tracked[i], err);
	if (ret)
		return ret;
	scan_ns = np_now() - started;

	stamp = new_stamp(epoch, checkpointer->base);
	ret = send_checkpoint(checkpointer, &stamp, &bytes, &why);
	if (ret == -ERESTART && !checkpointer->begun)
		ret = send_checkpoint(checkpointer, &stamp, &bytes, &why);
	if (ret == -ESTALE && !checkpointer->begun && stamp.parent) {
		stamp.parent = 0;
		ret = send_checkpoint(checkpointer, &stamp, &bytes, &why);
	}
	/* If this one has not arrived, the log refuses the next delta, and gets a full copy. */
	if (checkpointer->begun) {
		checkpointer->base = stamp.id;
		for (u32 i = 0; i < count; i++)
			np_tracked_forget(&checkpointer->tracked[i]);
	}
	if (ret)
		return np_fail(err, ret, "%s", why.message);
	checkpointer->next_epoch = epoch + 1;
	*info = (struct netpath_checkpoint_info){ sizeof(*info), epoch,	  stamp.time_ns,
						  bytes,	 scan_ns, !stamp.parent,
						  count };
	return 0;
}

static int disk_begin(struct netpath_checkpointer *checkpointer, const struct np_stamp *stamp,
		      struct netpath_error *err)
{
	struct np_checkpoint_log *log = checkpointer->log;
	struct np_layout copy = {};
	int ret;

	ret = np_checkpoint_log_check_writable(log, err) ?:
		      np_transaction_check(log, stamp, &checkpointer->layout,
					   checkpointer->has_restored ? 0 : NP_REPLACE_NONE, err);
	ret = ret ?: np_standby_take_over(checkpointer, err);
	if (ret)
		return ret;
	if (!stamp->parent) {
		size_t size = checkpointer->layout.count * sizeof(*copy.regions);

		copy = checkpointer->layout;
		copy.capacity = copy.count;
		copy.regions = malloc(size);
		if (!copy.regions)
			return np_fail_nomem(err);
		memcpy(copy.regions, checkpointer->layout.regions, size);
	}
	ret = np_transaction_begin(log, stamp, &copy, err);
	free(copy.regions);
	checkpointer->begun = !ret;
	return ret;
}

static int disk_pages(struct netpath_checkpointer *checkpointer, bool more,
		      struct netpath_error *err)
{
	struct np_checkpoint_log *log = checkpointer->log;
	const struct np_pack *pack = &checkpointer->pack;
	u64 at = NP_RECORD_HEADER;
	int ret;

	for (const struct np_page_range *range = pack->ranges; range < pack->ranges + pack->count;
	     range++) {
		np_disk_bounce_add(&log->bounce, at, checkpointer->tracked[range->region].region,
				   range->offset, range->length);
		at += range->length;
	}
	ret = np_disk_bounce_copy(&log->bounce, false, err) ?: np_interrupted(err);
	if (ret)
		np_transaction_abort(log);
	return ret ?: np_transaction_pages(log, pack, log->bounce.bytes, err);
}

static int disk_commit(struct netpath_checkpointer *checkpointer, struct netpath_error *err)
{
	int ret = np_transaction_commit(checkpointer->log, err);

	if (!ret)
		np_checkpoint_log_tidy(checkpointer->log);
	return ret;
}

const struct np_sink_ops np_disk_sink = { disk_begin, disk_pages, disk_commit };
