// SPDX-License-Identifier: MIT
/* Which primary may write to a standby's log, across takeovers and restarts. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checkpoint/checkpointer.h"
#include "engine/model.h"

#define LENGTH 10003

static struct rig rig;
static const char *path;

/* A primary in a process of its own, which can be stopped with its heartbeats. */
struct child {
	pid_t pid;
	_Atomic u64 epoch; /* to commit; 0 once that is done */
	char address[sizeof(rig.address)];
	struct netpath_error result;
};

static void start(void)
{
	path = scratch_path("log");
	rig_init(&rig);
}

static void serve(struct model *standby)
{
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
	CHECK_OK(rig.port =
			 netpath_checkpoint_serve(standby->checkpointer, rig.address, &rig_error));
	snprintf(rig.address, sizeof(rig.address), "%s:%d", rig.host, rig.port);
}

static struct model stand_by(const char *log, u32 silence_ms)
{
	struct model standby;

	if (!rig.server.ctx)
		CHECK_OK(netpath_ctx_create(&rig.server.opts, &rig.server.ctx, &rig_error));
	standby = model_open(&rig.server, log, CHECKPOINT_OPTS(.silence_ms = silence_ms), LENGTH);
	serve(&standby);
	return standby;
}

static void restart(struct model *standby, const char *log, u32 silence_ms)
{
	model_free(standby);
	*standby = stand_by(log, silence_ms);
}

static struct model dial(const char *address, u64 length)
{
	struct netpath_checkpointer *checkpointer;

	if (!rig.client.ctx)
		rig_open_client(&rig);
	CHECK_OK(netpath_checkpoint_connect(rig.client.ctx, address, &checkpointer, &rig_error));
	return model_new(&rig.client, checkpointer, length);
}

static int commit_at(struct model *model, u64 epoch)
{
	while (model->steps < epoch)
		model_step(model);
	return netpath_checkpoint_commit(model->checkpointer, epoch, NULL, &rig_error);
}

/* The caller must have no threads yet. */
static struct child *spawn(void)
{
	struct child *child = shared_memory(sizeof(*child));
	struct model primary = {};
	pid_t pid = fork();

	if (pid) {
		child->pid = pid;
		return child;
	}
	for (prctl(PR_SET_PDEATHSIG, SIGKILL);; child->epoch = 0) {
		while (!child->epoch)
			sleep_ms(2);
		if (!primary.checkpointer)
			primary = dial(child->address, LENGTH);
		rig_error.code = commit_at(&primary, child->epoch);
		child->result = rig_error;
	}
}

static int child_commit(struct child *child, u64 epoch)
{
	memcpy(child->address, rig.address, sizeof(rig.address));
	child->epoch = epoch;
	kill(child->pid, SIGCONT);
	while (child->epoch)
		sleep_ms(2);
	rig_error = child->result;
	return rig_error.code;
}

static void signal_child(struct child *child, int signal)
{
	kill(child->pid, signal);
	CHECK_EQ(waitpid(child->pid, NULL, WUNTRACED), child->pid);
}

static void await_state(struct model *standby, enum np_primary_state state)
{
	struct np_watchdog *dog = &standby->checkpointer->standby.watchdog;

	pthread_mutex_lock(&dog->lock);
	while (dog->state != state)
		pthread_cond_wait(&dog->changed, &dog->lock);
	pthread_mutex_unlock(&dog->lock);
}

static int cause_of_loss(struct model *standby)
{
	struct netpath_error cause;

	CHECK_EQ(netpath_checkpoint_wait(standby->checkpointer, WAIT_MS, &cause), 0);
	return cause.code;
}

static void expect_newest(struct model *standby, u64 epoch)
{
	CHECK_EQ(model_restore(standby, NETPATH_CHECKPOINT_LATEST), 0);
	CHECK_EQ(standby->steps, epoch);
}

static void finish(struct model *standby, struct child *child)
{
	if (child)
		signal_child(child, SIGKILL);
	model_free(standby);
	rig_close(&rig);
}

/* Returns a primary that was stopped after epoch 3, when @standby took over. */
static struct child *depose(struct model *standby)
{
	struct child *old;

	start();
	old = spawn();
	*standby = stand_by(path, WAIT_MS);
	CHECK_OK(child_commit(old, 2));
	CHECK_OK(child_commit(old, 3));
	signal_child(old, SIGSTOP);
	expect_newest(standby, 3);
	return old;
}

static void told_at_once(void)
{
	struct model standby;
	struct child *old = depose(&standby);

	CHECK_EQ(child_commit(old, 4), -EIDRM);
	CHECK(strstr(rig_error.message, "the standby has taken over"));
	restart(&standby, NULL, WAIT_MS);
	CHECK_EQ(child_commit(old, 5), -EIDRM);
	finish(&standby, old);
}

