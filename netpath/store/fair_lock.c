// SPDX-License-Identifier: MIT
#include "base/interrupt.h"
#include "store/fair_lock.h"

/* It has the lock once it is off the list. */
struct waiter {
	struct list_head node;
	pthread_cond_t turn;
};

void np_fair_lock_init(struct np_fair_lock *lock)
{
	*lock = (struct np_fair_lock){ .mutex = PTHREAD_MUTEX_INITIALIZER };
	list_init(&lock->waiters);
}

static int acquire(struct np_fair_lock *lock, bool interruptible, struct netpath_error *err)
{
	struct waiter waiter = { .turn = PTHREAD_COND_INITIALIZER };
	int ret = 0;

	list_init(&waiter.node);
	pthread_mutex_lock(&lock->mutex);
	if (lock->held)
		list_add_tail(&waiter.node, &lock->waiters);
	lock->held = true;
	while (!ret && !list_empty(&waiter.node))
		ret = interruptible ? np_wait_interruptibly(&waiter.turn, &lock->mutex, err) :
				      pthread_cond_wait(&waiter.turn, &lock->mutex);
	if (list_empty(&waiter.node))
		ret = 0;
	list_del(&waiter.node);
	pthread_mutex_unlock(&lock->mutex);
	pthread_cond_destroy(&waiter.turn);
	return ret;
}

void np_fair_lock(struct np_fair_lock *lock)
{
	acquire(lock, false, NULL);
}

int np_fair_lock_interruptibly(struct np_fair_lock *lock, struct netpath_error *err)
{
	return acquire(lock, true, err);
}

void np_fair_unlock(struct np_fair_lock *lock)
{
	struct waiter *next;

	pthread_mutex_lock(&lock->mutex);
	next = list_pop(&lock->waiters, struct waiter, node);
	lock->held = next;
	if (next)
		pthread_cond_signal(&next->turn);
	pthread_mutex_unlock(&lock->mutex);
}
