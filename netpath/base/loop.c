// SPDX-License-Identifier: MIT
#include <semaphore.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/loop_backend.h"
#include "base/thread.h"

static void loop_wake(struct np_loop *loop)
{
	if (!loop->sleeping)
		return;
	loop->sleeping = false;
	/* Every write is an edge, so the counter is never read. */
	eventfd_write(loop->wakeup.fd, 1);
}

void np_work_init(struct np_work *work, struct np_loop *loop, void (*fn)(struct np_work *))
{
	list_init(&work->node);
	work->loop = loop;
	work->fn = fn;
}

void np_work_queue(struct np_work *work)
{
	if (!list_empty(&work->node))
		return;
	list_add_tail(&work->node, &work->loop->works);
	loop_wake(work->loop);
}

void np_work_cancel(struct np_work *work)
{
	list_del(&work->node);
}

void np_call_queue(struct np_loop *loop, struct np_call *call)
{
	list_add_tail(&call->node, &loop->calls);
	loop_wake(loop);
}

void np_timer_init(struct np_timer *timer, void (*fn)(struct np_timer *))
{
	list_init(&timer->node);
	timer->fn = fn;
}

void np_timer_start(struct np_timer *timer, struct np_loop *loop, u32 delay_ms)
{
	timer->expires = np_now() + delay_ms * NSEC_PER_MSEC;
	list_move_tail(&timer->node, &loop->timers);
	if (timer->expires < loop->next_expiry) {
		loop->next_expiry = timer->expires;
		loop_wake(loop);
	}
}

void np_timer_cancel(struct np_timer *timer)
{
	list_del(&timer->node);
}

int np_watch_add(struct np_watch *watch, int fd, struct np_work *work)
{
	*watch = (struct np_watch){ .fd = fd, .work = work };
	return work->loop->backend->add(work->loop, watch);
}

void np_watch_remove(struct np_watch *watch)
{
	struct np_loop *loop = watch->work->loop;

	loop->backend->remove(loop, watch);
}

void np_watch_report(struct np_watch *watch, u32 events)
{
	watch->events |= events;
	if (watch->work)
		np_work_queue(watch->work);
}

void np_io_submit(struct np_loop *loop, struct np_io *io)
{
	io->flags |= io->send ? MSG_DONTWAIT | MSG_NOSIGNAL : MSG_DONTWAIT;
	list_add_tail(&io->node, &loop->ios);
}

bool np_watch_ready(const struct np_watch *watch, bool send)
{
	/* A hang-up gives one edge but stays true, so it is never consumed. */
	return watch->events & (send ? EPOLLOUT | EPOLLHUP : EPOLLIN | EPOLLRDHUP | EPOLLHUP);
}

void np_watch_submit(struct np_watch *watch, struct np_io *io)
{
	watch->events &= ~(io->send ? EPOLLOUT : EPOLLIN);
	io->fd = watch->fd;
	np_io_submit(watch->work->loop, io);
}

void np_watch_io_done(struct np_watch *watch, const struct np_io *io, bool exhausted)
{
	if (io->result != -EAGAIN && !exhausted)
		watch->events |= io->send ? EPOLLOUT : EPOLLIN;
	np_work_queue(watch->work);
}

static void run_timers(struct np_loop *loop)
{
	struct np_timer *timer, *next;
	struct list_head expired;
	u64 now;

	if (loop->next_expiry == NP_FOREVER)
		return;
	now = np_now();
	if (now < loop->next_expiry)
		return;

	list_init(&expired);
	loop->next_expiry = NP_FOREVER;
	list_for_each_entry_safe(timer, next, &loop->timers, node) {
		/* Timers that are nearly due share this wake-up. */
		if (timer->expires <= now + 2 * NSEC_PER_MSEC)
			list_move_tail(&timer->node, &expired);
		else
			loop->next_expiry = min_u64(loop->next_expiry, timer->expires);
	}
	while ((timer = list_pop(&expired, struct np_timer, node)))
		timer->fn(timer);
}

static u64 time_to_sleep(const struct np_loop *loop)
{
	u64 now;

	if (loop->next_expiry == NP_FOREVER)
		return NP_FOREVER;
	now = np_now();
	return loop->next_expiry > now ? loop->next_expiry - now : 0;
}

