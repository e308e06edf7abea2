// SPDX-License-Identifier: MIT
#include <signal.h>

#include "base/thread.h"

int np_thread_start(pthread_t *thread, void *(*run)(void *), void *data, struct netpath_error *err)
{
	sigset_t all, old;
	int ret;

	/* The thread inherits this mask. */
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &old);
	ret = -pthread_create(thread, NULL, run, data);
	pthread_sigmask(SIG_SETMASK, &old, NULL);
	return ret ? np_fail(err, ret, "cannot start a thread: %s", np_strerror(ret)) : 0;
}

void np_cond_init(pthread_cond_t *cond)
{
	pthread_condattr_t attributes;

	pthread_condattr_init(&attributes);
	pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
	pthread_cond_init(cond, &attributes);
	pthread_condattr_destroy(&attributes);
}
