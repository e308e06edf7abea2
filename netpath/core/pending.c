// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "base/fork.h"
#include "core/pending.h"

static int detach(struct np_pending_conn *conn)
{
	list_del(&conn->node);
	np_timer_cancel(&conn->deadline);
	np_work_cancel(&conn->work);
	np_watch_remove(&conn->watch);
	return conn->watch.fd;
}

static void destroy(struct np_pending_conn *conn)
{
	explicit_bzero(&conn->handshake, sizeof(conn->handshake));
	free(conn);
}

static void finish(struct np_pending_conn *conn, bool succeeded)
{
	int fd = detach(conn);

	if (!succeeded)
		np_close(fd);
	conn->done(conn, succeeded ? fd : -1);
	destroy(conn);
}

void np_pending_fail(struct np_pending_conn *conn, int code, const char *reason)
{
	if (conn->handshake.state != NP_HANDSHAKE_FAILED)
		np_error_set(&conn->handshake.error, code, "%s", reason);
	finish(conn, false);
}

void np_pending_drop_all(struct list_head *list)
{
	struct np_pending_conn *conn;

	while ((conn = list_pop(list, struct np_pending_conn, node))) {
		np_close(detach(conn));
		destroy(conn);
	}
}

/* Handshakes are few and tiny, so their I/O is not worth batching. */
static ssize_t exchange(struct np_pending_conn *conn)
{
	struct np_handshake *handshake = &conn->handshake;
	int fd = conn->watch.fd;
	ssize_t count;

	if (handshake->out_length) {
		if (conn->heard && conn->may_answer && !conn->may_answer(conn))
			return -EAGAIN;
		count = send(fd, handshake->out, handshake->out_length, MSG_NOSIGNAL);
		if (count > 0 && conn->once_connected_ms)
			np_timer_start(&conn->deadline, conn->work.loop, conn->once_connected_ms);
		if (count > 0) {
			handshake->out_length -= count;
			memmove(handshake->out, handshake->out + count, handshake->out_length);
		}
	} else {
		count = recv(fd, handshake->in + handshake->in_length,
			     np_handshake_wants(handshake), 0);
		if (count > 0) {
			conn->heard = true;
			np_handshake_received(handshake, count);
		}
	}
	return count < 0 ? np_errno() : count;
}

static void pending_step(struct np_work *work)
{
	struct np_pending_conn *conn = container_of(work, struct np_pending_conn, work);
	struct np_handshake *handshake = &conn->handshake;

	while (handshake->out_length || !np_handshake_is_over(handshake)) {
		int ret = (int)exchange(conn);

		if (ret == -EAGAIN)
			return;
		if (ret <= 0) {
			np_pending_fail(conn, ret ?: -ECONNRESET,
					ret ? np_strerror(ret) :
					      "the other end hung up during the handshake");
			return;
		}
	}
	finish(conn, handshake->state == NP_HANDSHAKE_SUCCEEDED);
}

static void time_out(struct np_timer *timer)
{
	struct np_pending_conn *conn = container_of(timer, struct np_pending_conn, deadline);

	np_pending_fail(conn, -ETIMEDOUT,
			conn->once_connected_ms ? "there was no answer" :
						  "the handshake took too long");
}

struct np_pending_conn *np_pending_new(struct np_loop *loop, struct list_head *list, int fd,
				       u32 timeout_ms, np_pending_done_fn *done, void *owner)
{
	struct np_pending_conn *conn = calloc(1, sizeof(*conn));

	if (conn)
		np_work_init(&conn->work, loop, pending_step);
	if (!conn || np_watch_add(&conn->watch, fd, &conn->work)) {
		free(conn);
		np_close(fd);
		return NULL;
	}
	conn->done = done;
	conn->owner = owner;
	list_add_tail(&conn->node, list);
	np_timer_init(&conn->deadline, time_out);
	if (timeout_ms)
		np_timer_start(&conn->deadline, loop, timeout_ms);
	np_work_queue(&conn->work);
	return conn;
}
