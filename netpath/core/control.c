// SPDX-License-Identifier: MIT
#include <linux/tcp.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/control.h"

/* More than the answer to one transfer, and too little to make the socket grow its buffer. */
#define MUTED_BYTES (8 * KiB)
/* Closing with unread input resets the connection, which could lose our last words. */
#define LINGER_MS    300
#define FORGOTTEN_MS 1000

static void linger_over(struct np_timer *timer)
{
	struct np_control *control = container_of(timer, struct np_control, linger);

	control->broken = true;
	np_work_queue(control->work);
}

int np_control_init(struct np_control *control, struct np_session *session, struct np_work *work)
{
	*control = (struct np_control){ .session = session, .work = work, .next_fd = -1 };
	np_timer_init(&control->linger, linger_over);
	return np_records_init(&control->records, session);
}

void np_control_free(struct np_control *control)
{
	np_records_free(&control->records);
}

/* A reset that answers what we sent, after a silence, is of a connection that was long gone. */
static bool was_forgotten(const struct tcp_info *info)
{
	return info->tcpi_last_ack_recv >= FORGOTTEN_MS &&
	       (info->tcpi_probes || info->tcpi_last_data_sent < info->tcpi_last_ack_recv);
}

static void lose(struct np_control *control, int code)
{
	bool closed = !code || code == -ECONNRESET || code == -EPIPE;
	struct netpath_error *err = &control->loss;
	struct tcp_info info;

	if (control->broken)
		return;
	np_socket_tcp_info(control->watch.fd, &info);
	control->broken = true;
	control->hung_up = closed && !was_forgotten(&info);
	control->was_reset |= code == -ECONNRESET;
	/* The time for which TCP has heard nothing counts toward the deadline. */
	control->silent_ms = np_error_is_silence(code) || (closed && !control->hung_up) ?
				     info.tcpi_last_ack_recv :
				     0;
	if (closed)
		np_error_set(
			err, -ECONNRESET,
			"the peer went away without saying why; it may have been killed or cut off, so check it and try again");
	else if (code == -EFAULT)
		np_error_set(
			err, code,
			"a packet of the connection landed in a receive pool; look in 'dmesg' for a reset of the NIC, or for a program that changes RSS");
	else
		np_error_set(err, code, "the connection failed: %s; check the network",
			     np_strerror(code));
	control->session->stall_cause = err;
}

void np_control_take(struct np_control *control, int fd)
{
	if (control->next_fd >= 0)
		np_close(control->next_fd);
	control->next_fd = fd;
	control->broken = true;
	control->hung_up = false;
	control->silent_ms = 0;
	np_work_queue(control->work);
}

static void open_next(struct np_control *control)
{
	int ret = np_watch_add(&control->watch, control->next_fd, control->work);

	control->next_fd = -1;
	control->open = !ret;
	control->broken = control->shut_down = control->was_reset = false;
	control->unacknowledged_ms = control->unanswered_ms = 0;
	control->session->stall_cause = NULL;
	if (control->nr_connections++)
		np_records_rewind(&control->records);
	if (ret) {
		lose(control, ret);
		np_close(control->watch.fd);
	}
}

static void submit(struct np_control *control, struct np_control_io *way, struct iovec iov,
		   void (*done)(struct np_io *))
{
	way->iov = iov;
	way->io = (struct np_io){
		.msg = { .msg_iov = &way->iov, .msg_iovlen = 1 },
		.send = way == &control->out,
		.done = done,
	};
	way->busy = true;
	np_watch_submit(&control->watch, &way->io);
}

static void finish(struct np_control *control, struct np_control_io *way)
{
	way->busy = false;
	np_watch_io_done(&control->watch, &way->io, (size_t)way->io.result < way->iov.iov_len);
}

static void take_input(struct np_control *control, int result)
{
	if (result > 0)
		np_records_received(&control->records, result);
	else if (result != -EAGAIN)
		lose(control, result);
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
	struct iovec space = np_records_space(&control->records);
	ssize_t count;

	if (!control->open || control->broken || control->in.busy)
		return false;
	count = recv(control->watch.fd, space.iov_base, space.iov_len, MSG_DONTWAIT);
	if (count < 0 && errno == EAGAIN)
		return false;
	take_input(control, count < 0 ? np_errno() : (int)count);
	return true;
}

static void take_result(struct np_control *control, int result)
{
	control->has_sent = true;
	/* Only one call gets that error, and a read after it finds an orderly end. */
	control->was_reset |= result == -ECONNRESET;
	if (result >= 0)
		np_records_sent(&control->records, result);
	/* The input may still hold the reason, and will end by itself. */
	else if (result == -EPIPE || result == -ECONNRESET)
		control->shut_down = true;
	else if (result != -EAGAIN)
		lose(control, result);
}

