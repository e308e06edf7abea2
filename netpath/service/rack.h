/* SPDX-License-Identifier: MIT */
/* A few costly things that threads take turns with, made when first needed. */
#ifndef NP_RACK_H
#define NP_RACK_H

#include <pthread.h>

#include "base/util.h"

#define NP_RACK_SIZE 4

struct np_rack {
	pthread_mutex_t lock;
	pthread_cond_t returned;
	u32 nr_taken;
	u32 nr_idle;
	void *idle[NP_RACK_SIZE];
};

#define NP_RACK_INIT                                          \
	((struct np_rack){ .lock = PTHREAD_MUTEX_INITIALIZER, \
			   .returned = PTHREAD_COND_INITIALIZER })

/* Waits for a turn. NULL means that the caller makes a new one. */
static inline void *np_rack_take(struct np_rack *rack)
{
	void *thing;

	pthread_mutex_lock(&rack->lock);
	while (rack->nr_taken == NP_RACK_SIZE)
		pthread_cond_wait(&rack->returned, &rack->lock);
	rack->nr_taken++;
	thing = rack->nr_idle ? rack->idle[--rack->nr_idle] : NULL;
	pthread_mutex_unlock(&rack->lock);
	return thing;
}

/* Ends every turn, also one that leaves nothing to return. */
static inline void np_rack_return(struct np_rack *rack, void *thing)
{
	pthread_mutex_lock(&rack->lock);
	rack->nr_taken--;
	if (thing)
		rack->idle[rack->nr_idle++] = thing;
	pthread_cond_signal(&rack->returned);
	pthread_mutex_unlock(&rack->lock);
}

#endif
