// SPDX-License-Identifier: MIT
/* Which pipe a job takes, when batches start, and how their end is learnt. */
#include <sys/timerfd.h>

#include "base/fork.h"
#include "memory/cpu.h"
#include "memory/cuda/queue.h"

/* So many short runs cost about as much as a launch does. */
#define MAX_SHORT_RUNS 4

/* A backlog of so many copies is worth a launch behind one that is still out. */
#define LARGE_BACKLOG (NP_BATCH_SLICES / 4)

/* How many threads other than the workers can have a job on the GPU at once. */
#define SPARE_QUEUES 4

static bool may_start_batch(const struct np_gpu_pipe *pipe)
{
	if (list_empty(&pipe->waiting) || pipe->in_flight == NP_PIPE_BATCHES)
		return false;
	return !pipe->in_flight || pipe->kind == NP_PIPE_RUNS || pipe->backlog >= LARGE_BACKLOG ||
	       pipe->progress.begun || pipe->queue->gpu->executor.ring;
}

/* Fails if its first job needs a stage, and none is free. */
static bool start_batch(struct np_gpu_pipe *pipe)
{
	struct np_gpu_batch *batch =
		&pipe->batches[(pipe->oldest + pipe->in_flight) % NP_PIPE_BATCHES];
	/* Runs gain nothing from company, and the first job would wait for the last. */
	bool alone = pipe->kind == NP_PIPE_RUNS && pipe->in_flight < NP_PIPE_BATCHES - 1;
	struct np_job *job;

	while ((job = list_first(&pipe->waiting, struct np_job, queued)) &&
	       np_gpu_batch_add(batch, job)) {
		list_del(&job->queued);
		pipe->backlog -= job->count;
		if (alone)
			break;
	}
	if (!batch->nr_parts)
		return false;
	np_gpu_batch_start(batch);
	pipe->in_flight++;
	return true;
}

static void add_job(struct np_gpu_pipe *pipe, struct np_job *job)
{
	list_add_tail(&job->queued, &pipe->waiting);
	pipe->backlog += job->count;
}

/* Finish and start all that can be. Needs the context. */
static void advance(struct np_gpu_queue *queue)
{
	bool changed = false;

	queue->busy = false;
	for (struct np_gpu_pipe *pipe = queue->pipes; pipe < queue->pipes + NP_NR_PIPES; pipe++) {
		for (; pipe->in_flight && np_gpu_batch_poll(&pipe->batches[pipe->oldest]);
		     pipe->in_flight--) {
			pipe->oldest = (pipe->oldest + 1) % NP_PIPE_BATCHES;
			changed = true;
		}
		while (may_start_batch(pipe) && start_batch(pipe))
			changed = true;
		queue->busy |= pipe->in_flight || !list_empty(&pipe->waiting);
	}
	if (changed)
		queue->changed = np_now();
}

/* If the context is gone, every call fails, and so do the jobs. */
static void poll_queue(struct np_gpu_queue *queue)
{
	bool entered = !np_gpu_enter(queue->gpu, NULL);

	advance(queue);
	if (entered)
		np_gpu_leave(queue->gpu);
}

/* A posted call runs after the turn's other calls, so it sees all the jobs that those start. */
static void post_poll(struct np_gpu_queue *queue)
{
	if (!queue->poll_posted)
		np_call_post(queue->loop, &queue->poll, NULL);
	queue->poll_posted = true;
}

static void queue_poll_run(struct np_call *call)
{
	struct np_gpu_queue *queue = container_of(call, struct np_gpu_queue, poll);
	struct itimerspec timer = {};
	u64 pause;

	queue->poll_posted = false;
	poll_queue(queue);
	if (!queue->busy)
		return;
	pause = np_gpu_pause_since(queue->changed);
	timer.it_value = np_timespec(pause);
	if (pause && !timerfd_settime(queue->timer.fd, 0, &timer, NULL))
		return;
	queue->loop->yields = true;
	post_poll(queue);
}

static void queue_timer_fired(struct np_work *work)
{
	struct np_gpu_queue *queue = container_of(work, struct np_gpu_queue, timer_fired);

	if (queue->busy)
		post_poll(queue);
}

