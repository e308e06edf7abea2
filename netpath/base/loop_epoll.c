// SPDX-License-Identifier: MIT
/* The event loop's back end where io_uring is missing or forbidden. */
#include <limits.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/loop_backend.h"

struct epoll_backend {
	int fd;
	int nr_ready;
	struct epoll_event ready[128];
};

static int epoll_open(struct np_loop *loop)
{
	struct epoll_backend *epoll = calloc(1, sizeof(*epoll));

	if (!epoll)
		return -ENOMEM;
	epoll->fd = np_fd_own(epoll_create1(EPOLL_CLOEXEC));
	if (epoll->fd < 0) {
		free(epoll);
		return np_errno();
	}
	loop->backend_data = epoll;
	return 0;
}

static void epoll_close(struct np_loop *loop)
{
	struct epoll_backend *epoll = loop->backend_data;

	np_close(epoll->fd);
	free(epoll);
}

static int epoll_add(struct np_loop *loop, struct np_watch *watch)
{
	struct epoll_event event = { .events = NP_WATCH_EVENTS | EPOLLET, .data.ptr = watch };
	struct epoll_backend *epoll = loop->backend_data;

	return epoll_ctl(epoll->fd, EPOLL_CTL_ADD, watch->fd, &event) ? np_errno() : 0;
}

static void epoll_remove(struct np_loop *loop, struct np_watch *watch)
{
	struct epoll_backend *epoll = loop->backend_data;

	epoll_ctl(epoll->fd, EPOLL_CTL_DEL, watch->fd, NULL);
}

static void epoll_run(struct np_loop *loop, struct list_head *ios, u64 timeout)
{
	struct epoll_backend *epoll = loop->backend_data;
	int timeout_ms = -1;
	struct np_io *io;

	list_for_each_entry(io, ios, node) {
		ssize_t ret = io->send ? sendmsg(io->fd, &io->msg, io->flags) :
					 recvmsg(io->fd, &io->msg, io->flags);

		io->result = ret < 0 ? np_errno() : (int)ret;
	}
	if (timeout != NP_FOREVER)
		timeout_ms = (int)min_u64(DIV_ROUND_UP(timeout, NSEC_PER_MSEC), INT_MAX);
	epoll->nr_ready = epoll_wait(epoll->fd, epoll->ready, ARRAY_SIZE(epoll->ready), timeout_ms);
}

static void epoll_report(struct np_loop *loop, struct list_head *ios)
{
	struct epoll_backend *epoll = loop->backend_data;
	struct np_io *io;

	/* Edges first: a done callback may remove a watch that has one. */
	for (int i = 0; i < epoll->nr_ready; i++)
		np_watch_report(epoll->ready[i].data.ptr, epoll->ready[i].events);
	while ((io = list_pop(ios, struct np_io, node)))
		io->done(io);
}

const struct np_backend np_backend_epoll = {
	.open = epoll_open,
	.close = epoll_close,
	.add = epoll_add,
	.remove = epoll_remove,
	.run = epoll_run,
	.report = epoll_report,
};
