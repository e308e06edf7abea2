/* SPDX-License-Identifier: MIT */
#ifndef NP_THREAD_H
#define NP_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* Start a thread that takes no signals: those are the application's. */
int np_thread_start(pthread_t *thread, void *(*run)(void *), void *data, struct netpath_error *err);

/* Its timed waits follow np_now(). pthread_cond_clockwait() would need glibc 2.30. */
void np_cond_init(pthread_cond_t *cond);

#endif
