// SPDX-License-Identifier: GPL-2.0
/*
 * A channel's thread: it takes entries from the submission ring while their
 * completions are sure to fit, and sleeps when there is nothing to do.
 */
#include <linux/cgroup.h>
#include <linux/kthread.h>
#include <linux/slab.h>

#include "ring/channel.h"
#include "ring/command.h"
#include "ring/rdma_link.h"
#include "ring/worker.h"

/* Work between looks at RDMA and at waiters: entries, plus pages touched. */
#define DMAPLANE_WORKER_BUDGET	256

/**
 * struct dmaplane_worker - the consumer of a submission ring
 * @channel: its owner
 * @task: the thread, with a reference
 * @cpus: where its creator may run
 * @woken: something has asked for attention; set from any context
 * @sq_head: entries taken. This and the rest belong to @task.
 * @commands: commands taken, each of which has reserved a completion
 * @stalled: the next command waits for room in the completion ring
 * @runner: the command that is being taken
 */
struct dmaplane_worker {
	struct dmaplane_channel *channel;
	struct task_struct *task;
	cpumask_var_t cpus;
	atomic_t woken;
	u32 sq_head;
	u32 commands;
	bool stalled;
	struct dmaplane_runner runner;
};

static bool dmaplane_worker_has_entry(struct dmaplane_worker *worker)
{
	struct dmaplane_channel *channel = worker->channel;
	/* Pairs with user space's store, which publishes the entries. */
	u32 tail = smp_load_acquire(&channel->rings->sq_tail);

	/* A tail that makes no sense counts as empty, until it does. */
	return tail - worker->sq_head - 1 < channel->sq_entries;
}

static bool dmaplane_worker_has_room(struct dmaplane_worker *worker)
{
	struct dmaplane_channel *channel = worker->channel;
	/* Pairs with user space's store: it has read what we will overwrite. */
	u32 head = smp_load_acquire(&channel->rings->cq_head);
	u32 tail = READ_ONCE(channel->cq_tail);

	/* Summed apart, so that a head past the tail buys no extra commands. */
	return (u64)(tail - head) + (worker->commands - tail) <
	       channel->cq_entries;
}

static bool dmaplane_worker_can_take(struct dmaplane_worker *worker)
{
	struct dmaplane_channel *channel = worker->channel;

	if (!dmaplane_worker_has_entry(worker))
		return false;
	if (worker->runner.nr_entries || dmaplane_worker_has_room(worker)) {
		worker->stalled = false;
		return true;
	}
	if (!worker->stalled) {
		worker->stalled = true;
		dmaplane_channel_stall(channel, 0, DMAPLANE_STALL_RING);
	}
	return false;
}

static void dmaplane_worker_take(struct dmaplane_worker *worker,
				 struct dmaplane_sqe *sqe)
{
	struct dmaplane_channel *channel = worker->channel;

	*sqe = channel->sqes[worker->sq_head++ & (channel->sq_entries - 1)];
	/*
	 * The entry is copied before user space may reuse it. As a compiler
	 * barrier this also keeps every later check on the copy.
	 */
	smp_store_release(&channel->rings->sq_head, worker->sq_head);
	barrier();

	if (!worker->runner.nr_entries)
		worker->commands++;
}

/* Returns whether it found anything to do. */
static bool dmaplane_worker_round(struct dmaplane_worker *worker)
{
	bool woken = atomic_xchg(&worker->woken, 0);
	struct dmaplane_sqe sqe;
	u64 spent = 0;

	while (spent < DMAPLANE_WORKER_BUDGET &&
	       dmaplane_worker_can_take(worker)) {
		dmaplane_worker_take(worker, &sqe);
		spent += 1 + dmaplane_runner_feed(&worker->runner, &sqe) / PAGE_SIZE;
	}
	dmaplane_runner_pause(&worker->runner);
	if (!spent && !woken)
		return false;

	dmaplane_rdma_progress(worker->channel);
	dmaplane_channel_notify(worker->channel);
	return true;
}

static void dmaplane_worker_sleep(struct dmaplane_worker *worker)
{
	struct dmaplane_rings *rings = worker->channel->rings;

	WRITE_ONCE(rings->flags, DMAPLANE_RING_NEED_WAKE);
	/*
	 * This barrier pairs with the one that user space issues between its
	 * store of a position and its load of the flag, and with a wake-up's.
	 */
	set_current_state(TASK_INTERRUPTIBLE);
	if (!atomic_read(&worker->woken) && !kthread_should_stop() &&
	    !dmaplane_worker_can_take(worker))
		schedule();
	__set_current_state(TASK_RUNNING);
	WRITE_ONCE(rings->flags, 0);
}

static int dmaplane_worker_main(void *data)
{
	struct dmaplane_worker *worker = data;
	u32 poll_us = worker->channel->poll_us;
	ktime_t spin_until = 0;

	/* Only now: a new kernel thread resets its affinity when it starts. */
	set_cpus_allowed_ptr(current, worker->cpus);

	while (!kthread_should_stop()) {
		if (dmaplane_worker_round(worker)) {
			if (poll_us)
				spin_until = ktime_add_us(ktime_get(), poll_us);
		} else if (poll_us && ktime_before(ktime_get(), spin_until)) {
			cpu_relax();
		} else {
			dmaplane_worker_sleep(worker);
		}
		cond_resched();
	}
	return 0;
}

/* From any context. */
void dmaplane_worker_wake(struct dmaplane_worker *worker)
{
	/* Whoever set it first does the waking. */
	if (!atomic_xchg(&worker->woken, 1))
		wake_up_process(worker->task);
}
EXPORT_SYMBOL_NS_GPL(dmaplane_worker_wake, "DMAPLANE");

/*
 * The thread works for its creator, and so gets that task's CPUs, priority and
 * cgroups. Once channel->worker is set, the caller has to stop and free it.
 */
int dmaplane_worker_start(struct dmaplane_channel *channel)
{
	struct dmaplane_worker *worker;
	struct task_struct *task;
	int err = -ENOMEM;

	worker = kzalloc_obj(*worker, GFP_KERNEL_ACCOUNT);
	if (!worker)
		return err;
	if (!alloc_cpumask_var(&worker->cpus, GFP_KERNEL_ACCOUNT))
		goto err_free_worker;
	cpumask_copy(worker->cpus, current->cpus_ptr);
	worker->channel = channel;
	worker->runner.channel = channel;

	task = kthread_create(dmaplane_worker_main, worker, "dmaplane/%u",
			      channel->id);
	if (IS_ERR(task)) {
		err = PTR_ERR(task);
		goto err_free_cpus;
	}
	worker->task = get_task_struct(task);
	channel->worker = worker;

	set_user_nice(task, task_nice(current));
	err = cgroup_attach_task_all(current, task);
	if (!err)
		wake_up_process(task);
	return err;

err_free_cpus:
	free_cpumask_var(worker->cpus);
err_free_worker:
	kfree(worker);
	return err;
}

void dmaplane_worker_stop(struct dmaplane_worker *worker)
{
	if (worker)
		kthread_stop(worker->task);
}

void dmaplane_worker_free(struct dmaplane_worker *worker)
{
	if (!worker)
		return;
	put_task_struct(worker->task);
	free_cpumask_var(worker->cpus);
	kfree(worker);
}