static void told_after_a_restart(void)
{
	struct model standby;
	struct child *old = depose(&standby);

	restart(&standby, path, WAIT_MS);
	CHECK_EQ(child_commit(old, 4), -EIDRM);
	expect_newest(&standby, 3);
	finish(&standby, old);
}

static void told_after_compaction(void)
{
	struct model standby;
	struct child *old = depose(&standby);

	while (standby.steps < 10)
		model_commit(&standby);
	CHECK_OK(netpath_checkpoint_compact(standby.checkpointer, &rig_error));
	restart(&standby, path, WAIT_MS);
	CHECK_EQ(child_commit(old, 11), -EIDRM);
	expect_newest(&standby, 10);
	finish(&standby, old);
}

static void replaced_by_a_primary(void)
{
	struct model standby, successor;
	struct child *old;

	start();
	old = spawn();
	standby = stand_by(path, WAIT_MS);
	CHECK_OK(child_commit(old, 3));
	signal_child(old, SIGSTOP);
	restart(&standby, path, WAIT_MS);
	successor = dial(rig.address, LENGTH);
	CHECK_OK(commit_at(&successor, 20));
	model_free(&successor);
	CHECK_EQ(cause_of_loss(&standby), -ESHUTDOWN);

	CHECK_EQ(child_commit(old, 4), -EIDRM);
	CHECK(strstr(rig_error.message, "another has taken over"));
	expect_newest(&standby, 20);
	finish(&standby, old);
}

static void strangers(void)
{
	struct model standby, own, stranger, other_model;

	start();
	standby = stand_by(NULL, WAIT_MS);
	stranger = dial(rig.address, LENGTH);
	CHECK_OK(commit_at(&stranger, 2));
	model_free(&standby);
	own = model_open(&rig.client, path, NULL, LENGTH);
	CHECK_OK(commit_at(&own, 10));
	model_free(&own);

	/* The same address now has a log that this primary never wrote to. */
	standby = stand_by(path, WAIT_MS);
	CHECK_EQ(commit_at(&stranger, 3), -EINVAL);
	own = dial(rig.address, LENGTH);
	CHECK_EQ(commit_at(&own, 10), -EINVAL);
	other_model = dial(rig.address, LENGTH + 1);
	CHECK_EQ(commit_at(&other_model, 50), -EINVAL);
	CHECK(strstr(rig_error.message, "region 'opaque' with 10003 bytes"));
	model_free(&other_model);

	/* None of them has taken the place, or counts as a primary that is gone. */
	CHECK_EQ(netpath_checkpoint_wait(standby.checkpointer, 0, NULL), -EAGAIN);
	CHECK_OK(commit_at(&own, 11));
	model_free(&own);
	CHECK_EQ(cause_of_loss(&standby), -ESHUTDOWN);
	CHECK_EQ(commit_at(&stranger, 60), -EBUSY);
	model_free(&stranger);
	CHECK_EQ(model_restore(&standby, 11), 0);
	CHECK_EQ(model_restore(&standby, 10), 0);
	finish(&standby, NULL);
}

static void dead_meanwhile(void)
{
	struct model standby;
	struct child *primary;

	start();
	primary = spawn();
	standby = stand_by(path, WAIT_MS);
	CHECK_OK(child_commit(primary, 1));
	CHECK_OK(netpath_checkpoint_compact(standby.checkpointer, &rig_error));
	model_free(&standby);
	signal_child(primary, SIGKILL);
	standby = stand_by(path, NP_MIN_SILENCE_MS);
	CHECK_EQ(cause_of_loss(&standby), -ETIMEDOUT);
	expect_newest(&standby, 1);
	finish(&standby, NULL);
}

static void idle_primary_returns(void)
{
	struct model standby;
	struct child *primary;

	start();
	primary = spawn();
	standby = stand_by(path, WAIT_MS);
	CHECK_OK(child_commit(primary, 1));
	restart(&standby, path, WAIT_MS);
	await_state(&standby, NP_PRIMARY_PRESENT);
	restart(&standby, NULL, WAIT_MS);
	await_state(&standby, NP_PRIMARY_PRESENT);
	signal_child(primary, SIGKILL);
	CHECK_EQ(cause_of_loss(&standby), -ECONNRESET);
	finish(&standby, NULL);
}

static void failed_takeover(void)
{
	struct model standby, primary;

	start();
	standby = stand_by(path, WAIT_MS);
	primary = dial(rig.address, LENGTH);
	model_commit(&primary);
	CHECK_EQ(model_restore(&standby, 7), -ENOENT);
	CHECK_EQ(model_try_commit(&primary), -EBUSY);
	serve(&standby);
	CHECK_OK(model_try_commit(&primary));

	/* Starting over is a takeover too. */
	CHECK_EQ(model_restore(&standby, 7), -ENOENT);
	CHECK_OK(commit_at(&standby, 8));
	CHECK_EQ(commit_at(&primary, 9), -EIDRM);
	model_free(&primary);
	CHECK_EQ(netpath_listen(rig.server.ctx, rig.address, &rig_error), rig.port);
	finish(&standby, NULL);
}

