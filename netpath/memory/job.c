// SPDX-License-Identifier: MIT
/* Running copies and checksums on a device, from an event loop or a caller. */
#include <semaphore.h>

#include "memory/memory.h"

static bool continues(const struct np_copy *last, const struct np_copy *next)
{
	return last->src == next->src && last->src_offset + last->length == next->src_offset &&
	       last->dst == next->dst &&
	       (!next->dst || last->dst_offset + last->length == next->dst_offset);
}

int np_job_add(struct np_job *job, const struct np_copy *copy)
{
	struct np_copy *copies;

	if (job->count && continues(&job->copies[job->count - 1], copy)) {
		job->copies[job->count - 1].length += copy->length;
		return 0;
	}
	copies = np_grow(job->copies, &job->capacity, job->count + 1, sizeof(*copies));
	if (!copies)
		return -ENOMEM;
	job->copies = copies;
	copies[job->count++] = *copy;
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
	pthread_mutex_t *lock = job->done.loop->lock;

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
