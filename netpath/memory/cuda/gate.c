// SPDX-License-Identifier: MIT
/*
 * Waiting for the application's GPU work. A host function would stall its stream
 * and never run after a GPU fault, and cuEventSynchronize() takes one event and
 * cannot be interrupted. So a thread polls, for as long as any gate is shut.
 */
#include <sys/prctl.h>

#include "memory/cuda/gpu.h"

/* The pause is an eighth of the time for which nothing has changed, within these. */
#define MIN_PAUSE_NS 20000
#define MAX_PAUSE_NS 1000000

static int mark_stream(const struct np_cuda *cuda, struct np_gate *gate, struct netpath_error *err)
{
	struct CUevent_st *event;
	u32 capturing = 0, result;

	result = cuda->cuStreamIsCapturing(gate->after, &capturing);
	if (!result && capturing)
		return np_fail(
			err, -EBUSY,
			"the stream is being captured into a graph; submit the transfer after launching the graph");
	result = result ?: cuda->cuEventCreate(&event, NP_CU_EVENT_DISABLE_TIMING);
	if (result)
		return np_cuda_check(cuda, result, "wait for the stream", err);
	result = cuda->cuEventRecord(event, gate->after);
	if (result) {
		cuda->cuEventDestroy(event);
		return np_fail(err, np_cuda_errno(result),
			       "cannot wait for the stream: %s; name a stream of the context's GPU",
			       np_cuda_text(cuda, result));
	}
	gate->mark = event;
	return 0;
}

static int mark_event(const struct np_cuda *cuda, struct np_gate *gate, struct netpath_error *err)
{
	gate->mark = gate->after;
	return gate->mark ? 0 : np_fail(err, -EINVAL, "the event to wait for is NULL");
}

int np_gpu_add_gate(struct np_device *device, struct np_gate *gate, struct netpath_error *err)
{
	struct np_gpu *gpu = device->data;
	int ret = np_cuda_check(&gpu->cuda, np_gpu_enter(gpu), "use the CUDA context", err);

	if (ret)
		return ret;
	ret = (gate->is_stream ? mark_stream : mark_event)(&gpu->cuda, gate, err);
	np_gpu_leave(gpu);
	if (ret)
		return ret;

	pthread_mutex_lock(&gpu->lock);
	list_add_tail(&gate->node, &gpu->new_gates);
	pthread_cond_signal(&gpu->gate_added);
	pthread_mutex_unlock(&gpu->lock);
	return 0;
}

/* Gates behind a shut one of their stream are left alone, so they open in order. */
static bool waits_behind(const struct np_gate *gate, const struct list_head *gates)
{
	const struct np_gate *earlier;

	list_for_each_entry(earlier, gates, node) {
		if (earlier == gate)
			break;
		if (earlier->after == gate->after)
			return true;
	}
	return false;
}

static bool try_to_open(struct np_gpu *gpu, struct np_gate *gate, const struct list_head *gates)
{
	u32 result = 0;

	if (!atomic_load(&gate->abandoned))
		result = waits_behind(gate, gates) ? NP_CUDA_ERROR_NOT_READY :
						     gpu->cuda.cuEventQuery(gate->mark);
	if (result == NP_CUDA_ERROR_NOT_READY)
		return false;
	list_del(&gate->node);
	if (gate->is_stream)
		gpu->cuda.cuEventDestroy(gate->mark);
	gate->open(gate, result ? -EIO : 0);
	return true;
}

/* Move new gates to @gates, waiting for one until @deadline, or for good if none is shut. */
static bool collect(struct np_gpu *gpu, struct list_head *gates, u64 deadline)
{
	struct timespec until = np_timespec(deadline);
	struct np_gate *gate;
	bool stopping;

	pthread_mutex_lock(&gpu->lock);
	if (list_empty(&gpu->new_gates) && !list_empty(gates))
		pthread_cond_clockwait(&gpu->gate_added, &gpu->lock, CLOCK_MONOTONIC, &until);
	while (list_empty(&gpu->new_gates) && list_empty(gates) && !gpu->stopping)
		pthread_cond_wait(&gpu->gate_added, &gpu->lock);
	while ((gate = list_pop(&gpu->new_gates, struct np_gate, node)))
		list_add_tail(&gate->node, gates);
	stopping = gpu->stopping;
	pthread_mutex_unlock(&gpu->lock);
	return !stopping;
}

void *np_gatekeeper(void *data)
{
	u64 changed = 0, deadline = 0, now;
	struct np_gate *gate, *next;
	struct np_gpu *gpu = data;
	struct list_head gates;

	np_gpu_settle_thread(gpu, "netpath-gates");
	prctl(PR_SET_TIMERSLACK, MIN_PAUSE_NS / 4);
	list_init(&gates);
	while (collect(gpu, &gates, deadline)) {
		now = np_now();
		changed = changed ?: now;
		list_for_each_entry_safe(gate, next, &gates, node)
			if (try_to_open(gpu, gate, &gates))
				changed = now;
		deadline = now + min_u64(max_u64((now - changed) / 8, MIN_PAUSE_NS), MAX_PAUSE_NS);
		changed = list_empty(&gates) ? 0 : changed;
	}
	np_gpu_leave(gpu);
	return NULL;
}
