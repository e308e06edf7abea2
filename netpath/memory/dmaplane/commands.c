// SPDX-License-Identifier: MIT
#include "base/thread.h"
#include "memory/dmaplane/commands.h"

#define SQ_ENTRIES 2048
#define REAP_BATCH 64
#define RETRY_MS   10

struct np_command *np_command_new(size_t capacity,
				  void (*done)(void *owner, const struct dmaplane_cqe *cqe),
				  void *owner)
{
	struct np_command *command =
		malloc(sizeof(*command) + capacity * sizeof(struct dmaplane_sqe));

	if (command)
		*command = (struct np_command){ .done = done, .owner = owner };
	return command;
}

void np_commands_submit(struct np_commands *commands, struct np_command *command)
{
	list_add_tail(&command->node, &commands->backlog);
	/* All of a turn's commands share one wake-up of the kernel's worker. */
	np_work_queue(&commands->work);
}

/* False if the ring filled up first; a chain may be longer than the ring. */
static bool add_entries(struct np_ring *ring, struct np_command *command)
{
	for (; command->nr_added < command->nr_entries; command->nr_added++) {
		struct dmaplane_sqe *sqe = &command->entries[command->nr_added];

		sqe->flags = command->nr_added + 1 < command->nr_entries ? DMAPLANE_SQE_MORE : 0;
		sqe->user_data = (uintptr_t)command;
		if (!np_ring_add(ring, sqe))
			return false;
	}
	return true;
}

static void feed(struct np_commands *commands)
{
	struct np_command *command;

	if (list_empty(&commands->backlog))
		return;
	while ((command = list_first(&commands->backlog, struct np_command, node)) &&
	       add_entries(&commands->ring, command))
		list_del(&command->node);
	np_ring_submit(&commands->ring);
}

static void reap(struct np_commands *commands)
{
	struct dmaplane_cqe cqes[REAP_BATCH];
	u32 count;

	while ((count = np_ring_reap(&commands->ring, cqes, REAP_BATCH))) {
		for (const struct dmaplane_cqe *cqe = cqes; cqe < cqes + count; cqe++) {
			/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
			struct np_command *command = (void *)(uintptr_t)cqe->user_data;

			command->done(command->owner, cqe);
			free(command);
		}
	}
}

static void unwatch(struct np_commands *commands)
{
	if (commands->watched)
		np_watch_remove(&commands->watch);
	np_timer_cancel(&commands->retry);
	commands->closing = false;
	pthread_cond_signal(&commands->unwatched);
}

static void commands_step(struct np_work *work)
{
	struct np_commands *commands = container_of(work, struct np_commands, work);

	if (commands->closing) {
		unwatch(commands);
		return;
	}
	/* Only this thread may add the watch. Until that works, a timer stands in. */
	if (!commands->watched)
		commands->watched = !np_watch_add(&commands->watch, commands->ring.fd, work);
	if (!commands->watched)
		np_timer_start(&commands->retry, work->loop, RETRY_MS);
	reap(commands);
	feed(commands);
}

static void retry(struct np_timer *timer)
{
	np_work_queue(&container_of(timer, struct np_commands, retry)->work);
}

int np_commands_open(struct np_commands *commands, struct np_loop *loop, int device, u32 depth)
{
	struct dmaplane_channel_create wanted = { .sq_entries = SQ_ENTRIES, .cq_entries = depth };
	int ret;

	*commands = (struct np_commands){};
	ret = np_ring_open(&commands->ring, device, &wanted);
	if (ret)
		return ret;
	list_init(&commands->backlog);
	np_work_init(&commands->work, loop, commands_step);
	np_timer_init(&commands->retry, retry);
	np_cond_init(&commands->unwatched);
	return 0;
}

void np_commands_close(struct np_commands *commands)
{
	pthread_mutex_t *lock = &commands->work.loop->lock;

	pthread_mutex_lock(lock);
	commands->closing = true;
	np_work_queue(&commands->work);
	while (commands->closing)
		pthread_cond_wait(&commands->unwatched, lock);
	pthread_mutex_unlock(lock);
	pthread_cond_destroy(&commands->unwatched);
	np_ring_close(&commands->ring);
}
