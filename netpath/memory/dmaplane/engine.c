// SPDX-License-Identifier: MIT
#include "memory/dmaplane/commands.h"
#include "memory/dmaplane/engine.h"

/* The worker runs jobs one by one, so this only has to cover a slow reaper. */
#define DEPTH 256

struct queue {
	struct list_head node;
	struct np_commands commands;
};

void np_engine_init(struct np_engine *engine, int fd)
{
	engine->fd = fd;
	pthread_mutex_init(&engine->lock, NULL);
	list_init(&engine->queues);
}

void np_engine_free(struct np_engine *engine)
{
	struct queue *queue;

	while ((queue = list_pop(&engine->queues, struct queue, node))) {
		np_commands_close(&queue->commands);
		free(queue);
	}
	pthread_mutex_destroy(&engine->lock);
}

bool np_engine_takes(const struct np_job *job)
{
	for (const struct np_copy *copy = job->copies; copy < job->copies + job->count; copy++)
		if (!copy->src->handle || (copy->dst && !copy->dst->handle))
			return false;
	return job->count && !job->waiter;
}

static int find_queue(struct np_engine *engine, struct np_loop *loop, struct queue **found)
{
	struct queue *queue;
	int ret;

	list_for_each_entry(queue, &engine->queues, node) {
		*found = queue;
		if (queue->commands.work.loop == loop)
			return 0;
	}
	queue = malloc(sizeof(*queue));
	if (!queue)
		return -ENOMEM;
	ret = np_commands_open(&queue->commands, loop, engine->fd, DEPTH);
	if (ret) {
		free(queue);
		return ret;
	}
	list_add_tail(&queue->node, &engine->queues);
	*found = queue;
	return 0;
}

static void job_done(void *owner, const struct dmaplane_cqe *cqe)
{
	struct np_job *job = owner;

	job->crc = cqe->value;
	np_job_finish_locked(job, cqe->result);
}

static struct np_command *describe(struct np_job *job, enum dmaplane_op op)
{
	struct np_command *command = np_command_new(job->count, job_done, job);

	if (!command)
		return NULL;
	for (const struct np_copy *copy = job->copies; copy < job->copies + job->count; copy++)
		command->entries[command->nr_entries++] = (struct dmaplane_sqe){
			.opcode = op,
			.src_handle = copy->src->handle,
			.dst_handle = copy->dst ? copy->dst->handle : 0,
			.src_offset = copy->src_offset,
			.dst_offset = copy->dst_offset,
			.length = copy->length,
			.value = op == DMAPLANE_OP_CHECKSUM && copy == job->copies ? job->crc : 0,
		};
	return command;
}

void np_engine_start(struct np_engine *engine, struct np_job *job, enum dmaplane_op op)
{
	struct np_loop *loop = job->done.loop;
	struct np_command *command;
	struct queue *queue;
	int ret;

	pthread_mutex_lock(&engine->lock);
	ret = find_queue(engine, loop, &queue);
	pthread_mutex_unlock(&engine->lock);
	command = ret ? NULL : describe(job, op);
	if (!command) {
		job->finish(job, ret ?: -ENOMEM);
		return;
	}
	pthread_mutex_lock(loop->lock);
	np_commands_submit(&queue->commands, command);
	pthread_mutex_unlock(loop->lock);
}
