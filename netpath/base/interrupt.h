/* SPDX-License-Identifier: MIT */
/*
 * The library's side of netpath_interrupt_on(). Long work looks at the calling thread's flag
 * between its steps, and waits do so between slices. The library's own threads have no flag,
 * unless they work for a caller.
 */
#ifndef NP_INTERRUPT_H
#define NP_INTERRUPT_H

#include <pthread.h>

#include "base/error.h"

#define NP_INTERRUPT_SLICE_MS 50

typedef const volatile int *np_flag_t;

/* The thread's flag, or NULL. */
np_flag_t np_interrupt_flag(void);
/* From now on the thread's flag is whichever another thread puts in *@flag. */
void np_interrupt_follow(np_flag_t _Atomic *flag);
np_flag_t _Atomic *np_interrupt_followed(void);

/* 0 or -EINTR. */
int np_interrupted(struct netpath_error *err);
/* The same, but only @grace_ms after the thread first saw the flag: a live peer gets to answer. */
int np_interrupted_for(u32 grace_ms, struct netpath_error *err);

/* Both return 0 or -EINTR. The second holds @lock either way, and may return early. */
int np_lock_interruptibly(pthread_mutex_t *lock, struct netpath_error *err);
int np_wait_interruptibly(pthread_cond_t *cond, pthread_mutex_t *lock, struct netpath_error *err);

#endif
