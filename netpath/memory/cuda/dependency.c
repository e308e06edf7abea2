// SPDX-License-Identifier: MIT
/*
 * Waiting for the application's GPU work. A host function would stall its stream
 * and never run after a GPU fault, and cuEventSynchronize() takes one event and
 * cannot be interrupted. So a thread polls, for as long as any dependency is unmet.
 */
#include <sys/prctl.h>

#include "memory/cuda/gpu.h"

/* It does not spin: the application's work is long. */
#define MIN_PAUSE_NS 20000

static int mark_stream(const struct np_cuda *cuda, struct np_dependency *dependency,
		       struct netpath_error *err)
{
	struct CUevent_st *event;
	u32 capturing = 0, result;

	result = cuda->cuStreamIsCapturing(dependency->after, &capturing);
	if (!result && capturing)
		return np_fail(
			err, -EBUSY,
			"the stream is being captured into a graph; make the call after launching the graph");
	if (result == NP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
		return np_fail(
			err, -EBUSY,
			"the default stream is unusable while a blocking stream is being captured into a graph; name another stream, or capture a non-blocking one");
	result = result ?: cuda->cuEventCreate(&event, NP_CU_EVENT_DISABLE_TIMING);
	if (result)
		return np_cuda_check(cuda, result, "wait for the stream", err);
	result = cuda->cuEventRecord(event, dependency->after);
	if (result) {
		cuda->cuEventDestroy(event);
		return np_fail(err, np_cuda_errno(result), "cannot wait for the stream: %s; %s",
			       np_cuda_text(cuda, result),
			       result == NP_CUDA_ERROR_INVALID_HANDLE ?
				       "name a stream of the context's GPU" :
				       "look for a fault in the application's kernels");
	}
	dependency->mark = event;
	dependency->thread = pthread_self();
	return 0;
}

static int mark_event(const struct np_cuda *cuda, struct np_dependency *dependency,
		      struct netpath_error *err)
{
	dependency->mark = dependency->after;
	return dependency->mark ? 0 : np_fail(err, -EINVAL, "the event to wait for is NULL");
}

int np_gpu_add_dependency(struct np_device *device, struct np_dependency *dependency,
			  struct netpath_error *err)
{
	struct np_gpu *gpu = device->data;
	int ret = np_gpu_enter(gpu, err);

	if (ret)
		return ret;
	ret = (dependency->is_stream ? mark_stream : mark_event)(&gpu->cuda, dependency, err);
	np_gpu_leave(gpu);
	if (ret)
		return ret;

	pthread_mutex_lock(&gpu->lock);
	list_add_tail(&dependency->node, &gpu->new_dependencies);
	pthread_cond_signal(&gpu->dependency_added);
	pthread_mutex_unlock(&gpu->lock);
	return 0;
}

/* Gates behind a shut one of their stream are left alone, so they open in order. */
static bool waits_behind(const struct np_dependency *dependency,
			 const struct list_head *dependencies)
{
	const struct np_dependency *earlier;

	list_for_each_entry(earlier, dependencies, node) {
		if (earlier == dependency)
			break;
		if (earlier->after == dependency->after &&
		    ((uintptr_t)dependency->after != NP_CU_STREAM_PER_THREAD ||
		     pthread_equal(earlier->thread, dependency->thread)))
			return true;
	}
	return false;
}

static void open_dependency(struct np_gpu *gpu, struct np_dependency *dependency, int result)
{
	list_del(&dependency->node);
	if (dependency->is_stream)
		gpu->cuda.cuEventDestroy(dependency->mark);
	dependency->open(dependency, result);
}

static bool try_to_open(struct np_gpu *gpu, struct np_dependency *dependency,
			const struct list_head *dependencies)
{
	u32 result = 0;

	if (!atomic_load(&dependency->abandoned))
		result = waits_behind(dependency, dependencies) ?
				 NP_CUDA_ERROR_NOT_READY :
				 gpu->cuda.cuEventQuery(dependency->mark);
	if (result == NP_CUDA_ERROR_NOT_READY)
		return false;
	open_dependency(gpu, dependency, result ? -EIO : 0);
	return true;
}

/* Take in new ones, waiting for one until @deadline, or for good if none is unmet. */
static bool collect(struct np_gpu *gpu, struct list_head *dependencies, u64 deadline)
{
	struct timespec until = np_timespec(deadline);
	struct np_dependency *dependency;
	bool stopping;

	pthread_mutex_lock(&gpu->lock);
	if (list_empty(&gpu->new_dependencies) && !list_empty(dependencies))
		pthread_cond_timedwait(&gpu->dependency_added, &gpu->lock, &until);
	while (list_empty(&gpu->new_dependencies) && list_empty(dependencies) && !gpu->stopping)
		pthread_cond_wait(&gpu->dependency_added, &gpu->lock);
	while ((dependency = list_pop(&gpu->new_dependencies, struct np_dependency, node)))
		list_add_tail(&dependency->node, dependencies);
	stopping = gpu->stopping;
	pthread_mutex_unlock(&gpu->lock);
	return !stopping;
}

void *np_gpu_event_poller(void *data)
{
	u64 changed = 0, deadline = 0, now;
	struct np_dependency *dependency, *next;
	struct np_gpu *gpu = data;
	struct list_head dependencies;
	bool entered;

	pthread_setname_np(pthread_self(), "netpath-events");
	entered = !np_gpu_enter(gpu, NULL);
	prctl(PR_SET_TIMERSLACK, MIN_PAUSE_NS / 4);
	list_init(&dependencies);
	while (collect(gpu, &dependencies, deadline)) {
		now = np_now();
		changed = changed ?: now;
		list_for_each_entry_safe(dependency, next, &dependencies, node)
			if (try_to_open(gpu, dependency, &dependencies))
				changed = now;
		deadline = now + max_u64(np_gpu_pause_since(changed), MIN_PAUSE_NS);
		changed = list_empty(&dependencies) ? 0 : changed;
	}
	/* Fences can outlive their context. */
	list_for_each_entry_safe(dependency, next, &dependencies, node)
		open_dependency(gpu, dependency, -ESHUTDOWN);
	if (entered)
		np_gpu_leave(gpu);
	return NULL;
}
