// SPDX-License-Identifier: MIT
/* Bringing a checkpointer's regions back to a checkpoint of its log, all of them or none. */
#include "checkpoint/checkpointer.h"

struct target {
	struct netpath_region *region; /* NULL to skip */
	u8 *gathered; /* its bytes, if they were read ahead */
};

struct restorer {
	struct np_visitor visitor;
	struct np_disk_bounce *bounce;
	struct target targets[]; /* in the order of the checkpoint's layout */
};

static int add_pages(struct np_visitor *visitor, const struct np_page_range *range, u64 at,
		     struct netpath_error *err)
{
	struct restorer *restorer = container_of(visitor, struct restorer, visitor);
	const struct target *target = &restorer->targets[range->region];

	if (target->gathered)
		memcpy(target->gathered + range->offset, restorer->bounce->bytes + at,
		       range->length);
	else if (target->region)
		np_disk_bounce_add(restorer->bounce, at, target->region, range->offset,
				   range->length);
	return 0;
}

static int copy_pages(struct np_visitor *visitor, struct netpath_error *err)
{
	return np_disk_bounce_copy(container_of(visitor, struct restorer, visitor)->bounce, true,
				   err);
}

static int match(const struct netpath_checkpointer *checkpointer,
		 const struct np_checkpoint *checkpoint, struct target *targets,
		 struct netpath_error *err)
{
	const struct np_layout *theirs = checkpoint->layout;

	if (!checkpointer->layout.count)
		return np_fail(err, -EINVAL,
			       "there is nothing to restore into; add a region first");
	for (u32 i = 0; i < checkpointer->layout.count; i++) {
		const struct netpath_checkpoint_region *ours = &checkpointer->layout.regions[i];
		u32 index = np_layout_find(theirs, ours->full_name);

		if (index == theirs->count)
			return np_fail(
				err, -EINVAL,
				"checkpoint %llu has no region '%s'; add that after restoring",
				checkpoint->stamp.epoch, ours->full_name);
		if (theirs->regions[index].length != ours->length)
			return np_fail(
				err, -EINVAL,
				"region '%s' has %llu bytes, but needs %llu for checkpoint %llu",
				ours->full_name, (u64)ours->length,
				(u64)theirs->regions[index].length, checkpoint->stamp.epoch);
		targets[index].region = checkpointer->tracked[i].region;
	}
	return 0;
}

/* The next delta starts from what was restored. If a scan fails, a full copy comes instead. */
static void rebase(struct netpath_checkpointer *checkpointer,
		   const struct np_checkpoint *checkpoint)
{
	int ret = 0;

	checkpointer->next_epoch = checkpoint->stamp.epoch + 1;
	checkpointer->has_restored = true;
	if (checkpointer->log->read_only ||
	    !np_layout_equal(&checkpointer->layout, checkpoint->layout))
		return;
	for (u32 i = 0; i < checkpointer->layout.count && !ret; i++) {
		ret = np_tracked_scan(&checkpointer->tracked[i], NULL);
		np_tracked_forget(&checkpointer->tracked[i]);
	}
	checkpointer->base = ret ? 0 : checkpoint->stamp.id;
}

static int gather(struct restorer *restorer, struct np_checkpoint_log *log,
		  struct np_checkpoint *checkpoint, struct netpath_error *err)
{
	for (u32 i = 0; i < checkpoint->layout->count; i++) {
		struct target *target = &restorer->targets[i];

		target->gathered = target->region ? malloc(checkpoint->layout->regions[i].length) :
						    NULL;
		if (target->region && !target->gathered)
			return np_fail_nomem(err);
	}
	return np_checkpoint_log_replay(log, checkpoint, &restorer->visitor, err);
}

static int put_gathered(struct restorer *restorer, u32 count, struct netpath_error *err)
{
	int ret = 0;

	for (struct target *target = restorer->targets; count-- && !ret; target++)
		if (target->region)
			ret = netpath_region_put(target->region, 0, target->gathered,
						 netpath_region_length(target->region), err);
	return ret;
}

static int restore(struct netpath_checkpointer *checkpointer, struct restorer *restorer,
		   struct np_checkpoint *checkpoint, struct netpath_error *err)
{
	struct np_checkpoint_log *log = checkpointer->log;
	/* Another process could compact the log between two readings. */
	bool read_once = log->read_only && np_checkpoint_log_has_writer(log);
	struct netpath_error why;
	int ret;

	ret = read_once ? gather(restorer, log, checkpoint, err) :
			  np_checkpoint_log_replay(log, checkpoint, NULL, err);
	if (ret)
		return ret;
	/* A disk that takes no more must not stop a takeover. Each commit tries this first. */
	if (checkpointer->standby.server && np_standby_take_over(checkpointer, &why))
		np_disk_warn(log->ctx, "cannot record the takeover: %s", why.message);

	checkpointer->base = 0;
	ret = read_once ? put_gathered(restorer, checkpoint->layout->count, &why) :
			  np_checkpoint_log_replay(log, checkpoint, &restorer->visitor, &why);
	checkpointer->half_restored = ret == -EINTR || (ret && checkpointer->half_restored);
	if (ret)
		return np_fail(err, -ENOTRECOVERABLE,
			       "the regions are only partly restored; restore again. %s",
			       why.message);
	rebase(checkpointer, checkpoint);
	return 0;
}

int np_checkpointer_restore(struct netpath_checkpointer *checkpointer,
			    struct np_checkpoint *checkpoint, struct netpath_error *err)
{
	u32 count = checkpoint->layout->count;
	struct restorer *restorer = calloc(1, sizeof(*restorer) + count * sizeof(struct target));
	int ret;

	if (!restorer)
		return np_fail_nomem(err);
	restorer->visitor = (struct np_visitor){ add_pages, copy_pages };
	restorer->bounce = &checkpointer->log->bounce;
	ret = match(checkpointer, checkpoint, restorer->targets, err) ?:
		      restore(checkpointer, restorer, checkpoint, err);
	for (u32 i = 0; i < count; i++)
		free(restorer->targets[i].gathered);
	free(restorer);
	return ret;
}
