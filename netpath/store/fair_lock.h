/* SPDX-License-Identifier: MIT */
/*
 * A lock that is handed over in the order of arrival. With a mutex, a thread that does long
 * work in slices would take it again before the one that it woke has run.
 */
#ifndef NP_FAIR_LOCK_H
#define NP_FAIR_LOCK_H

#include <pthread.h>

#include "base/error.h"
#include "base/list.h"

struct np_fair_lock {
	pthread_mutex_t mutex; /* guards the rest */
	bool held;
	struct list_head waiters;
};

void np_fair_lock_init(struct np_fair_lock *lock);
void np_fair_lock(struct np_fair_lock *lock);
/* 0 or -EINTR. */
int np_fair_lock_interruptibly(struct np_fair_lock *lock, struct netpath_error *err);
void np_fair_unlock(struct np_fair_lock *lock);

#endif
