// SPDX-License-Identifier: MIT
#include "path/stage.h"

void np_stages_init(struct np_stages *stages, struct np_device *device, struct np_device *copier,
		    u64 size, u32 limit)
{
	*stages = (struct np_stages){
		.device = device, .copier = copier, .size = size, .limit = limit
	};
	list_init(&stages->idle);
	list_init(&stages->waiters);
}

void np_stages_free(struct np_stages *stages)
{
	struct np_stage *stage;

	while ((stage = list_pop(&stages->idle, struct np_stage, node))) {
		np_buffer_free(&stage->buffer);
		np_job_free(&stage->job);
		free(stage->lent);
		free(stage);
	}
}

static int add_stage(struct np_stages *stages, struct netpath_error *err)
{
	struct np_stage *stage = calloc(1, sizeof(*stage));
	int ret;

	if (!stage)
		return np_fail_nomem(err);
	ret = np_buffer_alloc(&stage->buffer, stages->device, stages->size, NP_FOR_STAGING, err);
	if (ret) {
		free(stage);
		return ret;
	}
	stage->job.device = stages->copier;
	list_add_tail(&stage->node, &stages->idle);
	stages->count++;
	return 0;
}

int np_stages_prepare(struct np_stages *stages, struct netpath_error *err)
{
	int ret = 0;

	while (!ret && stages->device->ops->stages_up_front && stages->count < stages->limit)
		ret = add_stage(stages, err);
	return ret;
}

int np_stage_get(struct np_stages *stages, struct np_stage_waiter *waiter, struct np_stage **stage,
		 struct netpath_error *err)
{
	struct np_stage *taken;

	if (list_empty(&stages->idle) && stages->count < stages->limit) {
		int ret = add_stage(stages, err);

		if (ret && !stages->count)
			return ret;
	}
	taken = list_pop(&stages->idle, struct np_stage, node);
	if (!taken) {
		if (list_empty(&waiter->node))
			list_add_tail(&waiter->node, &stages->waiters);
		return -EAGAIN;
	}
	list_del(&waiter->node);
	stages->borrowed++;
	taken->job.count = 0;
	taken->length = 0;
	taken->ready = false;
	taken->tokens = (struct np_tokens){ .ranges = taken->ranges };
	taken->nr_lent = 0;
	*stage = taken;
	return 0;
}

void np_stage_put(struct np_stages *stages, struct np_stage *stage)
{
	struct np_stage_waiter *waiter;

	stages->borrowed--;
	/* To the front: the one used last is the one still in the cache. */
	list_del(&stage->node);
	list_add_tail(&stage->node, stages->idle.next);
	/* All of them, in order, since the first may no longer want it. */
	while ((waiter = list_pop(&stages->waiters, struct np_stage_waiter, node)))
		np_work_queue(waiter->work);
}

bool np_stages_are_scarce(const struct np_stages *stages)
{
	return stages->borrowed > stages->limit / 2;
}
