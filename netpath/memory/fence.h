/* SPDX-License-Identifier: MIT */
/*
 * Memory is touched with the lock dropped, after its key was checked under it.
 * The fence lets revocation wait for what began before it, which is of two kinds.
 *
 * An access never waits for a peer, so revocation waits for all of them.
 *
 * An exposure lasts as long as a peer takes. So only the revocation of its own key
 * waits for it, and after NP_EXPOSURE_GRACE_MS has its owner end it by force. Nobody
 * waits for a key to expire, so under such a key that is done ahead of the time.
 *
 * Everything here is called under the context's lock.
 */
#ifndef NP_FENCE_H
#define NP_FENCE_H

#include "base/loop.h"

#define NP_EXPOSURE_GRACE_MS 1000

struct np_access {
	struct list_head node;
	u64 serial;
};

/* Its owner fills in the first three. A zeroed one has ended. */
struct np_exposure {
	const struct netpath_key *key;
	struct np_loop *loop; /* runs @overdue */
	void *owner;
	struct list_head node;
	struct np_timer overdue;
};

struct np_fence {
	struct list_head accesses; /* oldest first */
	struct list_head exposures;
	u64 next_serial;
	pthread_cond_t ended;
};

void np_fence_init(struct np_fence *fence);

/* Wait until nothing touches memory under @key, which has been revoked. */
void np_fence_wait(struct np_fence *fence, const struct netpath_key *key, pthread_mutex_t *lock);

void np_access_begin(struct np_fence *fence, struct np_access *access);
void np_access_end(struct np_fence *fence, struct np_access *access);

/* Whether an exposure under @key, which may be NULL, would have its grace before that expires. */
bool np_can_expose(const struct netpath_key *key);
void np_exposure_begin(struct np_fence *fence, struct np_exposure *exposure,
		       void (*overdue)(struct np_timer *));
/* Does nothing if it has ended. */
void np_exposure_end(struct np_fence *fence, struct np_exposure *exposure);

#endif
