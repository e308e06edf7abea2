// SPDX-License-Identifier: MIT
#include "base/parse.h"
#include "memory/cuda/gpu.h"

/* An executor whose heart stands still for so long has faulted, or is waiting for an SM. */
#define SILENCE_NS NSEC_PER_MSEC

static u32 launch(struct np_executor *executor)
{
	void *parameters[] = { &executor->ring };

	executor->launches++;
	executor->alive_at = np_now();
	return executor->gpu->cuda.cuLaunchKernel(executor->kernel, 1, 1, 1,
						  NP_EXECUTOR_WARPS * NP_WARP, 1, 1, 0,
						  executor->stream, parameters, NULL);
}

int np_executor_open(struct np_executor *executor, struct np_gpu *gpu, struct netpath_error *err)
{
	const char *setting = secure_getenv("NETPATH_CUDA_EXECUTOR");
	const struct np_cuda *cuda = &gpu->cuda;
	bool wanted = false;
	u32 result;
	int ret;

	*executor = (struct np_executor){ .gpu = gpu, .lock = PTHREAD_MUTEX_INITIALIZER };
	if (setting && *setting && !np_parse_switch(setting, &wanted))
		return np_fail(err, -EINVAL, "NETPATH_CUDA_EXECUTOR is '%.32s'; set it to 1 or 0",
			       setting);
	if (!wanted)
		return 0;
	ret = np_buffer_alloc(&executor->memory, gpu->device, sizeof(*executor->ring),
			      NP_FOR_STAGING, err);
	if (ret)
		return ret;
	executor->ring = memset(executor->memory.addr, 0, sizeof(*executor->ring));
	result = cuda->cuModuleGetFunction(&executor->general, gpu->module, "netpath_executor") ?:
			 np_gpu_create_stream(gpu, &executor->stream);
	executor->kernel = executor->general;
	/* A first launch can be slow, so no worker makes it. */
	if (!result)
		result = launch(executor) ?: cuda->cuStreamSynchronize(executor->stream);
	return np_cuda_check(cuda, result, "set up the resident executor", err);
}

void np_executor_close(struct np_executor *executor)
{
	if (executor->stream) {
		executor->gpu->cuda.cuStreamSynchronize(executor->stream);
		executor->gpu->cuda.cuStreamDestroy(executor->stream);
	}
	if (executor->ring)
		np_buffer_free(&executor->memory);
}

/* Only after the last has left, so that a wait for the whole GPU always finds a moment. */
static void launch_if_needed(struct np_executor *executor)
{
	if (np_ring_needs_executor(executor->ring, executor->launches))
		executor->dead = np_gpu_check_work(executor->gpu, launch(executor));
}

/* While it beats, the driver need not be asked. */
static void check_heartbeat(struct np_executor *executor)
{
	u64 heartbeat = np_ring_load(executor->ring->heartbeat), now = np_now();
	u32 result;

	if (heartbeat != executor->heartbeat) {
		executor->heartbeat = heartbeat;
		executor->alive_at = now;
	} else if (now - executor->alive_at >= SILENCE_NS) {
		result = executor->gpu->cuda.cuStreamQuery(executor->stream);
		executor->dead = result != NP_CUDA_ERROR_NOT_READY &&
				 np_gpu_check_work(executor->gpu, result);
		executor->alive_at = now;
	}
}

u64 np_executor_post(struct np_executor *executor, const struct np_task *task,
		     struct CUfunc_st *kernel)
{
	u64 ticket = 0;

	if (!executor->ring || task->warps > NP_EXECUTOR_MAX_WARPS)
		return 0;
	pthread_mutex_lock(&executor->lock);
	if (!executor->dead) {
		executor->kernel = kernel ?: executor->kernel;
		ticket = np_ring_post(executor->ring, task);
		launch_if_needed(executor);
	}
	pthread_mutex_unlock(&executor->lock);
	return ticket;
}

int np_executor_poll(struct np_executor *executor, u64 ticket)
{
	bool dead;

	if (np_ring_has_finished(executor->ring, ticket))
		return 0;
	if (pthread_mutex_trylock(&executor->lock))
		return -EAGAIN;
	if (!executor->dead)
		check_heartbeat(executor);
	if (!executor->dead)
		launch_if_needed(executor);
	dead = executor->dead;
	pthread_mutex_unlock(&executor->lock);
	return dead ? -EIO : -EAGAIN;
}

void np_executor_forget(struct np_executor *executor, struct CUfunc_st *kernel)
{
	if (!executor->ring)
		return;
	pthread_mutex_lock(&executor->lock);
	if (executor->kernel == kernel)
		executor->kernel = executor->general;
	pthread_mutex_unlock(&executor->lock);
	executor->gpu->cuda.cuStreamSynchronize(executor->stream);
}
