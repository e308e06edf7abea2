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
	engine->queues = (struct llist_head){};
}

void np_engine_free(struct np_engine *engine)
{
	struct list_head queues;
	struct queue *queue;

	list_init(&queues);
	llist_splice_tail(&engine->queues, &queues);
	while ((queue = list_pop(&queues, struct queue, node))) {
		np_commands_close(&queue->commands);
		free(queue);
	}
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

	for (struct list_head *node = engine->queues.newest; node; node = node->next) {
		*found = container_of(node, struct queue, node);
		if ((*found)->commands.work.loop == loop)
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
	llist_add(&queue->node, &engine->queues);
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

	ret = find_queue(engine, loop, &queue);
	command = ret ? NULL : describe(job, op);
	if (!command) {
		job->finish(job, ret ?: -ENOMEM);
		return;
	}
	pthread_mutex_lock(&loop->lock);
	np_commands_submit(&queue->commands, command);
	pthread_mutex_unlock(&loop->lock);
}
