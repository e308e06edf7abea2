// SPDX-License-Identifier: MIT
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fork.h"
#include "core/peer.h"

void np_queue_init(struct netpath_queue *queue, struct netpath_ctx *ctx)
{
	*queue = (struct netpath_queue){ .ctx = ctx, .fd = -1 };
	list_init(&queue->node);
	list_init(&queue->ready);
	pthread_mutex_init(&queue->lock, NULL);
}

int np_queue_open_fd(struct netpath_queue *queue, struct netpath_error *err)
{
	if (queue->fd < 0)
		queue->fd = np_fd_own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	return queue->fd < 0 ? np_fail_errno(err, "cannot create an eventfd") : 0;
}

/* A poster is a few instructions from its end, unless the consumer that it woke has its CPU. */
static void wait_for_posters(const struct netpath_queue *queue)
{
	while (queue->posters)
		sched_yield();
}

void np_queue_free(struct netpath_queue *queue)
{
	wait_for_posters(queue);
	pthread_mutex_destroy(&queue->lock);
	if (queue->fd >= 0)
		np_close(queue->fd);
}

static void wake_sleeper(struct netpath_queue *queue)
{
	if (!queue->sleepers)
		return;
	queue->sequence++;
	syscall(SYS_futex, &queue->sequence, FUTEX_WAKE_PRIVATE, 1);
}

/* Whoever sees the @last event of a user may destroy the queue, and waits only for @posters. */
static void push(struct netpath_queue *queue, struct np_event *event, bool last)
{
	queue->posters++;
	if (last)
		queue->users--;
	if (llist_add(&event->node, &queue->posted) && queue->fd_wanted)
		eventfd_write(queue->fd, 1);
	wake_sleeper(queue);
	queue->posters--;
}

static void describe(struct np_event *event, enum netpath_event_type type,
		     struct netpath_peer *peer)
{
	event->public.size = sizeof(event->public);
	event->public.type = type;
	event->public.peer = type == NETPATH_EVENT_PEER_LOST ? peer : np_peer_get(peer);
	/* The name is set before the first event that could show it, and then stays. */
	event->public.peer_name = peer->connected ? peer->theirs.name : "";
	event->public.reason = event->public.reason ?: np_status_text(0);
	if (event->unread_bytes)
		peer->unread_bytes += event->unread_bytes;
}

void np_event_post(struct np_event *event, enum netpath_event_type type, struct netpath_peer *peer)
{
	describe(event, type, peer);
	push(peer->queue, event, type == NETPATH_EVENT_PEER_LOST);
}

void np_event_post_to(struct np_event *event, struct netpath_peer *peer,
		      struct netpath_queue *queue)
{
	describe(event, NETPATH_EVENT_COMPLETION, peer);
	event->pinned = true;
	push(queue, event, true);
}

static void set_expected(struct netpath_queue *queue, struct netpath_peer *peer)
{
	struct netpath_peer *earlier = atomic_exchange(&queue->expected, peer);

	if (earlier)
		np_peer_put(earlier);
}

void np_queue_expect(struct netpath_queue *queue, struct netpath_peer *peer, u64 until)
{
	queue->expected_until = until;
	set_expected(queue, np_peer_get(peer));
}

/* Under the queue's lock, after events have left. */
static void settle_fd(struct netpath_queue *queue)
{
	eventfd_t count;

	if (!queue->fd_wanted || !list_empty(&queue->ready))
		return;
	/* The poster of what was taken may not have written yet. */
	while (queue->posters && llist_empty(&queue->posted))
		sched_yield();
	eventfd_read(queue->fd, &count);
	if (!llist_empty(&queue->posted))
		eventfd_write(queue->fd, 1);
}

static void note_taken(const struct netpath_event *taken)
{
	const struct np_event *event = container_of(taken, struct np_event, public);

	if (event->unread_bytes)
		taken->peer->unread_bytes -= event->unread_bytes;
}

static int take(struct netpath_queue *queue, struct netpath_event **events, int capacity)
{
	struct np_event *event;
	int count = 0;

	pthread_mutex_lock(&queue->lock);
	llist_splice_tail(&queue->posted, &queue->ready);
	while (count < capacity && (event = list_pop(&queue->ready, struct np_event, node)))
		events[count++] = &event->public;
	if (count)
		settle_fd(queue);
	pthread_mutex_unlock(&queue->lock);

	for (int i = 0; i < count; i++) {
		note_taken(events[i]);
		/* Or the queue would keep a peer that the application has freed. */
		if (events[i]->peer == queue->expected &&
		    events[i]->type == NETPATH_EVENT_PEER_LOST)
			set_expected(queue, NULL);
	}
	return count;
}

static void await_answer(struct netpath_queue *queue)
{
	struct netpath_peer *peer = atomic_exchange(&queue->expected, NULL);

	if (!peer)
		return;
	np_peer_await_answer(peer, queue);
	np_peer_put(peer);
}

static bool take_wake(struct netpath_queue *queue)
{
	u32 wakes = queue->wakes;

	while (wakes && !atomic_compare_exchange_weak(&queue->wakes, &wakes, wakes - 1))
		;
	return wakes;
}

