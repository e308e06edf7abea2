// SPDX-License-Identifier: MIT
/* SIGKILL at a random moment of each stage in the life of a process. */
#include <sys/prctl.h>

#include "dice.h"
#include "kselftest_harness.h"
#include "traffic.h"

#define ROUNDS	   3
#define LONG_BYTES (16 * MIB)

enum stage {
	UNBORN,
	OPENING,
	COPYING,
	CONNECTING,
	REGISTERING,
	TRANSFERRING,
	CLOSING,
	DONE,
	STAGES
};

/* Shared by the victim and the test. */
static volatile struct shared_stats {
	enum stage stage;
	u64 began[STAGES];
	u16 port;
	u32 victim_rkey, survivor_rkey;
} * shared_stats;

static void reach(enum stage stage)
{
	shared_stats->began[stage] = np_now();
	shared_stats->stage = stage;
}

static void copy_at_length(struct end *end)
{
	struct dmaplane_sqe sqe = { DMAPLANE_OP_COPY, .length = LONG_BYTES };
	struct buffer host, bar;

	CHECK_OK(buffer_create(end->device, DMAPLANE_MEM_HOST, LONG_BYTES, 0, &host));
	CHECK_OK(buffer_create(end->device, DMAPLANE_MEM_BAR, LONG_BYTES, 0, &bar));
	sqe.src_handle = host.handle;
	sqe.dst_handle = bar.handle;
	reach(COPYING);
	for (int i = 0; i < 4; i++)
		CHECK(ledger_submit(&end->channel, &sqe, 1));
	CHECK_OK(copy_range(&host, 0, &bar, 0, LONG_BYTES));
	traffic_drain(end);
}

static void find_peer(struct end *end, bool listens)
{
	u16 port;

	if (listens) {
		CHECK_OK(end_listen(end, &port));
		shared_stats->port = port;
		CHECK_OK(end_accept(end));
	} else {
		CHECK_OK(end_connect(end, shared_stats->port));
	}
}

static void talk(struct end *end, bool listens)
{
	reach(CONNECTING);
	find_peer(end, listens);
	CHECK_OK(end_wait(end, DMAPLANE_RDMA_ESTABLISHED));
	reach(REGISTERING);
	shared_stats->victim_rkey = end_open_window(end);
	CHECK_SOON(shared_stats->survivor_rkey);
	reach(TRANSFERRING);
	traffic_start(end, shared_stats->survivor_rkey);
	for (u32 done = 0; done < 20;)
		done += traffic_renew(end);
}

enum job {
	COPIES,
	CONNECTS,
	LISTENS
};

static pid_t start_victim(enum job job)
{
	static struct end end;
	pid_t pid = fork();

	CHECK(pid >= 0);
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	reach(OPENING);
	end_open(&end, SIDE_A);
	if (job == COPIES)
		copy_at_length(&end);
	else
		talk(&end, job == LISTENS);
	reach(CLOSING);
	end_close(&end);
	reach(DONE);
	for (;;)
		pause();
}

/* Does the next thing that the victim waits for, and never waits for the victim. */
static void play_peer(struct end *end, enum job job, bool *transferring)
{
	struct dmaplane_sqe sqe = end_command(end, DMAPLANE_OP_RDMA_REGISTER, END_BYTES, 0);
	struct dmaplane_cqe cqe;

	if (*transferring) {
		traffic_renew(end);
	} else if (!end->endpoint) {
		if (job == LISTENS && shared_stats->port)
			find_peer(end, false);
	} else if (shared_stats->survivor_rkey && shared_stats->victim_rkey) {
		traffic_start(end, shared_stats->victim_rkey);
		*transferring = true;
	} else if (!shared_stats->survivor_rkey &&
		   end_query(end).state == DMAPLANE_RDMA_ESTABLISHED) {
		cqe = ledger_run(&end->channel, sqe);
		CHECK_OK(cqe.result);
		shared_stats->survivor_rkey = cqe.value;
	}
}

/* Kill a victim @delay nanoseconds after it has reached @stage. */
static void kill_at(struct end *survivor, enum job job, enum stage stage, u64 delay)
{
	u64 deadline = np_now() + PATIENCE_NS;
	bool transferring = false;
	int status;
	pid_t pid;

	*shared_stats = (struct shared_stats){ 0 };
	if (job == CONNECTS)
		find_peer(survivor, true);
	pid = start_victim(job);
	while (shared_stats->stage < stage || np_now() < shared_stats->began[stage] + delay) {
		CHECK(np_now() < deadline);
		play_peer(survivor, job, &transferring);
		usleep(200);
	}
	CHECK(!kill(pid, SIGKILL) && waitpid(pid, &status, 0) == pid);
	CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);

	/* The victim's kernel says goodbye for it, if it got as far as a connection. */
	if (shared_stats->began[REGISTERING] && shared_stats->survivor_rkey) {
		traffic_drain(survivor);
		CHECK(is_one_of(end_wait(survivor, DMAPLANE_RDMA_CLOSED),
				ERRORS(ECONNRESET, ETIMEDOUT)));
	}
	traffic_stop(survivor);
}

static u64 length_of(const struct shared_stats *run, enum stage stage)
{
	enum stage next = stage + 1;

	while (!run->began[next])
		next++;
	return run->began[next] - run->began[stage];
}

static void kill_in_each_stage(enum job job)
{
	static struct end survivor;
	struct shared_stats whole;
	int64_t bytes;

	end_open(&survivor, SIDE_B);
	/* A whole life first, to learn how long each stage takes on this machine. */
	kill_at(&survivor, job, DONE, 0);
	whole = *shared_stats;
	bytes = END_BYTES + survivor.channel.ring.layout.map_size;
	for (int round = 0; round < ROUNDS; round++) {
		for (enum stage stage = OPENING; stage < DONE; stage++) {
			if (!whole.began[stage])
				continue;
			kill_at(&survivor, job, stage, roll(length_of(&whole, stage) + 1));
			CHECK_SOON(user_bytes(survivor.device) == bytes);
		}
	}
	kill_at(&survivor, job, DONE, 0);
}

FIXTURE(victim){};

FIXTURE_SETUP(victim)
{
	shared_stats = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(shared_stats != MAP_FAILED);
	dice_start();
	CHECK_OK(load("dmaplane_rdma"));
}

FIXTURE_TEARDOWN_PARENT(victim)
{
	check_all_released();
}

TEST_F(victim, copies)
{
	kill_in_each_stage(COPIES);
}

TEST_F(victim, connects)
{
	kill_in_each_stage(CONNECTS);
}

TEST_F(victim, listens)
{
	kill_in_each_stage(LISTENS);
}

int main(int argc, char **argv)
{
	soft_roce_start();
	return test_harness_run(argc, argv);
}
