// SPDX-License-Identifier: MIT
/* Running copies and checksums on a device, from an event loop or a caller. */
#include <semaphore.h>

#include "memory/memory.h"

int np_job_grow(struct np_job *job)
{
	struct np_copy *copies =
		np_grow(job->copies, &job->capacity, job->count + 1, sizeof(*copies));

	if (!copies)
		return -ENOMEM;
	job->copies = copies;
	return 0;
}

void np_job_free(struct np_job *job)
{
	free(job->copies);
}

void np_job_finish_locked(struct np_job *job, int result)
{
	job->result = result;
	np_work_queue(&job->done);
}

static void finish_on_loop(struct np_job *job, int result)
{
	pthread_mutex_t *lock = &job->done.loop->lock;

	pthread_mutex_lock(lock);
	np_job_finish_locked(job, result);
	pthread_mutex_unlock(lock);
}

static void start_from_loop(struct np_call *call)
{
	struct np_job *job = container_of(call, struct np_job, call);

	job->start(job);
}

void np_job_submit(struct np_job *job, void (*start)(struct np_job *), struct np_loop *loop,
		   void (*done)(struct np_work *))
{
	job->start = start;
	job->finish = finish_on_loop;
	job->call = (struct np_call){ .run = start_from_loop };
	np_work_init(&job->done, loop, done);
	np_call_queue(loop, &job->call);
}

static void finish_for_waiter(struct np_job *job, int result)
{
	job->result = result;
	sem_post(job->waiter);
}

int np_job_run(struct np_job *job, void (*start)(struct np_job *))
{
	sem_t finished;

	sem_init(&finished, 0, 0);
	job->waiter = &finished;
	job->finish = finish_for_waiter;
	start(job);
	while (sem_wait(&finished))
		;
	sem_destroy(&finished);
	job->waiter = NULL;
	return job->result;
}