/* A poster pushes and then looks for sleepers; this counts itself and then looks for events. */
static int sleep_and_take(struct netpath_queue *queue, struct netpath_event **events, int capacity,
			  int timeout_ms)
{
	struct timespec deadline = np_timespec(np_now() + (u64)timeout_ms * NSEC_PER_MSEC);
	bool expired = false;
	int count;

	queue->sleepers++;
	for (;;) {
		u32 sequence = queue->sequence;

		count = take(queue, events, capacity);
		if (count || expired || take_wake(queue))
			break;
		expired = syscall(SYS_futex, &queue->sequence, FUTEX_WAIT_BITSET_PRIVATE, sequence,
				  timeout_ms < 0 ? NULL : &deadline, NULL,
				  FUTEX_BITSET_MATCH_ANY) &&
			  errno == ETIMEDOUT;
	}
	queue->sleepers--;
	/* It may have used up the wake-up that was meant to end another's wait. */
	if (queue->wakes)
		wake_sleeper(queue);
	return count;
}

int netpath_queue_poll(struct netpath_queue *queue, struct netpath_event **events, size_t capacity,
		       int timeout_ms)
{
	int room = (int)min_u64(capacity, INT_MAX);
	int count = take(queue, events, room);

	if (count || !timeout_ms || !room)
		return count;
	await_answer(queue);
	if (!llist_empty(&queue->posted))
		count = take(queue, events, room);
	return count ?: sleep_and_take(queue, events, room, timeout_ms);
}

void netpath_queue_wake(struct netpath_queue *queue)
{
	queue->posters++;
	queue->wakes++;
	wake_sleeper(queue);
	queue->posters--;
}

int netpath_queue_fd(struct netpath_queue *queue)
{
	int ret;

	pthread_mutex_lock(&queue->lock);
	ret = np_queue_open_fd(queue, NULL);
	if (!ret && !atomic_exchange(&queue->fd_wanted, true) &&
	    !(list_empty(&queue->ready) && llist_empty(&queue->posted)))
		eventfd_write(queue->fd, 1);
	pthread_mutex_unlock(&queue->lock);
	return ret ?: queue->fd;
}

struct netpath_queue *netpath_ctx_queue(struct netpath_ctx *ctx)
{
	return &ctx->queue;
}

int netpath_event_fd(struct netpath_ctx *ctx)
{
	return netpath_queue_fd(&ctx->queue);
}

int netpath_event_wait(struct netpath_ctx *ctx, int timeout_ms, struct netpath_event **event)
{
	return netpath_queue_poll(&ctx->queue, event, 1, timeout_ms) ? 0 : -EAGAIN;
}

void netpath_event_free(struct netpath_event *taken)
{
	struct np_event *event;

	if (!taken)
		return;
	event = container_of(taken, struct np_event, public);
	if (event->loan)
		np_loan_return(event->loan);
	if (taken->type == NETPATH_EVENT_MESSAGE) {
		np_peer_lock(taken->peer);
		np_session_message_taken(&taken->peer->session, taken->message_length);
		np_peer_unlock(taken->peer);
	}
	np_peer_put(taken->peer);
	free(event);
}

void np_queue_discard(struct netpath_queue *queue)
{
	struct netpath_event *event;

	wait_for_posters(queue);
	set_expected(queue, NULL);
	while (take(queue, &event, 1)) {
		if (event->type == NETPATH_EVENT_PEER_ACCEPTED)
			netpath_peer_close(event->peer);
		netpath_event_free(event);
	}
}

int netpath_queue_create(struct netpath_ctx *ctx, struct netpath_queue **made,
			 struct netpath_error *err)
{
	struct netpath_queue *queue = malloc(sizeof(*queue));

	if (!queue)
		return np_fail_nomem(err);
	np_queue_init(queue, ctx);
	np_ctx_lock(ctx);
	list_add_tail(&queue->node, &ctx->queues);
	np_ctx_unlock(ctx);
	*made = queue;
	return 0;
}

int netpath_queue_destroy(struct netpath_queue *queue, struct netpath_error *err)
{
	struct netpath_peer *peer;
	struct netpath_ctx *ctx;

	if (!queue)
		return 0;
	ctx = queue->ctx;
	if (queue == &ctx->queue)
		return np_fail(err, -EINVAL, "the context's own queue goes only with the context");
	if (queue->users)
		return np_fail(
			err, -EBUSY,
			"the queue is in use; stop its listener, and wait for its transfers and for its peers to be lost");
	np_ctx_lock(ctx);
	list_del(&queue->node);
	/* Lost peers post nothing, but can still be given another queue. */
	list_for_each_entry(peer, &ctx->peers, node)
		if (peer->queue == queue)
			peer->queue = &ctx->queue;
	np_ctx_unlock(ctx);
	np_queue_discard(queue);
	np_queue_free(queue);
	free(queue);
	return 0;
}

static void move_events(struct netpath_peer *peer, struct netpath_queue *to)
{
	struct netpath_queue *from = peer->queue;
	struct np_event *event, *next;
	struct list_head moved;

	list_init(&moved);
	pthread_mutex_lock(&from->lock);
	llist_splice_tail(&from->posted, &from->ready);
	list_for_each_entry_safe(event, next, &from->ready, node)
		if (event->public.peer == peer && !event->pinned)
			list_move_tail(&event->node, &moved);
	settle_fd(from);
	pthread_mutex_unlock(&from->lock);

	peer->queue = to;
	if (!peer->lost) {
		to->users++;
		from->users--;
	}
	while ((event = list_pop(&moved, struct np_event, node)))
		push(to, event, false);
}

int netpath_peer_set_queue(struct netpath_peer *peer, struct netpath_queue *queue)
{
	if (queue->ctx != peer->ctx)
		return -EINVAL;
	np_peer_lock(peer);
	if (peer->queue != queue)
		move_events(peer, queue);
	np_peer_unlock(peer);
	return 0;
}
