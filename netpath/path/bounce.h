/* SPDX-License-Identifier: MIT */
/*
 * Bounce buffers: host memory, with the lists that go with them, for payload that a
 * path cannot move in place. A worker has a few, which it reuses.
 * A lane borrows one only while it can make progress.
 */
#ifndef NP_BOUNCE_H
#define NP_BOUNCE_H

#include "memory/barrier.h"
#include "memory/memory.h"
#include "nic/devmem.h"
#include "session/stream.h"

#define NP_BOUNCE_FRAGMENTS NP_DONTNEED_TOKENS

/* Tokens, and the pages that they hold. */
struct np_tokens {
	u32 count;
	u32 pages;
	size_t nr_ranges;
	struct np_token_range *ranges;
};

struct np_bounce {
	struct list_head node;
	struct np_lane *lane; /* its borrower */
	struct np_buffer buffer;
	struct np_job job;
	struct np_copy_ref ref;
	u64 length; /* of the payload that it stands for */
	bool ready; /* it has been filled, or placed */
	struct np_cursor end; /* sending: where the stream goes on after it */

	/* Receiving only. */
	struct np_call call;
	long freed;
	struct np_tokens tokens;
	struct netpath_fragment *lent;
	size_t nr_lent;
	size_t lent_capacity;
	struct np_token_range ranges[NP_BOUNCE_FRAGMENTS];
	_Alignas(struct cmsghdr) char control[NP_BOUNCE_FRAGMENTS * NP_FRAGMENT_SPACE];
};

struct np_bounce_waiter {
	struct list_head node;
	struct np_work *work;
};

struct np_bounce_pool {
	struct np_device *device; /* allocates them */
	struct np_device *copier; /* runs their jobs */
	const struct np_buffer *slab; /* if its user sets this, they are parts of it instead */
	u64 size;
	u32 limit;
	struct list_head idle;
	struct list_head waiters;
	u32 count;
	u32 borrowed;
};

void np_bounce_pool_init(struct np_bounce_pool *bounce_pool, struct np_device *device,
			 struct np_device *copier, u64 size, u32 limit);
/* Make them all now, if the device wants that. */
int np_bounce_pool_prepare(struct np_bounce_pool *bounce_pool, struct netpath_error *err);
void np_bounce_pool_free(struct np_bounce_pool *bounce_pool);

/* Fails with -EAGAIN if all are out; @waiter's work is queued when one returns. */
int np_bounce_get(struct np_bounce_pool *bounce_pool, struct np_bounce_waiter *waiter,
		  struct np_bounce **bounce, struct netpath_error *err);
void np_bounce_put(struct np_bounce_pool *bounce_pool, struct np_bounce *bounce);

/* Whether a lane that has to wait for its peer should give its bounce buffer up. */
bool np_bounce_pool_is_low(const struct np_bounce_pool *bounce_pool);
/* Whether a lane can take one ahead of its need without making it low. */
bool np_bounce_pool_can_spare(const struct np_bounce_pool *bounce_pool);

#endif
