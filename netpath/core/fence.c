// SPDX-License-Identifier: MIT
/* Fences: a caller's own wait for the work that a transfer could be held for. */
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/thread.h"
#include "core/submission.h"

/* It needs no context: a device that closes opens its dependencies. */
struct netpath_fence {
	struct np_dependency dependency;
	unsigned int generation;

	/* Guards the rest. Whichever of the device and the caller lets go last frees the fence. */
	pthread_mutex_t lock;
	pthread_cond_t opened;
	bool is_open;
	bool destroyed;
	int result;
};

static void fence_free(struct netpath_fence *fence)
{
	pthread_cond_destroy(&fence->opened);
	pthread_mutex_destroy(&fence->lock);
	free(fence);
}

static void fence_open(struct np_dependency *dependency, int result)
{
	struct netpath_fence *fence = container_of(dependency, struct netpath_fence, dependency);
	bool last;

	pthread_mutex_lock(&fence->lock);
	fence->is_open = true;
	fence->result = result;
	last = fence->destroyed;
	pthread_cond_broadcast(&fence->opened);
	pthread_mutex_unlock(&fence->lock);
	if (last)
		fence_free(fence);
}

int netpath_fence_create(struct netpath_ctx *ctx, uint32_t flags, void *after,
			 struct netpath_fence **made, struct netpath_error *err)
{
	struct np_device *device = &ctx->transport.device;
	struct netpath_fence *fence;
	int ret;

	if (!flags || flags & ~NP_AFTER_FLAGS)
		return np_fail(
			err, -EINVAL,
			"a fence takes NETPATH_TRANSFER_AFTER_STREAM or NETPATH_TRANSFER_AFTER_EVENT, and no other flag");
	ret = np_check_after(device, flags, after, err);
	if (ret)
		return ret;
	fence = calloc(1, sizeof(*fence));
	if (!fence)
		return np_fail_nomem(err);
	fence->dependency.after = after;
	fence->dependency.is_stream = flags & NETPATH_TRANSFER_AFTER_STREAM;
	fence->dependency.open = fence_open;
	fence->generation = np_fork_generation();
	pthread_mutex_init(&fence->lock, NULL);
	np_cond_init(&fence->opened);

	ret = device->ops->add_dependency(device, &fence->dependency, err);
	if (ret)
		fence_free(fence);
	else
		*made = fence;
	return ret;
}

int netpath_fence_wait(struct netpath_fence *fence, struct netpath_error *err)
{
	int ret = 0, result;

	pthread_mutex_lock(&fence->lock);
	while (!fence->is_open && !ret)
		ret = np_wait_interruptibly(&fence->opened, &fence->lock, err);
	result = fence->result;
	pthread_mutex_unlock(&fence->lock);

	if (ret || !result)
		return ret;
	if (result == -ESHUTDOWN)
		return np_fail(err, result,
			       "the context was destroyed before the GPU's work ended");
	return np_fail(
		err, result,
		"the GPU work that the call waited for has failed; look for a fault in the application's kernels");
}

void netpath_fence_destroy(struct netpath_fence *fence)
{
	bool last;

	if (!fence || fence->generation != np_fork_generation())
		return;
	atomic_store(&fence->dependency.abandoned, true);
	pthread_mutex_lock(&fence->lock);
	/* The device may be asking about the caller's event, which can go once this returns. */
	while (!fence->is_open && !fence->dependency.is_stream)
		pthread_cond_wait(&fence->opened, &fence->lock);
	fence->destroyed = true;
	last = fence->is_open;
	pthread_mutex_unlock(&fence->lock);
	if (last)
		fence_free(fence);
}
