// SPDX-License-Identifier: MIT
#include "model.h"

#define CHANGE_BYTES 100

struct model model_new(struct end *end, struct netpath_checkpointer *checkpointer, u64 length)
{
	static const char *const names[] = { "opaque", "paged", "immutable" };
	struct model model = { checkpointer };

	for (int i = 0; i < NR_TRACKINGS; i++) {
		model.areas[i] = area_new(end, length + i, 0);
		CHECK_EQ(netpath_checkpoint_add(checkpointer, names[i], model.areas[i].region, i,
						i == NETPATH_CHECKPOINT_PAGED ? PAGED_PAGE : 0,
						&rig_error),
			 i);
	}
	return model;
}

struct model model_open(struct end *end, const char *path,
			const struct netpath_checkpoint_opts *opts, u64 length)
{
	struct netpath_checkpointer *checkpointer;

	CHECK_OK(netpath_checkpoint_open(end->ctx, path, opts, &checkpointer, &rig_error));
	return model_new(end, checkpointer, length);
}

void model_free(struct model *model)
{
	netpath_checkpoint_close(model->checkpointer);
	for (int i = 0; i < NR_TRACKINGS; i++)
		area_free(&model->areas[i]);
}

static u64 changed_offset(const struct model *model, int area, u64 step)
{
	u64 offset = step * 2654435761U % (model->areas[area].length - CHANGE_BYTES);

	return area == NETPATH_CHECKPOINT_PAGED ? offset - offset % PAGED_PAGE : offset;
}

void model_step(struct model *model)
{
	u64 step = ++model->steps;
	uint64_t page = changed_offset(model, NETPATH_CHECKPOINT_PAGED, step) / PAGED_PAGE;
	u8 bytes[CHANGE_BYTES];

	for (int i = 0; i < NR_TRACKINGS; i++) {
		pattern_fill(bytes, step + 10, 0, sizeof(bytes));
		if (step == 1)
			area_fill(&model->areas[i], i + 1);
		else if (i != NETPATH_CHECKPOINT_IMMUTABLE)
			CHECK_OK(netpath_region_put(model->areas[i].region,
						    changed_offset(model, i, step), bytes,
						    sizeof(bytes), &rig_error));
	}
	CHECK_OK(netpath_checkpoint_mark(model->checkpointer, NETPATH_CHECKPOINT_PAGED, &page, 1,
					 &rig_error));
}

struct netpath_checkpoint_info model_commit(struct model *model)
{
	struct netpath_checkpoint_info info = { .size = sizeof(info) };

	model_step(model);
	CHECK_OK(netpath_checkpoint_commit(model->checkpointer, model->steps, &info, &rig_error));
	CHECK(info.full || (info.bytes && info.bytes <= MAX_STEP_BYTES));
	return info;
}

int model_try_commit(struct model *model)
{
	model_step(model);
	return netpath_checkpoint_commit(model->checkpointer, model->steps, NULL, &rig_error);
}

static void check_area(const struct model *model, int area)
{
	u64 length = model->areas[area].length;
	u8 *expected = malloc(2 * length), *actual = expected + length;

	CHECK(expected);
	pattern_fill(expected, area + 1, 0, length);
	for (u64 step = 2; step <= model->steps && area != NETPATH_CHECKPOINT_IMMUTABLE; step++)
		pattern_fill(expected + changed_offset(model, area, step), step + 10, 0,
			     CHANGE_BYTES);
	CHECK_OK(netpath_region_get(model->areas[area].region, 0, actual, length, &rig_error));
	CHECK(!memcmp(actual, expected, length));
	free(expected);
}

int model_restore(struct model *model, u64 epoch)
{
	struct netpath_checkpoint_info info = { .size = sizeof(info) };
	int ret = netpath_checkpoint_restore(model->checkpointer, epoch, &info, &rig_error);

	if (ret)
		return ret;
	CHECK(epoch == NETPATH_CHECKPOINT_LATEST || info.epoch == epoch);
	model->steps = info.epoch;
	for (int i = 0; i < NR_TRACKINGS; i++)
		check_area(model, i);
	return 0;
}