static void submit_from_loop(struct np_gpu *gpu, struct np_job *job, enum np_gpu_pipe_kind kind)
{
	struct np_gpu_queue *queue;

	list_for_each_entry(queue, &gpu->loop_queues, node) {
		if (queue->loop == job->done.loop) {
			add_job(&queue->pipes[kind], job);
			post_poll(queue);
			return;
		}
	}
	job->finish(job, -ENXIO);
}

static void run_on_spare(struct np_gpu *gpu, struct np_job *job, enum np_gpu_pipe_kind kind)
{
	struct np_gpu_queue *queue;

	pthread_mutex_lock(&gpu->lock);
	while (!(queue = list_pop(&gpu->spare_queues, struct np_gpu_queue, node)))
		pthread_cond_wait(&gpu->queue_returned, &gpu->lock);
	pthread_mutex_unlock(&gpu->lock);

	add_job(&queue->pipes[kind], job);
	for (poll_queue(queue); queue->busy; poll_queue(queue))
		np_gpu_wait_since(queue->changed);

	pthread_mutex_lock(&gpu->lock);
	list_add_tail(&queue->node, &gpu->spare_queues);
	pthread_cond_signal(&gpu->queue_returned);
	pthread_mutex_unlock(&gpu->lock);
}

static void submit(struct np_job *job, enum np_gpu_pipe_kind kind)
{
	job->result = 0;
	(job->waiter ? run_on_spare : submit_from_loop)(job->device->data, job, kind);
}

void np_gpu_copy(struct np_job *job)
{
	const struct np_gpu *gpu = job->device->data;
	size_t crossing = 0, short_runs = 0;

	for (const struct np_copy *copy = job->copies; copy < job->copies + job->count; copy++) {
		u32 ends = np_gpu_holds(gpu, copy->src) + np_gpu_holds(gpu, copy->dst);

		crossing += ends;
		short_runs += ends && copy->length < NP_LONG_RUN;
		if (ends == 2 || short_runs > MAX_SHORT_RUNS) {
			submit(job, NP_PIPE_COPIES);
			return;
		}
	}
	if (crossing)
		submit(job, NP_PIPE_RUNS);
	else
		np_cpu_copy_job(job);
}

void np_gpu_checksum(struct np_job *job)
{
	for (size_t i = 0; i < job->count; i++) {
		if (np_gpu_holds(job->device->data, job->copies[i].src)) {
			submit(job, NP_PIPE_CHECKSUMS);
			return;
		}
	}
	np_cpu_checksum_job(job);
}

static u32 init_pipe(struct np_gpu_queue *queue, enum np_gpu_pipe_kind kind,
		     const struct np_gpu_streams *streams, struct np_slice **slices)
{
	struct np_gpu_pipe *pipe = &queue->pipes[kind];
	u32 result = 0;

	pipe->queue = queue;
	pipe->kind = kind;
	pipe->stream = kind == NP_PIPE_RUNS ? streams->engines : streams->kernels;
	list_init(&pipe->waiting);
	for (struct np_gpu_batch *batch = pipe->batches;
	     batch < pipe->batches + NP_PIPE_BATCHES && !result; batch++) {
		batch->pipe = pipe;
		batch->slices = *slices;
		*slices += kind == NP_PIPE_RUNS ? 0 : NP_BATCH_SLICES;
		result = queue->gpu->cuda.cuEventCreate(&batch->event, NP_CU_EVENT_DISABLE_TIMING);
	}
	return result;
}