static void takeover_on_a_broken_disk(void)
{
	struct model standby, primary;

	start();
	standby = stand_by(path, WAIT_MS);
	primary = dial(rig.address, LENGTH);
	model_commit(&primary);
	limit_file_size(0);
	expect_newest(&standby, 1);
	limit_file_size(UINT64_MAX);
	CHECK_EQ(model_try_commit(&primary), -EBUSY);
	CHECK_EQ(model_try_commit(&standby), -EIO);
	model_free(&primary);
	finish(&standby, NULL);
}

static void earlier_restore(void)
{
	struct model standby, primary;

	start();
	standby = stand_by(path, WAIT_MS);
	CHECK_EQ(model_restore(&standby, NETPATH_CHECKPOINT_LATEST), -ENOENT);
	model_commit(&standby);
	expect_newest(&standby, 1);
	serve(&standby);
	primary = dial(rig.address, LENGTH);
	CHECK_OK(commit_at(&primary, 5));
	model_free(&primary);
	CHECK_EQ(model_restore(&standby, 4), -ENOENT);
	CHECK_EQ(commit_at(&standby, 2), -EINVAL);
	expect_newest(&standby, 5);
	finish(&standby, NULL);
}

/* Holding the lock is what a long compaction or a hung disk does. */
static void busy_standby(void)
{
	struct model standby;
	struct child *primary;

	start();
	primary = spawn();
	standby = stand_by(path, WAIT_MS);
	CHECK_OK(child_commit(primary, 1));
	signal_child(primary, SIGSTOP);
	restart(&standby, path, WAIT_MS);
	pthread_mutex_lock(&standby.checkpointer->lock);
	kill(primary->pid, SIGCONT);
	await_state(&standby, NP_PRIMARY_PRESENT);
	pthread_mutex_unlock(&standby.checkpointer->lock);
	CHECK_OK(child_commit(primary, 2));
	finish(&standby, primary);
}

static int write_to_window(struct np_rpc *rpc, struct netpath_remote_key *window, u64 offset)
{
	struct area byte = area_new(&rig.client, 1, 1);
	const struct netpath_desc desc = { byte.region, 0, window, offset, 1 };
	int status = transfer_status(rpc->peer, netpath_write, &desc);

	area_free(&byte);
	return status;
}

static void narrow_window(void)
{
	struct netpath_remote_key *window;
	struct np_reader reply;
	struct model standby;
	struct np_rpc *rpc;

	start();
	standby = stand_by(NULL, WAIT_MS);
	rig_open_client(&rig);
	CHECK_OK(np_service_connect(rig.client.ctx, rig.address, &np_standby_service, &rpc,
				    &rig_error));
	np_bytes_put(np_rpc_begin(rpc, NP_STANDBY_ATTACH), NP_PRIMARY_BIT, 8);
	np_bytes_put(&rpc->outbox, 0, 8);
	CHECK_OK(np_request(rpc, &reply, &rig_error));
	/* The silence, and the number of slots. */
	np_get(&reply, 8);
	window = np_get_key(&reply);
	CHECK_EQ(write_to_window(rpc, window, NP_RECORD_HEADER - 1), -EACCES);
	CHECK_EQ(write_to_window(rpc, window, NP_RECORD_HEADER), 0);
	CHECK_EQ(write_to_window(rpc, window, NP_RECORD_HEADER + NP_PACK_BYTES), -EACCES);
	netpath_remote_key_free(window);
	np_rpc_close(rpc);
	finish(&standby, NULL);
}

static const struct test_case cases[] = {
	{ "a replaced primary is told so, and tries no other log", told_at_once },
	{ "a takeover outlasts a restart of the standby", told_after_a_restart },
	{ "a takeover outlasts compaction and the successor", told_after_compaction },
	{ "a restarted primary goes on, and its predecessor is refused", replaced_by_a_primary },
	{ "a primary at the wrong log changes nothing", strangers },
	{ "a primary that died while the standby was down is reported", dead_meanwhile },
	{ "an idle primary is watched again after a restart", idle_primary_returns },
	{ "a standby that is busy with its log sees its primary come back", busy_standby },
	{ "a primary can write only the pages of a record", narrow_window },
	{ "a failed restore replaces no primary, and the context can listen again",
	  failed_takeover },
	{ "a standby that cannot write restores, and then nobody commits",
	  takeover_on_a_broken_disk },
	{ "a restore before serving gives no leave to drop a primary's epochs", earlier_restore },
};

RIG_MAIN_IN(cases, .once = true)
