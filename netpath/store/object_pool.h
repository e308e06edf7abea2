/* SPDX-License-Identifier: MIT */
/* A few costly objects that threads take turns with, made when first needed. */
#ifndef NP_OBJECT_POOL_H
#define NP_OBJECT_POOL_H

#include <pthread.h>

#include "base/interrupt.h"

#define NP_OBJECT_POOL_SIZE 4

struct np_object_pool {
	pthread_mutex_t lock;
	pthread_cond_t returned;
	u32 nr_taken;
	u32 nr_idle;
	void *idle[NP_OBJECT_POOL_SIZE];
};

#define NP_OBJECT_POOL_INIT                                          \
	((struct np_object_pool){ .lock = PTHREAD_MUTEX_INITIALIZER, \
				  .returned = PTHREAD_COND_INITIALIZER })

/* Waits for a turn, unless it is interrupted. With a NULL @object the caller makes a new one. */
static inline int np_object_pool_take(struct np_object_pool *pool, void **object,
				      struct netpath_error *err)
{
	int ret = np_interrupted(err);

	*object = NULL;
	pthread_mutex_lock(&pool->lock);
	while (!ret && pool->nr_taken == NP_OBJECT_POOL_SIZE)
		ret = np_wait_interruptibly(&pool->returned, &pool->lock, err);
	if (!ret) {
		pool->nr_taken++;
		*object = pool->nr_idle ? pool->idle[--pool->nr_idle] : NULL;
	}
	pthread_mutex_unlock(&pool->lock);
	return ret;
}

/* Ends every turn, also one that leaves nothing to return. */
static inline void np_object_pool_return(struct np_object_pool *pool, void *object)
{
	pthread_mutex_lock(&pool->lock);
	pool->nr_taken--;
	if (object)
		pool->idle[pool->nr_idle++] = object;
	pthread_cond_signal(&pool->returned);
	pthread_mutex_unlock(&pool->lock);
}

#endif
