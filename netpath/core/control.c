// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "core/control.h"

#define BUFFER_BYTES (64 * KiB)

/* Closing with unread input resets the connection, which could lose our last words. */
#define LINGER_MS 1000

static void linger_over(struct np_timer *timer)
{
	struct np_control *control = container_of(timer, struct np_control, linger);

	control->broken = true;
	np_work_queue(control->work);
}

int np_control_init(struct np_control *control, struct np_session *session, struct np_work *work)
{
	*control = (struct np_control){ .session = session, .work = work };
	np_timer_init(&control->linger, linger_over);
	control->in.bytes = malloc(BUFFER_BYTES);
	control->out.bytes = malloc(BUFFER_BYTES);
	return control->in.bytes && control->out.bytes ? 0 : -ENOMEM;
}

void np_control_free(struct np_control *control)
{
	free(control->in.bytes);
	free(control->out.bytes);
}

static void lose(struct np_control *control, int code)
{
	struct netpath_error err;

	control->broken = true;
	if (!code || code == -ECONNRESET || code == -EPIPE)
		np_error_set(
			&err, -ECONNRESET,
			"the peer went away without saying why; it may have been killed, so check it and try again");
	else if (code == -EFAULT)
		np_error_set(
			&err, code,
			"a packet of the connection landed in a receive pool; look in 'dmesg' for a reset of the NIC, or for a program that changes RSS");
	else
		np_error_set(&err, code, "the connection failed: %s; check the network",
			     np_strerror(code));
	np_session_fail(control->session, &err, false);
}

void np_control_open(struct np_control *control, int fd)
{
	int ret = np_watch_add(&control->watch, fd, control->work);

	control->open = !ret;
	if (ret) {
		close(fd);
		lose(control, ret);
	}
}

static void submit(struct np_control *control, struct np_control_buffer *buffer, struct iovec iov,
		   void (*done)(struct np_io *))
{
	buffer->iov = iov;
	buffer->io = (struct np_io){
		.msg = { .msg_iov = &buffer->iov, .msg_iovlen = 1 },
		.send = buffer == &control->out,
		.done = done,
	};
	buffer->busy = true;
	np_watch_submit(&control->watch, &buffer->io);
}

static void finish(struct np_control *control, struct np_control_buffer *buffer)
{
	buffer->busy = false;
	np_watch_io_done(&control->watch, &buffer->io,
			 (size_t)buffer->io.result < buffer->iov.iov_len);
}

static void received(struct np_io *io)
{
	struct np_control *control = container_of(io, struct np_control, in.io);
	struct np_control_buffer *in = &control->in;
	size_t used;

	finish(control, in);
	if (io->result <= 0) {
		if (io->result != -EAGAIN)
			lose(control, io->result);
		return;
	}
	in->end += io->result;
	used = np_session_input(control->session, in->bytes, in->end);
	in->end -= used;
	memmove(in->bytes, in->bytes + used, in->end);
}

static void sent(struct np_io *io)
{
	struct np_control *control = container_of(io, struct np_control, out.io);

	finish(control, &control->out);
	if (io->result >= 0)
		control->out.start += io->result;
	/* The input may still hold the reason, and will end by itself. */
	else if (io->result == -EPIPE || io->result == -ECONNRESET)
		control->shut_down = true;
	else if (io->result != -EAGAIN)
		lose(control, io->result);
}

static void pump_output(struct np_control *control)
{
	struct np_control_buffer *out = &control->out;

	if (out->busy || control->shut_down)
		return;
	if (out->start == out->end) {
		out->start = 0;
		out->end = np_session_output(control->session, out->bytes, BUFFER_BYTES);
	}
	if (out->start < out->end) {
		if (np_watch_ready(&control->watch, true))
			submit(control, out,
			       (struct iovec){ out->bytes + out->start, out->end - out->start },
			       sent);
	} else if (control->session->over) {
		shutdown(control->watch.fd, SHUT_WR);
		control->shut_down = true;
	}
}

bool np_control_is_idle(const struct np_control *control)
{
	return control->open && !control->broken && !control->shut_down &&
	       control->out.start == control->out.end && np_watch_ready(&control->watch, true);
}

/* This keeps the lock: it is one short message, and the loop cannot close the socket meanwhile. */
bool np_control_send_now(struct np_control *control)
{
	struct np_control_buffer *out = &control->out;
	ssize_t sent;

	out->end = np_session_output(control->session, out->bytes, BUFFER_BYTES);
	sent = send(control->watch.fd, out->bytes, out->end, MSG_DONTWAIT | MSG_NOSIGNAL);
	/* The loop meets any error again. */
	out->start = sent > 0 ? sent : 0;
	return out->start == out->end && out->end <= BUFFER_BYTES - NP_MAX_MESSAGE;
}

void np_control_pump(struct np_control *control)
{
	struct np_control_buffer *in = &control->in;

	if (!control->open)
		return;
	if (!control->broken) {
		pump_output(control);
		if (!in->busy && np_watch_ready(&control->watch, false))
			submit(control, in,
			       (struct iovec){ in->bytes + in->end, BUFFER_BYTES - in->end },
			       received);
		if (control->session->over && !np_timer_pending(&control->linger))
			np_timer_start(&control->linger, control->work->loop, LINGER_MS);
	} else if (!in->busy && !control->out.busy) {
		np_timer_cancel(&control->linger);
		np_watch_remove(&control->watch);
		close(control->watch.fd);
		control->open = false;
	}
}
