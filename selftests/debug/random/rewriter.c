// SPDX-License-Identifier: MIT
/*
 * A thread that rewrites a channel's entries and positions while the kernel
 * reads them, and lists objects while they come and go.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "world.h"

#define BURST 500

static pthread_t thread;
static atomic_bool stopping;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const struct np_ring *target; /* under the lock */

void rewriter_set(const struct np_ring *ring)
{
	pthread_mutex_lock(&lock);
	target = ring;
	pthread_mutex_unlock(&lock);
}

static void rewrite_position(struct dmaplane_rings *positions)
{
	__u32 *const words[] = { &positions->sq_tail, &positions->cq_head, &positions->sq_head,
				 &positions->cq_tail, &positions->flags };
	volatile __u32 *word = PICK(words);

	*word = one_in(4) ? roll(UINT32_MAX) : *word + roll(33) - 16;
}

/*
 * Most changes are taken back, so that the entry keeps switching between good
 * and bad. That is what catches a kernel which checks one read and uses another.
 */
static void rewrite_entry(const struct np_ring *ring)
{
	u32 index = __atomic_load_n(&ring->positions->sq_head, __ATOMIC_RELAXED) + roll(4) - 1;
	struct dmaplane_sqe *sqe = &ring->sqes[index & (ring->layout.sq_entries - 1)];
	struct dmaplane_sqe before = *sqe;

	mutate(sqe, sizeof(*sqe));
	atomic_thread_fence(memory_order_seq_cst);
	if (!one_in(200))
		*sqe = before;
}

static void *rewrite(void *seed)
{
	struct np_netlink nl;

	listings_open(&nl);
	dice_seed(*(u64 *)seed);
	while (!stopping) {
		pthread_mutex_lock(&lock);
		for (int i = 0; target && i < BURST; i++) {
			if (one_in(BURST))
				rewrite_position(target->positions);
			rewrite_entry(target);
		}
		/* Entries that were taken long ago are still there to be run again. */
		if (target) {
			__atomic_fetch_add(&target->positions->sq_tail, roll(8), __ATOMIC_SEQ_CST);
			CHECK_OK(call(target->fd, DMAPLANE_IOC_CHANNEL_WAKE, NULL));
		}
		pthread_mutex_unlock(&lock);
		if (one_in(10))
			list_something(&nl);
		/* The VM has two CPUs, and the worker and the other thread need them too. */
		usleep(roll(2000));
	}
	np_netlink_close(&nl);
	return NULL;
}

void rewriter_start(void)
{
	static u64 seed;

	seed = roll(-1ULL);
	CHECK_EQ(pthread_create(&thread, NULL, rewrite, &seed), 0);
}

void rewriter_stop(void)
{
	stopping = true;
	CHECK_EQ(pthread_join(thread, NULL), 0);
}