/* Returns false once the loop is stopping and has nothing left to do. */
static bool loop_turn(struct np_loop *loop)
{
	struct list_head ios, calls;
	struct np_work *work;
	struct np_call *call;
	u64 timeout;

	run_timers(loop);
	while ((work = list_pop(&loop->works, struct np_work, node)))
		work->fn(work);

	list_take_all(&ios, &loop->ios);
	list_take_all(&calls, &loop->calls);
	loop->sleeping = list_empty(&ios) && list_empty(&calls);
	if (loop->sleeping && loop->stopping)
		return false;
	timeout = loop->sleeping ? time_to_sleep(loop) : 0;

	pthread_mutex_unlock(loop->lock);
	/* Calls first, so that a device copies while the sockets do. */
	list_for_each_entry(call, &calls, node)
		call->run(call);
	loop->backend->run(loop, &ios, timeout);
	pthread_mutex_lock(loop->lock);

	loop->sleeping = false;
	loop->backend->report(loop, &ios);
	while ((call = list_pop(&calls, struct np_call, node)))
		if (call->done)
			call->done(call);
	return true;
}

struct loop_launch {
	struct np_loop *loop;
	bool allow_io_uring;
	int result;
	sem_t launched;
};

static int open_backend(struct np_loop *loop, const struct np_backend *backend)
{
	int ret = backend->open(loop);

	if (ret)
		return ret;
	loop->backend = backend;
	ret = backend->add(loop, &loop->wakeup);
	if (ret)
		backend->close(loop);
	return ret;
}

static void *loop_thread(void *data)
{
	struct loop_launch *launch = data;
	struct np_loop *loop = launch->loop;
	int ret = -EPERM;

	pthread_setname_np(pthread_self(), "netpath");
	/* A ring belongs to the thread that made it. */
	if (launch->allow_io_uring)
		ret = open_backend(loop, &np_backend_uring);
	if (ret)
		ret = open_backend(loop, &np_backend_epoll);
	launch->result = ret;
	sem_post(&launch->launched);
	if (ret)
		return NULL;

	pthread_mutex_lock(loop->lock);
	while (loop_turn(loop))
		;
	loop->backend->remove(loop, &loop->wakeup);
	pthread_mutex_unlock(loop->lock);
	loop->backend->close(loop);
	return NULL;
}

static int launch_thread(struct np_loop *loop, bool allow_io_uring, struct netpath_error *err)
{
	struct loop_launch launch = { .loop = loop, .allow_io_uring = allow_io_uring };
	int ret;

	sem_init(&launch.launched, 0, 0);
	ret = np_thread_start(&loop->thread, loop_thread, &launch, err);
	while (!ret && sem_wait(&launch.launched))
		;
	if (launch.result) {
		pthread_join(loop->thread, NULL);
		ret = np_fail(err, launch.result, "cannot start an event loop: %s",
			      np_strerror(launch.result));
	}
	sem_destroy(&launch.launched);
	return ret;
}

int np_loop_start(struct np_loop *loop, pthread_mutex_t *lock, bool allow_io_uring,
		  struct netpath_error *err)
{
	int ret;

	*loop = (struct np_loop){ .lock = lock, .next_expiry = NP_FOREVER };
	list_init(&loop->works);
	list_init(&loop->calls);
	list_init(&loop->ios);
	list_init(&loop->timers);
	loop->wakeup.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (loop->wakeup.fd < 0)
		return np_fail_errno(err, "cannot create an eventfd");

	ret = launch_thread(loop, allow_io_uring, err);
	if (ret)
		close(loop->wakeup.fd);
	return ret;
}

void np_loop_stop(struct np_loop *loop)
{
	pthread_mutex_lock(loop->lock);
	loop->stopping = true;
	loop_wake(loop);
	pthread_mutex_unlock(loop->lock);
	pthread_join(loop->thread, NULL);
	close(loop->wakeup.fd);
}

bool np_loop_uses_io_uring(const struct np_loop *loop)
{
	return loop->backend == &np_backend_uring;
}
