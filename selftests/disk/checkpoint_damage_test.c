// SPDX-License-Identifier: MIT
/* A checkpoint that was acknowledged is intact or reported as damaged. */
#include <pthread.h>
#include <unistd.h>

#include "checkpoint/checkpointer.h"
#include "engine/model.h"

#define NR_KILLS 100
#define LENGTH	 10003

static struct rig rig;
static const char *path;

static struct model start(const struct netpath_checkpoint_opts *opts)
{
	path = path ?: scratch_path("log");
	rig_init(&rig);
	rig_open_client(&rig);
	return model_open(&rig.client, path, opts, LENGTH);
}

static void stop(struct model *model)
{
	model_free(model);
	rig_close(&rig);
}

static void write_log(u64 steps)
{
	struct model model = start(NULL);

	while (model.steps < steps)
		model_commit(&model);
	stop(&model);
}

static struct promises {
	_Atomic bool started;
	u64 acknowledged;
} * promises;

/* It compacts after every few commits, so kills hit that too. */
static struct model recover(void)
{
	struct model model = start(CHECKPOINT_OPTS(.keep = 2, .slack = 32 * KiB));

	CHECK_OK(model_restore(&model, NETPATH_CHECKPOINT_LATEST));
	CHECK(model.steps - promises->acknowledged <= 1);
	promises->acknowledged = model.steps;
	return model;
}

static void commit_for_ever(void)
{
	struct model model = recover();

	for (promises->started = true;; promises->acknowledged++)
		model_commit(&model);
}

static void kills(void)
{
	struct model model;

	write_log(1);
	promises = shared_memory(sizeof(*promises));
	promises->acknowledged = 1;
	for (u32 i = 0; i < NR_KILLS || promises->acknowledged < NR_KILLS; i++) {
		promises->started = false;
		kill_at_random(commit_for_ever, &promises->started, 20000 + i * 200);
	}
	model = recover();
	stop(&model);
}

static void flipped_bits(void)
{
	static const u32 places[] = { 9, 26, 70 };
	u32 intact = 0, reported = 0;

	write_log(3);
	rig_init(&rig);
	rig_open_client(&rig);
	for (u64 i = 0; i < file_size(path) / 4096 * ARRAY_SIZE(places); i++) {
		u64 offset = i / ARRAY_SIZE(places) * 4096 + places[i % ARRAY_SIZE(places)];
		struct model model;
		int ret;

		file_flip_bit(path, offset);
		model = model_open(&rig.client, path, NULL, LENGTH);
		ret = model_restore(&model, NETPATH_CHECKPOINT_LATEST);
		intact += !ret;
		reported += ret == -EBADMSG;
		CHECK(ret ? ret == -EBADMSG && strstr(rig_error.message, "damaged") :
			    model.steps == 3);
		model_free(&model);
		file_flip_bit(path, offset);
	}
	CHECK(intact && reported);
	rig_close(&rig);
}

static void damaged_base(void)
{
	struct model model = start(NULL);

	while (model.steps < 3)
		model_commit(&model);
	file_flip_bit(path, file_find_pattern(path, 2 + 10));
	CHECK_EQ(netpath_checkpoint_verify(model.checkpointer, 3, &rig_error), -EBADMSG);
	CHECK_EQ(netpath_checkpoint_verify(model.checkpointer, 1, &rig_error), 0);
	CHECK(model_commit(&model).full);
	CHECK_EQ(model_restore(&model, 4), 0);
	stop(&model);
}

/* A standby can verify its log between a primary's requests. */
static void base_damaged_meanwhile(void)
{
	struct model model = start(NULL);
	struct np_checkpoint_log *log = model.checkpointer->log;
	struct np_stamp stamp = { .epoch = 2, .id = 1 };

	model_commit(&model);
	stamp.parent = log->checkpoints->stamp.id;
	CHECK_OK(np_transaction_begin(log, &stamp, NULL, &rig_error));
	file_flip_bit(path, file_find_pattern(path, 3));
	CHECK_EQ(netpath_checkpoint_verify(model.checkpointer, 1, &rig_error), -EBADMSG);
	CHECK_EQ(np_transaction_commit(log, &rig_error), -EBADMSG);
	CHECK(model_commit(&model).full);
	stop(&model);
}

static bool is_untouched(const struct model *model)
{
	for (int i = 0; i < NR_TRACKINGS; i++)
		if (!area_holds(&model->areas[i], 0, model->areas[i].length, 99, 0))
			return false;
	return true;
}

static void scribble(struct model *model)
{
	for (int i = 0; i < NR_TRACKINGS; i++)
		area_fill(&model->areas[i], 99);
}

/* The deltas are read first, and the damage is in the full copy. */
static void failed_restore(void)
{
	struct model writer, reader;

	write_log(3);
	file_flip_bit(path, file_find_pattern(path, 3));
	writer = start(NULL);
	reader = model_open(&rig.client, path,
			    CHECKPOINT_OPTS(.flags = NETPATH_CHECKPOINT_READ_ONLY), LENGTH);
	scribble(&writer);
	scribble(&reader);
	CHECK_EQ(model_restore(&writer, 3), -EBADMSG);
	CHECK_EQ(model_restore(&reader, 3), -EBADMSG);
	CHECK(is_untouched(&writer) && is_untouched(&reader));
	model_free(&reader);
	stop(&writer);
}

static _Atomic bool has_read_enough;

static void *keep_compacting(void *data)
{
	struct model *writer = data;

	while (!has_read_enough) {
		model_commit(writer);
		CHECK_OK(netpath_checkpoint_compact(writer->checkpointer, &rig_error));
	}
	return NULL;
}

