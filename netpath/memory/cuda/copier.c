// SPDX-License-Identifier: MIT
/* The threads that run a GPU's jobs, one at a time each. */
#include "base/thread.h"
#include "memory/cuda/gpu.h"

void np_gpu_submit(struct np_job *job)
{
	struct np_gpu *gpu = job->device->data;

	llist_add(&job->queued, &gpu->new_jobs);
	sem_post(&gpu->job_added);
}

/* NULL once the GPU is being closed. */
static struct np_job *next_job(struct np_gpu *gpu)
{
	struct np_job *job;

	while (sem_wait(&gpu->job_added))
		;
	pthread_mutex_lock(&gpu->lock);
	llist_splice_tail(&gpu->new_jobs, &gpu->jobs);
	job = list_pop(&gpu->jobs, struct np_job, queued);
	pthread_mutex_unlock(&gpu->lock);
	return job;
}

static void *run_jobs(void *data)
{
	struct np_copier *copier = data;
	struct np_job *job;

	np_gpu_settle_thread(copier->gpu, "netpath-copier");
	while ((job = next_job(copier->gpu)))
		job->finish(job, job->count && job->copies->dst ? np_batch_copy(copier, job) :
								  np_batch_checksum(copier, job));
	np_gpu_leave(copier->gpu);
	return NULL;
}

static u32 equip(struct np_copier *copier)
{
	const struct np_cuda *cuda = &copier->gpu->cuda;
	int least, greatest;
	u32 result;

	/* Its blocks go ahead of the model's, and it never waits for the default stream. */
	result = cuda->cuCtxGetStreamPriorityRange(&least, &greatest);
	if (!result)
		result = cuda->cuStreamCreateWithPriority(&copier->stream,
							  NP_CU_STREAM_NON_BLOCKING, greatest);
	if (!result)
		result = cuda->cuEventCreate(&copier->finished, NP_CU_EVENT_BLOCKING_SYNC |
									NP_CU_EVENT_DISABLE_TIMING);
	if (!result)
		result = cuda->cuMemHostAlloc((void **)&copier->slices,
					      NP_MAX_SLICES * sizeof(struct np_slice),
					      NP_CU_MEMHOSTALLOC_DEVICEMAP);
	return result;
}

/* The driver may load a kernel at its first launch, and synchronise the device for that. */
static int warm_up(struct np_copier *copier, struct netpath_error *err)
{
	struct np_gpu *gpu = copier->gpu;
	u64 bounce = copier->bounce.device_address;
	int ret;

	*copier->slices = (struct np_slice){ .src = bounce, .dst = bounce + 1, .length = 1 };
	ret = np_batch_launch(copier, gpu->copy_kernel, 1) ?:
		      np_batch_launch(copier, gpu->checksum_kernel, 1);
	if (!ret)
		return 0;
	return np_fail(err, ret, "cuda:%d does not run netpath's kernels; check nvidia-smi",
		       gpu->info.ordinal);
}

int np_copier_start(struct np_copier *copier, struct np_gpu *gpu, struct netpath_error *err)
{
	int ret;

	copier->gpu = gpu;
	copier->copies_out = calloc(NP_MAX_COPIES_OUT, sizeof(*copier->copies_out));
	if (!copier->copies_out)
		return np_fail_nomem(err);
	ret = np_cuda_check(&gpu->cuda, equip(copier), "set up a stream with pinned buffers", err);
	if (!ret)
		ret = np_buffer_alloc(&copier->bounce, gpu->device, NP_BOUNCE_BYTES, NP_FOR_STAGING,
				      err);
	if (!ret)
		ret = warm_up(copier, err);
	if (!ret)
		ret = np_thread_start(&copier->thread, run_jobs, copier, err);
	copier->running = !ret;
	return ret;
}

void np_copier_stop(struct np_copier *copier)
{
	if (copier->running)
		pthread_join(copier->thread, NULL);
	if (copier->bounce.addr)
		np_buffer_free(&copier->bounce);
	if (copier->slices)
		copier->gpu->cuda.cuMemFreeHost(copier->slices);
	if (copier->finished)
		copier->gpu->cuda.cuEventDestroy(copier->finished);
	if (copier->stream)
		copier->gpu->cuda.cuStreamDestroy(copier->stream);
	free(copier->copies_out);
}
