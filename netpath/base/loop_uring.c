// SPDX-License-Identifier: MIT
/* The event loop's io_uring back end: one system call does a whole turn's I/O. */
#include "base/loop_backend.h"
#include "base/uring.h"
#include "config.h"

#if NP_WITH_URING_LOOP
#define RING_ENTRIES 256
#define CQ_ENTRIES   4096

/* Signals and calls can keep a loop busy for good, with no I/O. */
#define MAX_BLIND_TURNS 8

/* The low bit of user data tells a poll from an I/O; zero is neither. */
#define TAG_POLL 1ULL

/*
 * A multishot poll. It outlives its watch until the kernel has posted its last
 * completion. @node is on the backend's changes while it needs a new request.
 */
struct np_poll {
	struct list_head node;
	struct np_watch *watch; /* NULL once removed */
	int fd;
	bool armed;
};

/* Only the loop's thread touches this, so none of it needs the lock. */
struct uring_backend {
	struct io_uring ring;
	struct list_head changes;
	unsigned int nr_polls;
	unsigned int nr_blind_turns;
};

static int uring_open(struct np_loop *loop)
{
	struct uring_backend *uring = calloc(1, sizeof(*uring));
	/* Deferred task work came with Linux 6.1; older kernels get epoll. */
	struct io_uring_params params = {
		.flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_DEFER_TASKRUN |
			 IORING_SETUP_TASKRUN_FLAG | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE,
		.cq_entries = CQ_ENTRIES,
	};
	int ret;

	if (!uring)
		return -ENOMEM;
	ret = np_uring_open(&uring->ring, RING_ENTRIES, &params);
	if (ret) {
		free(uring);
		return ret;
	}
	list_init(&uring->changes);
	loop->backend_data = uring;
	return 0;
}

static int uring_add(struct np_loop *loop, struct np_watch *watch)
{
	struct uring_backend *uring = loop->backend_data;
	struct np_poll *poll = malloc(sizeof(*poll));

	if (!poll)
		return -ENOMEM;
	*poll = (struct np_poll){ .watch = watch, .fd = watch->fd };
	list_add_tail(&poll->node, &uring->changes);
	watch->poll = poll;
	uring->nr_polls++;
	return 0;
}

static void free_poll(struct uring_backend *uring, struct np_poll *poll)
{
	list_del(&poll->node);
	uring->nr_polls--;
	free(poll);
}

static void uring_remove(struct np_loop *loop, struct np_watch *watch)
{
	struct uring_backend *uring = loop->backend_data;
	struct np_poll *poll = watch->poll;

	poll->watch = NULL;
	if (poll->armed)
		list_add_tail(&poll->node, &uring->changes);
	else
		free_poll(uring, poll);
}

static struct io_uring_sqe *next_sqe(struct uring_backend *uring)
{
	struct io_uring_sqe *sqe;

	while (!(sqe = io_uring_get_sqe(&uring->ring)))
		io_uring_submit(&uring->ring);
	return sqe;
}

static void prepare_change(struct uring_backend *uring, struct np_poll *poll)
{
	struct io_uring_sqe *sqe = next_sqe(uring);
	u64 tagged = (uintptr_t)poll | TAG_POLL;

	if (poll->watch) {
		io_uring_prep_poll_multishot(sqe, poll->fd, NP_WATCH_EVENTS);
		io_uring_sqe_set_data64(sqe, tagged);
		poll->armed = true;
	} else {
		/* Unlike POLL_REMOVE, this does not fail on a poll that is firing. */
		io_uring_prep_cancel64(sqe, tagged, 0);
		io_uring_sqe_set_data64(sqe, 0);
		sqe->flags |= IOSQE_CQE_SKIP_SUCCESS;
	}
}

static void prepare_io(struct uring_backend *uring, struct np_io *io)
{
	struct io_uring_sqe *sqe = next_sqe(uring);

	/* Not SENDMSG_ZC: only plain SENDMSG with MSG_ZEROCOPY takes a dma-buf. */
	if (io->send)
		io_uring_prep_sendmsg(sqe, io->fd, &io->msg, io->flags);
	else
		io_uring_prep_recvmsg(sqe, io->fd, &io->msg, io->flags);
	io_uring_sqe_set_data(sqe, io);
}

static void uring_run(struct np_loop *loop, struct list_head *ios, u64 timeout)
{
	struct uring_backend *uring = loop->backend_data;
	struct __kernel_timespec wait = {
		.tv_sec = (long long)(timeout / NSEC_PER_SEC),
		.tv_nsec = (long long)(timeout % NSEC_PER_SEC),
	};
	struct io_uring_cqe *cqe;
	struct np_poll *poll;
	struct np_io *io;

	while ((poll = list_pop(&uring->changes, struct np_poll, node)))
		prepare_change(uring, poll);
	list_for_each_entry(io, ios, node)
		prepare_io(uring, io);

	/* Edges get no system call of their own: the next I/O or wait collects them. */
	if (timeout)
		io_uring_submit_and_wait_timeout(&uring->ring, &cqe, 1,
						 timeout == NP_FOREVER ? NULL : &wait, NULL);
	else if (io_uring_sq_ready(&uring->ring) || uring->nr_blind_turns++ == MAX_BLIND_TURNS)
		io_uring_submit_and_get_events(&uring->ring);
	else
		return;
	uring->nr_blind_turns = 0;
}

static void report_poll(struct uring_backend *uring, struct np_poll *poll,
			const struct io_uring_cqe *cqe)
{
	if (poll->watch && cqe->res > 0)
		np_watch_report(poll->watch, cqe->res);
	if (cqe->flags & IORING_CQE_F_MORE)
		return;

	/* The kernel may end a multishot poll at any time. */
	poll->armed = false;
	if (poll->watch)
		list_add_tail(&poll->node, &uring->changes);
	else
		free_poll(uring, poll);
}

static void uring_report(struct np_loop *loop, struct list_head *ios)
{
	struct uring_backend *uring = loop->backend_data;
	struct io_uring_cqe *cqe;

	for (;;) {
		/* Peeking at an empty queue can enter the kernel. */
		if (!io_uring_cq_ready(&uring->ring) || io_uring_peek_cqe(&uring->ring, &cqe)) {
			if (list_empty(ios))
				return;
			/* The kernel was short of memory; I/O never waits otherwise. */
			io_uring_submit_and_wait(&uring->ring, 1);
			continue;
		}
		if (cqe->user_data & TAG_POLL) {
			report_poll(uring, (void *)((char *)io_uring_cqe_get_data(cqe) - TAG_POLL),
				    cqe);
		} else if (cqe->user_data) {
			struct np_io *io = io_uring_cqe_get_data(cqe);

			list_del(&io->node);
			io->result = cqe->res;
			io->done(io);
		}
		io_uring_cqe_seen(&uring->ring, cqe);
	}
}

static void uring_close(struct np_loop *loop)
{
	struct uring_backend *uring = loop->backend_data;
	struct list_head none;

	/* Polls pin their sockets, and the kernel tears a ring down lazily. */
	list_init(&none);
	while (uring->nr_polls) {
		uring_run(loop, &none, NP_FOREVER);
		uring_report(loop, &none);
	}
	np_uring_close(&uring->ring);
	free(uring);
}

const struct np_backend np_backend_uring = {
	.open = uring_open,
	.close = uring_close,
	.add = uring_add,
	.remove = uring_remove,
	.run = uring_run,
	.report = uring_report,
};
#else
static int uring_open(struct np_loop *loop)
{
	return -EOPNOTSUPP;
}

const struct np_backend np_backend_uring = { .open = uring_open };
#endif
