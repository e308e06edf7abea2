// SPDX-License-Identifier: MIT
#include "memory/fence.h"
#include "memory/key.h"

/* For closing a connection, and for the NIC to finish what it has begun. */
#define CLOSING_MS 500

void np_fence_init(struct np_fence *fence)
{
	list_init(&fence->accesses);
	list_init(&fence->exposures);
	fence->next_serial = 0;
	pthread_cond_init(&fence->ended, NULL);
}

void np_access_begin(struct np_fence *fence, struct np_access *access)
{
	access->serial = fence->next_serial++;
	list_add_tail(&access->node, &fence->accesses);
}

void np_access_end(struct np_fence *fence, struct np_access *access)
{
	list_del(&access->node);
	pthread_cond_broadcast(&fence->ended);
}

static u32 ms_until(u64 time)
{
	return min_u64((time - min_u64(time, np_now())) / NSEC_PER_MSEC, UINT32_MAX);
}

bool np_can_expose(const struct netpath_key *key)
{
	return !key || !key->expires || ms_until(key->expires) > NP_EXPOSURE_GRACE_MS + CLOSING_MS;
}

void np_exposure_begin(struct np_fence *fence, struct np_exposure *exposure,
		       void (*overdue)(struct np_timer *))
{
	np_timer_init(&exposure->overdue, overdue);
	list_add_tail(&exposure->node, &fence->exposures);
	if (exposure->key->expires) {
		u32 left = ms_until(exposure->key->expires);

		np_timer_start(&exposure->overdue, exposure->loop,
			       left - min_u64(left / 2, CLOSING_MS));
	}
}

void np_exposure_end(struct np_fence *fence, struct np_exposure *exposure)
{
	if (!exposure->key)
		return;
	exposure->key = NULL;
	np_timer_cancel(&exposure->overdue);
	list_del(&exposure->node);
	pthread_cond_broadcast(&fence->ended);
}

static bool accessed_before(const struct np_fence *fence, u64 serial)
{
	const struct np_access *oldest = list_first(&fence->accesses, struct np_access, node);

	return oldest && oldest->serial < serial;
}

static bool exposed(const struct np_fence *fence, const struct netpath_key *key)
{
	const struct np_exposure *exposure;

	list_for_each_entry(exposure, &fence->exposures, node)
		if (exposure->key == key)
			return true;
	return false;
}

void np_fence_wait(struct np_fence *fence, const struct netpath_key *key, pthread_mutex_t *lock)
{
	u64 serial = fence->next_serial;
	struct np_exposure *exposure;

	list_for_each_entry(exposure, &fence->exposures, node)
		if (exposure->key == key && np_can_expose(key))
			np_timer_start(&exposure->overdue, exposure->loop, NP_EXPOSURE_GRACE_MS);
	while (accessed_before(fence, serial) || exposed(fence, key))
		pthread_cond_wait(&fence->ended, lock);
}
