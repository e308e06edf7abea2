// SPDX-License-Identifier: MIT
/* Bringing a checkpointer's regions back to a point of its history. */
#include "checkpoint/checkpointer.h"

struct restorer {
	struct np_visitor visitor;
	struct np_staging *staging;
	struct netpath_region *targets[]; /* in the order of the point's layout; NULL to skip */
};

static int add_pages(struct np_visitor *visitor, const struct np_run *run, u64 at,
		     struct netpath_error *err)
{
	struct restorer *restorer = container_of(visitor, struct restorer, visitor);

	if (restorer->targets[run->region])
		np_staging_add(restorer->staging, at, restorer->targets[run->region], run->offset,
			       run->length, true);
	return 0;
}

static int copy_pages(struct np_visitor *visitor, struct netpath_error *err)
{
	return np_staging_copy(container_of(visitor, struct restorer, visitor)->staging, err);
}

static int match(const struct netpath_checkpointer *checkpointer, const struct np_point *point,
		 struct netpath_region **targets, struct netpath_error *err)
{
	const struct np_layout *theirs = point->layout;

	if (!checkpointer->layout.count)
		return np_fail(err, -EINVAL,
			       "there is nothing to restore into; add a region first");
	for (u32 i = 0; i < checkpointer->layout.count; i++) {
		const struct netpath_checkpoint_region *ours = &checkpointer->layout.regions[i];
		u32 index = np_layout_find(theirs, ours->name);

		if (index == theirs->count)
			return np_fail(
				err, -EINVAL,
				"checkpoint %llu has no region '%s'; add that after restoring",
				point->stamp.epoch, ours->name);
		if (theirs->regions[index].length != ours->length)
			return np_fail(
				err, -EINVAL,
				"region '%s' has %llu bytes, but needs %llu for checkpoint %llu",
				ours->name, (u64)ours->length, (u64)theirs->regions[index].length,
				point->stamp.epoch);
		targets[index] = checkpointer->tracked[i].region;
	}
	return 0;
}

/* The next delta starts from what was restored. */
static int rebase(struct netpath_checkpointer *checkpointer, const struct np_point *point,
		  struct netpath_error *err)
{
	int ret = 0;

	checkpointer->next_epoch = point->stamp.epoch + 1;
	checkpointer->owns_log = true;
	if (checkpointer->history->read_only ||
	    !np_layout_equal(&checkpointer->layout, point->layout))
		return 0;
	for (u32 i = 0; i < checkpointer->layout.count && !ret; i++) {
		ret = np_tracked_scan(&checkpointer->tracked[i], err);
		np_tracked_forget(&checkpointer->tracked[i]);
	}
	checkpointer->base = ret ? 0 : point->stamp.id;
	return ret;
}

int np_checkpoint_restore(struct netpath_checkpointer *checkpointer, struct np_point *point,
			  struct netpath_error *err)
{
	struct restorer *restorer =
		calloc(1, sizeof(*restorer) + point->layout->count * sizeof(void *));
	int ret;

	if (!restorer)
		return np_fail_nomem(err);
	restorer->visitor = (struct np_visitor){ add_pages, copy_pages };
	restorer->staging = &checkpointer->history->staging;
	ret = match(checkpointer, point, restorer->targets, err);
	if (!ret) {
		checkpointer->base = 0;
		ret = np_history_replay(checkpointer->history, point, &restorer->visitor, err) ?:
			      rebase(checkpointer, point, err);
	}
	free(restorer);
	return ret;
}
