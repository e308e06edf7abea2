// SPDX-License-Identifier: MIT
#include "base/uring.h"
#include "disk/queue.h"

#define SQPOLL_IDLE_MS 50

static bool open_ring(struct io_uring *ring, u32 depth, bool sqpoll)
{
	struct io_uring_params params = { .flags = sqpoll ? IORING_SETUP_SQPOLL : 0,
					  .sq_thread_idle = SQPOLL_IDLE_MS };

	return !np_uring_open(ring, depth, &params);
}

void np_disk_queue_init(struct np_disk_queue *queue, struct np_file *file, u32 depth,
			struct iovec memory, bool sqpoll)
{
	*queue = (struct np_disk_queue){ .file = file, .memory = memory };
	list_init(&queue->finished);
	/* A ring would only pass each copy on to another thread. */
	if (file && file->in_memory)
		return;
	queue->polled = sqpoll && open_ring(&queue->ring, depth, true);
	queue->has_ring = queue->polled || open_ring(&queue->ring, depth, false);
	/* This counts against RLIMIT_MEMLOCK. */
	queue->registered = queue->has_ring && memory.iov_len &&
			    !io_uring_register_buffers(&queue->ring, &memory, 1);
}

void np_disk_queue_free(struct np_disk_queue *queue)
{
	if (queue->has_ring)
		np_uring_close(&queue->ring);
}

static void run_here(struct np_disk_queue *queue, struct np_disk_io *io)
{
	struct np_file *file = queue->file ?: io->file;

	io->result = io->write ? np_file_write(file, io->buffer, io->length, io->offset) :
				 np_file_read(file, io->buffer, io->length, io->offset);
}

void np_disk_queue_start(struct np_disk_queue *queue, struct np_disk_io *io)
{
	struct io_uring_sqe *sqe = queue->has_ring ? io_uring_get_sqe(&queue->ring) : NULL;
	bool fixed = queue->registered &&
		     (uintptr_t)io->buffer - (uintptr_t)queue->memory.iov_base <
			     queue->memory.iov_len;
	int fd = (queue->file ?: io->file)->fd;

	queue->in_flight++;
	queue->writes = io->write;
	if (!sqe) {
		run_here(queue, io);
		list_add_tail(&io->node, &queue->finished);
		return;
	}
	if (fixed && io->write)
		io_uring_prep_write_fixed(sqe, fd, io->buffer, io->length, io->offset, 0);
	else if (fixed)
		io_uring_prep_read_fixed(sqe, fd, io->buffer, io->length, io->offset, 0);
	else if (io->write)
		io_uring_prep_write(sqe, fd, io->buffer, io->length, io->offset);
	else
		io_uring_prep_read(sqe, fd, io->buffer, io->length, io->offset);
	io_uring_sqe_set_data(sqe, io);
}

void np_disk_queue_submit(struct np_disk_queue *queue)
{
	if (queue->has_ring && io_uring_sq_ready(&queue->ring))
		io_uring_submit(&queue->ring);
}

struct np_disk_io *np_disk_queue_wait(struct np_disk_queue *queue)
{
	struct np_disk_io *io = list_pop(&queue->finished, struct np_disk_io, node);
	struct io_uring_cqe *cqe;

	queue->in_flight--;
	if (io)
		return io;
	np_disk_queue_submit(queue);
	/* The kernel owns the buffers, so there is no giving up: what can fail here passes. */
	while (io_uring_peek_cqe(&queue->ring, &cqe)) {
		if (queue->file)
			np_file_begin_wait(queue->file, queue->writes);
		io_uring_submit_and_wait(&queue->ring, 1);
		if (queue->file)
			np_file_end_wait(queue->file, queue->writes);
	}
	io = io_uring_cqe_get_data(cqe);
	io->result = cqe->res == (int)io->length ? 0 : -EAGAIN;
	io_uring_cqe_seen(&queue->ring, cqe);
	/* The plain calls know how to finish a short one, and what an error means. */
	if (io->result)
		run_here(queue, io);
	return io;
}
