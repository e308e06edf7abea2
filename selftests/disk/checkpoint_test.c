// SPDX-License-Identifier: MIT
/* Checkpoints in a log of this process. */
#include "engine/model.h"

#define LENGTH 100003

static struct rig rig;
static const char *path;

static struct model start(const struct netpath_checkpoint_opts *opts, u64 length)
{
	rig_init(&rig);
	rig_open_client(&rig);
	path = scratch_path("log");
	return model_open(&rig.client, path, opts, length);
}

static void reopen(struct model *model)
{
	u64 length = model->areas->length;

	model_free(model);
	*model = model_open(&rig.client, path, NULL, length);
}

static void stop(struct model *model)
{
	model_free(model);
	rig_close(&rig);
}

static void every_epoch(void)
{
	struct model model = start(NULL, 5 * MiB + 3);

	CHECK_EQ(model_restore(&model, NETPATH_CHECKPOINT_LATEST), -ENOENT);
	for (u32 i = 0; i < 6; i++)
		CHECK_EQ(model_commit(&model).full, !i);
	reopen(&model);
	for (u32 epoch = 6; epoch; epoch--)
		CHECK_EQ(model_restore(&model, epoch), 0);
	CHECK_EQ(model_restore(&model, 7), -ENOENT);
	stop(&model);
}

static void rewinding(void)
{
	struct model model = start(NULL, LENGTH);

	while (model.steps < 5)
		model_commit(&model);
	CHECK_EQ(netpath_checkpoint_commit(model.checkpointer, 5, NULL, &rig_error), -EINVAL);
	reopen(&model);
	CHECK_EQ(model_try_commit(&model), -EINVAL);
	CHECK(strstr(rig_error.message, "restore from it first"));

	CHECK_EQ(model_restore(&model, 2), 0);
	CHECK(!model_commit(&model).full);
	reopen(&model);
	CHECK_EQ(model_restore(&model, 4), -ENOENT);
	CHECK_EQ(model_restore(&model, NETPATH_CHECKPOINT_LATEST), 0);
	CHECK_EQ(model.steps, 3);
	stop(&model);
}

static void no_leave_to_rewind(void)
{
	struct model model = start(NULL, LENGTH);

	while (model.steps < 3)
		model_commit(&model);
	reopen(&model);
	/* Room for the layout and its twin, so that it fails only after it has begun. */
	limit_file_size(file_size(path) + 8192);
	CHECK_EQ(netpath_checkpoint_commit(model.checkpointer, 9, NULL, &rig_error), -ENOSPC);
	limit_file_size(UINT64_MAX);
	CHECK_EQ(model_try_commit(&model), -EINVAL);
	CHECK_EQ(model_restore(&model, 3), 0);
	stop(&model);
}

static void compaction(void)
{
	struct model model = start(CHECKPOINT_OPTS(.keep = 3, .slack = 256 * KiB), LENGTH);
	u64 largest = 0;

	for (u32 i = 0; i < 300; i++) {
		CHECK_EQ(model_commit(&model).full, !i);
		largest = max_u64(largest, file_size(path));
	}
	/* Uncompacted, it would have 5 MiB. */
	CHECK(largest < 2 * MiB);
	CHECK_OK(netpath_checkpoint_compact(model.checkpointer, &rig_error));
	reopen(&model);
	CHECK_EQ(model_restore(&model, 297), -ENOENT);
	for (u32 epoch = 298; epoch <= 300; epoch++)
		CHECK_EQ(model_restore(&model, epoch), 0);
	stop(&model);
}

#define TINY_PAGES 20000ULL

