/* SPDX-License-Identifier: MIT */
#ifndef NP_THREAD_H
#define NP_THREAD_H

#include <pthread.h>

#include "base/error.h"

/* Start a thread that takes no signals: those are the application's. */
int np_thread_start(pthread_t *thread, void *(*run)(void *), void *data, struct netpath_error *err);

#endif
