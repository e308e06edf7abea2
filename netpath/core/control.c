// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/control.h"

_Static_assert(NP_MAX_MESSAGE <= NP_CIPHER_MAX_CONTENT, "a record holds whole messages");

/* More than the answer to one transfer, and too little to make the socket grow its buffer. */
#define MUTED_BYTES (8 * KiB)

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
	control->in.bytes = malloc(NP_CIPHER_MAX_RECORD);
	control->out.bytes = malloc(NP_CIPHER_MAX_RECORD);
	return control->in.bytes && control->out.bytes ? 0 : -ENOMEM;
}

void np_control_free(struct np_control *control)
{
	free(control->in.bytes);
	free(control->out.bytes);
	explicit_bzero(&control->in.cipher, sizeof(control->in.cipher));
	explicit_bzero(&control->out.cipher, sizeof(control->out.cipher));
}

static void lose(struct np_control *control, int code)
{
	struct netpath_error err;

	control->broken = true;
	if (!code || code == -ECONNRESET || code == -EPIPE)
		np_error_set(
			&err, -ECONNRESET,
			"the peer went away without saying why; it may have been killed or cut off, so check it and try again");
	else if (code == -EFAULT)
		np_error_set(
			&err, code,
			"a packet of the connection landed in a receive pool; look in 'dmesg' for a reset of the NIC, or for a program that changes RSS");
	else
		np_error_set(&err, code, "the connection failed: %s; check the network",
			     np_strerror(code));
	np_session_fail(control->session, &err, false);
}

void np_control_open(struct np_control *control, int fd, const struct np_credentials *credentials)
{
	int ret = np_watch_add(&control->watch, fd, control->work);

	np_cipher_init(&control->out.cipher, credentials, control->session->connector);
	np_cipher_init(&control->in.cipher, credentials, !control->session->connector);
	control->open = !ret;
	if (ret) {
		np_close(fd);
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

/* Give the session every whole record. Returns how many bytes are done with. */
static size_t open_records(struct np_control *control)
{
	struct np_session *session = control->session;
	struct np_control_buffer *in = &control->in;
	struct netpath_error err;
	size_t used = 0;

	while (!session->over) {
		u8 *record = in->bytes + used;
		long size = np_cipher_open(&in->cipher, record, in->end - used);
		size_t length = size - NP_CIPHER_OVERHEAD;

		if (!size)
			return used;
		if (size > 0 &&
		    np_session_input(session, record + NP_CIPHER_HEADER, length) == length) {
			used += size;
			continue;
		}
		np_error_set(
			&err, -EPROTO, "%s",
			size > 0 ?
				"a control record ends within a message" :
				"a control record failed authentication: it was changed, repeated or lost on the way; check the network for faults and intruders");
		np_session_fail(session, &err, true);
	}
	return in->end;
}

/* Fill the empty output buffer with one record, if the session has anything to say. */
static void seal_record(struct np_control *control)
{
	struct np_control_buffer *out = &control->out;
	size_t length = np_session_output(control->session, out->bytes + NP_CIPHER_HEADER,
					  NP_CIPHER_MAX_CONTENT);

	out->start = 0;
	out->end = length ? np_cipher_seal(&out->cipher, out->bytes, length) : 0;
}

static void take_input(struct np_control *control, int result)
{
	struct np_control_buffer *in = &control->in;
	size_t used;

	if (result <= 0) {
		if (result != -EAGAIN)
			lose(control, result);
		return;
	}
	in->end += result;
	used = open_records(control);
	in->end -= used;
	memmove(in->bytes, in->bytes + used, in->end);
}

static void control_received(struct np_io *io)
{
	struct np_control *control = container_of(io, struct np_control, in.io);

	finish(control, &control->in);
	take_input(control, io->result);
}

void np_control_poll(struct np_control *control)
{
	control->watch.events |= EPOLLIN;
}

/* A read that does not wait ignores the mark, and lowering that gives an edge for what is left. */
void np_control_mute(struct np_control *control, bool muted)
{
	if (control->open)
		np_socket_set(control->watch.fd, SOL_SOCKET, SO_RCVLOWAT, muted ? MUTED_BYTES : 1);
}

bool np_control_receive_now(struct np_control *control)
{
	struct np_control_buffer *in = &control->in;
	ssize_t count;

	if (!control->open || control->broken || in->busy)
		return false;
	count = recv(control->watch.fd, in->bytes + in->end, NP_CIPHER_MAX_RECORD - in->end,
		     MSG_DONTWAIT);
	if (count < 0 && errno == EAGAIN)
		return false;
	take_input(control, count < 0 ? np_errno() : (int)count);
	return true;
}

static void control_sent(struct np_io *io)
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
	if (out->start == out->end)
		seal_record(control);
	if (out->start < out->end) {
		if (np_watch_ready(&control->watch, true))
			submit(control, out,
			       (struct iovec){ out->bytes + out->start, out->end - out->start },
			       control_sent);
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

	seal_record(control);
	if (!out->end)
		return true;
	sent = send(control->watch.fd, out->bytes, out->end, MSG_DONTWAIT | MSG_NOSIGNAL);
	/* The loop meets any error again. */
	out->start = sent > 0 ? sent : 0;
	return out->start == out->end && out->end <= NP_CIPHER_MAX_RECORD - NP_MAX_MESSAGE;
}

void np_control_pump(struct np_control *control)
{
	struct np_control_buffer *in = &control->in;

	if (!control->open)
		return;
	if (!control->broken) {
		bool has_input = !in->busy && np_watch_ready(&control->watch, false);

		/* The input may be a small read, which the next chunk of bulk would hold up. */
		control->read_first = has_input && control->session->hurried_ms &&
				      !control->read_first;
		if (!control->read_first)
			pump_output(control);
		if (has_input)
			submit(control, in,
			       (struct iovec){ in->bytes + in->end,
					       NP_CIPHER_MAX_RECORD - in->end },
			       control_received);
		if (control->session->over && !np_timer_pending(&control->linger))
			np_timer_start(&control->linger, control->work->loop, LINGER_MS);
	} else if (!in->busy && !control->out.busy) {
		np_timer_cancel(&control->linger);
		np_watch_remove(&control->watch);
		np_close(control->watch.fd);
		control->open = false;
	}
}