/* More ranges than one record holds, in a delta and in what compaction makes of it. */
static void many_runs(void)
{
	struct model model = start(CHECKPOINT_OPTS(.keep = 1), LENGTH);
	struct netpath_checkpoint_info info = { .size = sizeof(info) };
	struct area tiny = area_new(&rig.client, TINY_PAGES * 32, 0);

	CHECK_OK(netpath_checkpoint_add(model.checkpointer, "tiny", tiny.region,
					NETPATH_CHECKPOINT_OPAQUE, 16, &rig_error));
	model_commit(&model);
	for (u64 i = 0; i < TINY_PAGES; i++)
		((u8 *)netpath_region_host_address(tiny.region))[i * 32] = 1;
	CHECK_OK(netpath_checkpoint_commit(model.checkpointer, 2, &info, &rig_error));
	CHECK_EQ(info.bytes, TINY_PAGES * 16);
	CHECK_OK(netpath_checkpoint_compact(model.checkpointer, &rig_error));
	area_fill(&tiny, 5);
	CHECK_OK(netpath_checkpoint_restore(model.checkpointer, 2, NULL, &rig_error));
	for (u64 i = 0; i < tiny.length; i++)
		CHECK_EQ(((u8 *)netpath_region_host_address(tiny.region))[i], !(i % 32));
	model_free(&model);
	area_free(&tiny);
	rig_close(&rig);
}

static void one_writer(void)
{
	struct model model = start(CHECKPOINT_OPTS(.keep = 1), LENGTH), reader;
	struct netpath_checkpointer *second;

	model_commit(&model);
	model_commit(&model);
	CHECK_EQ(netpath_checkpoint_open(rig.client.ctx, path, NULL, &second, &rig_error), -EBUSY);
	reader = model_open(&rig.client, path,
			    CHECKPOINT_OPTS(.flags = NETPATH_CHECKPOINT_READ_ONLY), LENGTH);
	CHECK_EQ(model_restore(&reader, 2), 0);
	CHECK_EQ(model_try_commit(&reader), -EROFS);
	CHECK_OK(netpath_checkpoint_compact(model.checkpointer, &rig_error));
	CHECK_EQ(model_restore(&reader, 2), -EAGAIN);
	model_free(&reader);
	stop(&model);
}

static void mistakes(void)
{
	struct model model = start(NULL, LENGTH);
	struct netpath_checkpointer *log = model.checkpointer;
	struct netpath_region *region = model.areas->region;
	uint64_t page = LENGTH / PAGED_PAGE + 1;

	CHECK_EQ(netpath_checkpoint_add(log, "paged", region, 0, 0, &rig_error), -EEXIST);
	CHECK_EQ(netpath_checkpoint_add(log, "two\nlines", region, 0, 0, &rig_error), -EINVAL);
	CHECK_EQ(netpath_checkpoint_add(log, "tiny", region, 0, 15, &rig_error), -EINVAL);
	CHECK_EQ(netpath_checkpoint_mark(log, NETPATH_CHECKPOINT_PAGED, &page, 1, &rig_error),
		 -ERANGE);
	CHECK_EQ(netpath_checkpoint_mark(log, NETPATH_CHECKPOINT_OPAQUE, &page, 1, &rig_error),
		 -EINVAL);
	CHECK_EQ(netpath_checkpoint_mark(log, NR_TRACKINGS, &page, 1, &rig_error), -EINVAL);
	CHECK_EQ(netpath_checkpoint_wait(log, 0, NULL), -ENOTCONN);
	model_commit(&model);

	model_free(&model);
	model = model_open(&rig.client, path, NULL, LENGTH + 1);
	CHECK_EQ(model_restore(&model, 1), -EINVAL);
	CHECK(area_holds(model.areas, 0, LENGTH, 0, 0));
	CHECK_EQ(netpath_checkpoint_commit(model.checkpointer, 2, NULL, &rig_error), -EINVAL);
	CHECK(strstr(rig_error.message, "use another log"));
	stop(&model);
}

static const struct test_case cases[] = {
	{ "every epoch is the base plus its deltas", every_epoch },
	{ "a commit after a restore drops the later epochs, and no other does", rewinding },
	{ "a failed commit gives no leave to drop epochs", no_leave_to_rewind },
	{ "compaction bounds the log, and keeps the newest", compaction },
	{ "20,000 scattered pages of 16 bytes", many_runs },
	{ "a second writer is refused, a reader is not", one_writer },
	{ "mistakes are refused", mistakes },
};

RIG_MAIN_IN(cases, .once = true)
