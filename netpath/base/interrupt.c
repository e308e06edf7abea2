// SPDX-License-Identifier: MIT
#include <stdatomic.h>

#include "base/interrupt.h"

static __thread np_flag_t own_flag;
static __thread np_flag_t _Atomic *followed;
static __thread u64 first_seen; /* or 0 */

const volatile int *netpath_interrupt_on(const volatile int *flag)
{
	np_flag_t earlier = own_flag;

	own_flag = flag;
	first_seen = 0;
	return earlier;
}

np_flag_t np_interrupt_flag(void)
{
	return followed ? atomic_load(followed) : own_flag;
}

void np_interrupt_follow(np_flag_t _Atomic *flag)
{
	followed = flag;
}

np_flag_t _Atomic *np_interrupt_followed(void)
{
	return followed;
}

int np_interrupted_for(u32 grace_ms, struct netpath_error *err)
{
	np_flag_t flag = np_interrupt_flag();

	if (!flag || !__atomic_load_n(flag, __ATOMIC_RELAXED)) {
		first_seen = 0;
		return 0;
	}
	first_seen = first_seen ?: np_now();
	if (np_now() - first_seen < grace_ms * NSEC_PER_MSEC)
		return 0;
	return np_fail(err, -EINTR, "the call was interrupted");
}

int np_interrupted(struct netpath_error *err)
{
	return np_interrupted_for(0, err);
}

static struct timespec end_of_slice(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return np_timespec(now.tv_sec * NSEC_PER_SEC + now.tv_nsec +
			   NP_INTERRUPT_SLICE_MS * NSEC_PER_MSEC);
}

int np_lock_interruptibly(pthread_mutex_t *lock, struct netpath_error *err)
{
	int ret = 0;

	if (!np_interrupt_flag())
		return -pthread_mutex_lock(lock);
	while (!ret) {
		/* ThreadSanitizer does not know pthread_mutex_clocklock(). */
		struct timespec until = end_of_slice(CLOCK_REALTIME);

		if (!pthread_mutex_timedlock(lock, &until))
			break;
		ret = np_interrupted(err);
	}
	return ret;
}

int np_wait_interruptibly(pthread_cond_t *cond, pthread_mutex_t *lock, struct netpath_error *err)
{
	struct timespec until = end_of_slice(CLOCK_MONOTONIC);

	if (!np_interrupt_flag())
		return -pthread_cond_wait(cond, lock);
	/* A waiter that was signalled must not leave with the signal unused. */
	return pthread_cond_timedwait(cond, lock, &until) ? np_interrupted(err) : 0;
}
