// SPDX-License-Identifier: MIT
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "core/peer.h"

/* A round trip in a data centre. Waking a thread on an idle CPU can take half as long. */
#define POLL_NS 50000

int np_events_init(struct np_events *events, struct netpath_error *err)
{
	pthread_condattr_t monotonic;

	events->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (events->fd < 0)
		return np_fail_errno(err, "cannot create an eventfd");
	list_init(&events->queue);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&events->posted, &monotonic);
	return 0;
}

void np_events_free(struct np_events *events)
{
	pthread_cond_destroy(&events->posted);
	close(events->fd);
}

void np_events_expect(struct np_events *events)
{
	if (list_empty(&events->queue))
		atomic_store(&events->expected_until, np_now() + POLL_NS);
}

void np_event_post(struct np_event *event, enum netpath_event_type type, struct netpath_peer *peer)
{
	struct np_events *events = peer->events;

	event->public.size = sizeof(event->public);
	event->public.type = type;
	event->public.peer = np_peer_get(peer);
	/* The name is set before the first event that could show it, and then stays. */
	event->public.peer_name = peer->connected ? peer->theirs.name : "";
	event->public.reason = event->public.reason ?: np_status_text(0);
	peer->unread_bytes += event->unread_bytes;

	if (events->fd_wanted && list_empty(&events->queue))
		eventfd_write(events->fd, 1);
	list_add_tail(&event->node, &events->queue);
	atomic_store(&events->expected_until, 0);
	pthread_cond_signal(&events->posted);
}

static struct np_event *take(struct np_events *events)
{
	struct np_event *event = list_pop(&events->queue, struct np_event, node);
	eventfd_t count;

	if (!event)
		return NULL;
	event->public.peer->unread_bytes -= event->unread_bytes;
	if (events->fd_wanted && list_empty(&events->queue))
		eventfd_read(events->fd, &count);
	return event;
}

static void release(struct np_event *event)
{
	if (event->loan)
		np_loan_return(event->loan);
	np_peer_put(event->public.peer);
}

void np_events_discard(struct np_events *events)
{
	struct np_event *event;

	while ((event = take(events))) {
		release(event);
		free(event);
	}
}

int netpath_event_fd(struct netpath_ctx *ctx)
{
	struct np_events *events = &ctx->events;

	np_lock(ctx);
	if (!events->fd_wanted && !list_empty(&events->queue))
		eventfd_write(events->fd, 1);
	events->fd_wanted = true;
	np_unlock(ctx);
	return events->fd;
}

/* The poster still holds the lock, and sleeping on that would undo the gain. */
static void poll_and_lock(struct netpath_ctx *ctx, struct np_events *events)
{
	u64 until = atomic_load(&events->expected_until);

	while (until && np_now() < until) {
		if (!atomic_load(&events->expected_until) &&
		    !pthread_mutex_trylock(&ctx->transport.lock))
			return;
		/* The worker may need this CPU. */
		sched_yield();
	}
	np_lock(ctx);
}

int np_events_wait(struct netpath_ctx *ctx, struct np_events *events, int timeout_ms,
		   struct netpath_event **taken)
{
	struct timespec deadline =
		np_timespec(timeout_ms > 0 ? np_now() + timeout_ms * NSEC_PER_MSEC : 0);
	bool expired = !timeout_ms;
	struct np_event *event;

	if (timeout_ms)
		poll_and_lock(ctx, events);
	else
		np_lock(ctx);
	while (!(event = take(events)) && !expired && !events->interrupted) {
		if (timeout_ms < 0)
			pthread_cond_wait(&events->posted, &ctx->transport.lock);
		else
			expired = pthread_cond_timedwait(&events->posted, &ctx->transport.lock,
							 &deadline);
	}
	np_unlock(ctx);
	if (!event)
		return -EAGAIN;
	*taken = &event->public;
	return 0;
}

int netpath_event_wait(struct netpath_ctx *ctx, int timeout_ms, struct netpath_event **taken)
{
	return np_events_wait(ctx, &ctx->events, timeout_ms, taken);
}

void np_events_interrupt(struct netpath_ctx *ctx, struct np_events *events)
{
	np_lock(ctx);
	events->interrupted = true;
	pthread_cond_broadcast(&events->posted);
	np_unlock(ctx);
}

void np_events_divert(struct netpath_peer *peer, struct np_events *to)
{
	struct np_event *event, *next;

	np_lock(peer->ctx);
	list_for_each_entry_safe(event, next, &peer->events->queue, node)
		if (event->public.peer == peer)
			list_move_tail(&event->node, &to->queue);
	peer->events = to;
	np_unlock(peer->ctx);
}

void netpath_event_free(struct netpath_event *taken)
{
	struct netpath_ctx *ctx;
	struct np_event *event;

	if (!taken)
		return;
	event = container_of(taken, struct np_event, public);
	ctx = taken->peer->ctx;
	np_lock(ctx);
	release(event);
	np_unlock(ctx);
	free(event);
}
