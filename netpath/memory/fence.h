/* SPDX-License-Identifier: MIT */
/*
 * Memory is touched with the lock dropped, after its key was checked under it.
 * The fence lets revocation wait for the accesses that began before it. None of
 * them waits for a peer, so the wait is short.
 */
#ifndef NP_FENCE_H
#define NP_FENCE_H

#include <pthread.h>

#include "system/list.h"

struct np_access {
	struct list_head node;
	u64 serial;
};

struct np_fence {
	struct list_head accesses; /* oldest first */
	u64 next_serial;
	pthread_cond_t ended;
};

static inline void np_fence_init(struct np_fence *fence)
{
	list_init(&fence->accesses);
	fence->next_serial = 0;
	pthread_cond_init(&fence->ended, NULL);
}

static inline void np_access_begin(struct np_fence *fence, struct np_access *access)
{
	access->serial = fence->next_serial++;
	list_add_tail(&access->node, &fence->accesses);
}

static inline void np_access_end(struct np_fence *fence, struct np_access *access)
{
	list_del(&access->node);
	pthread_cond_broadcast(&fence->ended);
}

static inline void np_fence_wait(struct np_fence *fence, pthread_mutex_t *lock)
{
	u64 serial = fence->next_serial;
	struct np_access *oldest;

	while ((oldest = list_first(&fence->accesses, struct np_access, node)) &&
	       oldest->serial < serial)
		pthread_cond_wait(&fence->ended, lock);
}

#endif