static void control_sent(struct np_io *io)
{
	struct np_control *control = container_of(io, struct np_control, out.io);

	finish(control, &control->out);
	take_result(control, io->result);
}

static void pump_output(struct np_control *control)
{
	struct iovec output;

	if (control->out.busy || control->shut_down)
		return;
	output = np_records_output(&control->records);
	if (output.iov_len) {
		if (np_watch_ready(&control->watch, true))
			submit(control, &control->out, output, control_sent);
	} else if (control->session->over) {
		shutdown(control->watch.fd, SHUT_WR);
		control->shut_down = true;
	}
}

bool np_control_is_idle(const struct np_control *control)
{
	return control->open && !control->broken && !control->shut_down &&
	       np_records_are_sent(&control->records) && np_watch_ready(&control->watch, true);
}

/* This keeps the lock: it is one short message, and the loop cannot close the socket meanwhile. */
bool np_control_send_now(struct np_control *control)
{
	struct iovec output = np_records_output(&control->records);
	ssize_t sent;

	if (!output.iov_len)
		return true;
	sent = send(control->watch.fd, output.iov_base, output.iov_len,
		    MSG_DONTWAIT | MSG_NOSIGNAL);
	take_result(control, sent < 0 ? np_errno() : (int)sent);
	return np_records_are_sent(&control->records) &&
	       output.iov_len <= NP_CIPHER_MAX_RECORD - NP_MAX_MESSAGE;
}

static void pump_both(struct np_control *control)
{
	bool has_input = !control->in.busy && np_watch_ready(&control->watch, false);

	/* The input may be a small read, which the next chunk of bulk would hold up. */
	control->read_first = has_input && control->session->hurried_ms && !control->read_first;
	if (!control->read_first)
		pump_output(control);
	if (has_input)
		submit(control, &control->in, np_records_space(&control->records),
		       control_received);
	if (control->session->over && !np_timer_pending(&control->linger))
		np_timer_start(&control->linger, control->work->loop, LINGER_MS);
}

void np_control_pump(struct np_control *control)
{
	if (control->open && control->broken && !control->in.busy && !control->out.busy) {
		np_timer_cancel(&control->linger);
		np_watch_remove(&control->watch);
		/* Or the kernel would go on repeating what the next connection carries. */
		np_socket_reset_on_close(control->watch.fd, control->next_fd >= 0);
		np_close(control->watch.fd);
		control->open = false;
	}
	if (!control->open && control->next_fd >= 0)
		open_next(control);
	/* io_uring reports a socket that was disconnected here as no more than an error. */
	if (control->watch.events & EPOLLERR)
		control->watch.events = (control->watch.events & ~EPOLLERR) | EPOLLIN;
	if (control->open && !control->broken)
		pump_both(control);
}

bool np_control_needs_ticks(const struct np_control *control)
{
	return control->broken || control->has_sent || control->unacknowledged_ms ||
	       control->records.owes_acknowledgement;
}

/* This asks TCP, to tell a network that fails from a peer that is slow or paused. */
void np_control_tick(struct np_control *control, u32 elapsed_ms, bool ping)
{
	struct np_records *records = &control->records;
	struct tcp_info info;
	bool awaits_answer;

	if (control->broken) {
		control->silent_ms += elapsed_ms;
		return;
	}
	if (!control->open)
		return;
	np_socket_tcp_info(control->watch.fd, &info);
	/* A queue delays answers, but does not make them stop. */
	control->session->round_trip_ms = min_u64(info.tcpi_min_rtt, info.tcpi_rtt) / 1000;
	/* Bytes that wait for a closed window have no answer coming, but its probes do. */
	awaits_answer = info.tcpi_unacked ||
			(info.tcpi_notsent_bytes && (info.tcpi_snd_wnd || info.tcpi_probes > 1));
	control->unacknowledged_ms = awaits_answer ? control->unacknowledged_ms + elapsed_ms : 0;
	control->silent_ms = min_u64(control->unacknowledged_ms, info.tcpi_last_ack_recv);
	if (control->mark == records->nr_acknowledged && control->mark < records->nr_with_messages)
		control->unanswered_ms += elapsed_ms;
	else
		control->unanswered_ms = 0;
	control->mark = records->nr_acknowledged;
	records->empty_due |= records->owes_acknowledgement ||
			      (ping && !control->has_sent && !awaits_answer);
	control->has_sent = false;
}