/* It is on its list even after a failure, for np_gpu_free_queues(). Needs the context. */
static int add_queue(struct np_gpu *gpu, bool spare, struct netpath_error *err)
{
	const u64 nr_slices = (u64)(NP_NR_PIPES - 1) * NP_PIPE_BATCHES * NP_BATCH_SLICES;
	struct np_gpu_queue *queue = calloc(1, sizeof(*queue));
	struct np_slice *slices;
	u32 result;
	int ret;

	if (!queue)
		return np_fail_nomem(err);
	queue->gpu = gpu;
	list_add_tail(&queue->node, spare ? &gpu->spare_queues : &gpu->loop_queues);
	ret = np_buffer_alloc(&queue->slices, gpu->device, nr_slices * sizeof(*slices),
			      NP_FOR_STAGING, err);
	for (u32 i = 0; i < NP_QUEUE_STAGES && !ret; i++)
		ret = np_buffer_alloc(&queue->stages[i].buffer, gpu->device, NP_STAGE_BYTES,
				      NP_FOR_STAGING, err);
	if (ret)
		return ret;
	slices = (struct np_slice *)queue->slices.addr;
	/* Streams beyond the GPU's few work queues would only share those. */
	result = spare ? 0 : np_gpu_create_streams(gpu, &queue->streams);
	for (u32 kind = 0; kind < NP_NR_PIPES && !result; kind++)
		result = init_pipe(queue, kind, spare ? &gpu->side : &queue->streams, &slices);
	return np_cuda_check(&gpu->cuda, result, "create streams and events", err);
}

int np_gpu_add_spare_queues(struct np_gpu *gpu, struct netpath_error *err)
{
	int ret = 0;

	for (u32 i = 0; i < SPARE_QUEUES && !ret; i++)
		ret = add_queue(gpu, true, err);
	return ret;
}

static void watch_timer(void *data)
{
	struct np_gpu_queue *queue = data;

	pthread_mutex_lock(&queue->loop->lock);
	if (np_watch_add(&queue->timer, queue->timer.fd, &queue->timer_fired))
		queue->timer.work = NULL;
	pthread_mutex_unlock(&queue->loop->lock);
}

static void unwatch_timer(void *data)
{
	struct np_gpu_queue *queue = data;

	pthread_mutex_lock(&queue->loop->lock);
	if (queue->timer.work)
		np_watch_remove(&queue->timer);
	np_work_cancel(&queue->timer_fired);
	np_close(queue->timer.fd);
	pthread_mutex_unlock(&queue->loop->lock);
}

int np_gpu_attach(struct np_device *device, struct np_loop *loop, struct netpath_error *err)
{
	struct np_gpu *gpu = device->data;
	struct np_gpu_queue *queue;
	int ret = np_gpu_enter(gpu, err);

	if (ret)
		return ret;
	ret = add_queue(gpu, false, err);
	np_gpu_leave(gpu);
	if (ret)
		return ret;

	/* The loop's own timers are too coarse. */
	queue = container_of(gpu->loop_queues.prev, struct np_gpu_queue, node);
	queue->timer.fd = np_fd_own(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
	if (queue->timer.fd < 0)
		return np_fail_errno(err, "cannot create a timerfd");
	queue->loop = loop;
	queue->poll.run = queue_poll_run;
	np_work_init(&queue->timer_fired, loop, queue_timer_fired);
	np_loop_run(loop, watch_timer, queue);
	return queue->timer.work ? 0 : np_fail_nomem(err);
}

static void free_queue(struct np_gpu_queue *queue)
{
	const struct np_cuda *cuda = &queue->gpu->cuda;

	/* This also waits for the poll that finished the last job. An idle queue posts no other. */
	if (queue->loop)
		np_loop_run(queue->loop, unwatch_timer, queue);
	for (const struct np_gpu_pipe *pipe = queue->pipes; pipe < queue->pipes + NP_NR_PIPES;
	     pipe++)
		for (u32 i = 0; i < NP_PIPE_BATCHES; i++)
			if (pipe->batches[i].event)
				cuda->cuEventDestroy(pipe->batches[i].event);
	np_gpu_destroy_streams(queue->gpu, &queue->streams);
	for (u32 i = 0; i < NP_QUEUE_STAGES; i++)
		if (queue->stages[i].buffer.addr)
			np_buffer_free(&queue->stages[i].buffer);
	if (queue->slices.addr)
		np_buffer_free(&queue->slices);
	free(queue);
}

void np_gpu_free_queues(struct np_gpu *gpu)
{
	struct np_gpu_queue *queue;

	while ((queue = list_pop(&gpu->loop_queues, struct np_gpu_queue, node)))
		free_queue(queue);
	while ((queue = list_pop(&gpu->spare_queues, struct np_gpu_queue, node)))
		free_queue(queue);
}
