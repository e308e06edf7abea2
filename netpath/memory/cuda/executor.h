/* SPDX-License-Identifier: MIT */
/*
 * The host's half of the resident executor: one block that takes tasks from a ring (ring.h),
 * so that they need no launch. It has no thread. Those who post and poll keep it running.
 */
#ifndef NP_CUDA_EXECUTOR_H
#define NP_CUDA_EXECUTOR_H

#include <pthread.h>

#include "memory/cuda/driver.h"
#include "memory/cuda/ring.h"
#include "memory/memory.h"

/* One SM would take longer over more than a launch waits for all of them. */
#define NP_EXECUTOR_MAX_WARPS 2048U

struct np_executor {
	/* Fixed once it is open. */
	struct np_gpu *gpu;
	struct np_buffer memory;
	struct np_ring *ring; /* in @memory, or NULL if it is off */
	struct CUstream_st *stream;
	struct CUfunc_st *general;

	/* Guards posting, and the rest. */
	pthread_mutex_t lock;
	struct CUfunc_st *kernel; /* to launch next: the general one, or one with a scan of NVRTC's */
	u64 launches;
	u64 heartbeat; /* as last seen */
	u64 alive_at;
	bool dead; /* none is running, and none will */
};

/* All need the context. Closing undoes as much as opening did. */
int np_executor_open(struct np_executor *executor, struct np_gpu *gpu, struct netpath_error *err);
void np_executor_close(struct np_executor *executor);

/*
 * Returns a ticket, or 0 if the caller has to launch the task itself. @kernel, unless NULL, is
 * an executor that runs it better, and takes over at the next launch.
 */
u64 np_executor_post(struct np_executor *executor, const struct np_task *task,
		     struct CUfunc_st *kernel);

/* Fails with -EAGAIN until the task has finished, or with -EIO if it never will. */
int np_executor_poll(struct np_executor *executor, u64 ticket);

/* Wait until @kernel does not run, and will not again. */
void np_executor_forget(struct np_executor *executor, struct CUfunc_st *kernel);

#endif