static void restore_beside_compaction(void)
{
	const struct netpath_checkpoint_opts *opts =
		CHECKPOINT_OPTS(.flags = NETPATH_CHECKPOINT_READ_ONLY);
	struct model writer = start(NULL);
	pthread_t thread;

	model_commit(&writer);
	CHECK(!pthread_create(&thread, NULL, keep_compacting, &writer));
	for (u32 overtaken = 0; overtaken < 30;) {
		struct netpath_checkpointer *log;
		struct model reader;
		int ret = netpath_checkpoint_open(rig.client.ctx, path, opts, &log, &rig_error);

		if (ret == -EAGAIN)
			continue;
		CHECK_OK(ret);
		reader = model_new(&rig.client, log, LENGTH);
		do
			scribble(&reader);
		while (!(ret = model_restore(&reader, NETPATH_CHECKPOINT_LATEST)));
		CHECK_EQ(ret, -EAGAIN);
		CHECK(is_untouched(&reader));
		model_free(&reader);
		overtaken++;
	}
	has_read_enough = true;
	pthread_join(thread, NULL);
	stop(&writer);
}

static void compaction_past_damage(void)
{
	struct model model = start(CHECKPOINT_OPTS(.keep = 3));

	while (model.steps < 4)
		model_commit(&model);
	file_flip_bit(path, file_find_pattern(path, 4 + 10));
	CHECK_EQ(netpath_checkpoint_verify(model.checkpointer, 4, &rig_error), -EBADMSG);
	CHECK(model_commit(&model).full);
	CHECK_OK(netpath_checkpoint_compact(model.checkpointer, &rig_error));
	CHECK_EQ(model_restore(&model, 5), 0);
	CHECK_EQ(model_restore(&model, 3), 0);
	CHECK_EQ(model_restore(&model, 2), 0);
	CHECK_EQ(model_restore(&model, 1), -ENOENT);
	stop(&model);
}

static void lost_in_the_middle(void)
{
	struct model model;
	u64 end;

	write_log(2);
	end = file_size(path);
	model = start(NULL);
	while (model.steps < 2)
		model_step(&model);
	CHECK(model_commit(&model).full);
	stop(&model);
	file_flip_bit(path, end - 4096);
	file_flip_bit(path, end - 8192);
	model = start(NULL);
	CHECK_EQ(model_restore(&model, 2), -EBADMSG);
	CHECK_EQ(model_restore(&model, 1), 0);
	CHECK_EQ(model_restore(&model, 3), 0);
	stop(&model);
}

static void torn_tail(void)
{
	struct model model;

	write_log(3);
	file_append_junk(path, 5555);
	model = start(NULL);
	CHECK_EQ(model_restore(&model, NETPATH_CHECKPOINT_LATEST), 0);
	CHECK_EQ(model_commit(&model).epoch, 4);
	stop(&model);

	CHECK(!truncate(path, (off_t)file_size(path) - 9000));
	model = start(NULL);
	CHECK_EQ(model_restore(&model, NETPATH_CHECKPOINT_LATEST), -EBADMSG);
	CHECK_EQ(model_restore(&model, 4), -EBADMSG);
	CHECK_EQ(model_restore(&model, 3), 0);
	model_commit(&model);
	stop(&model);
	model = start(NULL);
	CHECK_EQ(model_restore(&model, 4), 0);
	stop(&model);
}

static void lost_replacement(void)
{
	struct model model;

	write_log(3);
	model = start(NULL);
	CHECK_EQ(model_restore(&model, 1), 0);
	model_commit(&model);
	stop(&model);
	CHECK(!truncate(path, (off_t)file_size(path) - 8192));
	model = start(NULL);
	CHECK_EQ(model_restore(&model, 2), -EBADMSG);
	stop(&model);
}

static void removed_log(void)
{
	struct model model = start(NULL);

	model_commit(&model);
	CHECK(!unlink(path));
	CHECK_EQ(model_try_commit(&model), -ESTALE);
	CHECK(strstr(rig_error.message, "was removed"));
	stop(&model);
}

static void full_disk(void)
{
	struct model model = start(NULL);

	model_commit(&model);
	limit_file_size(file_size(path) + 4096);
	CHECK_EQ(model_try_commit(&model), -ENOSPC);
	CHECK(strstr(rig_error.message, "disk is full"));
	CHECK_EQ(netpath_checkpoint_compact(model.checkpointer, &rig_error), -ENOSPC);
	limit_file_size(UINT64_MAX);
	CHECK(model_commit(&model).full);
	stop(&model);

	model = start(NULL);
	CHECK_EQ(model_restore(&model, 2), -ENOENT);
	CHECK_EQ(model_restore(&model, 1), 0);
	CHECK_EQ(model_restore(&model, 3), 0);
	stop(&model);
}

static const struct test_case cases[] = {
	{ "100 kills lose nothing that was acknowledged", kills },
	{ "a flipped bit anywhere is harmless or reported", flipped_bits },
	{ "no delta builds on a checkpoint that was found damaged", damaged_base },
	{ "a delta fails if its base is found damaged before its end", base_damaged_meanwhile },
	{ "a restore that meets damage changes no region", failed_restore },
	{ "a restore that compaction overtakes changes no region", restore_beside_compaction },
	{ "compaction keeps the intact checkpoints before a damaged one", compaction_past_damage },
	{ "a checkpoint that is lost in the middle does not pass for absent", lost_in_the_middle },
	{ "a torn tail is dropped, and a lost one reported", torn_tail },
	{ "a lost checkpoint does not bring back the one that it replaced", lost_replacement },
	{ "a commit to a log that was removed fails", removed_log },
	{ "a full disk fails one checkpoint, and a full copy follows", full_disk },
};

RIG_MAIN_IN(cases, .once = true)
