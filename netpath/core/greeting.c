// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "core/greeting.h"

static int detach(struct np_greeting *greeting)
{
	list_del(&greeting->node);
	np_timer_cancel(&greeting->deadline);
	np_work_cancel(&greeting->work);
	np_watch_remove(&greeting->watch);
	return greeting->watch.fd;
}

static void destroy(struct np_greeting *greeting)
{
	explicit_bzero(&greeting->handshake, sizeof(greeting->handshake));
	free(greeting);
}

static void finish(struct np_greeting *greeting, bool succeeded)
{
	int fd = detach(greeting);

	if (!succeeded)
		close(fd);
	greeting->done(greeting, succeeded ? fd : -1);
	destroy(greeting);
}

void np_greeting_fail(struct np_greeting *greeting, int code, const char *reason)
{
	if (greeting->handshake.state != NP_HANDSHAKE_FAILED)
		np_error_set(&greeting->handshake.error, code, "%s", reason);
	finish(greeting, false);
}

void np_greetings_drop(struct list_head *list)
{
	struct np_greeting *greeting;

	while ((greeting = list_pop(list, struct np_greeting, node))) {
		close(detach(greeting));
		destroy(greeting);
	}
}

/* Greetings are few and tiny, so their I/O is not worth batching. */
static ssize_t exchange(struct np_greeting *greeting)
{
	struct np_handshake *handshake = &greeting->handshake;
	int fd = greeting->watch.fd;
	ssize_t count;

	if (handshake->out_length) {
		count = send(fd, handshake->out, handshake->out_length, MSG_NOSIGNAL);
		if (count > 0) {
			handshake->out_length -= count;
			memmove(handshake->out, handshake->out + count, handshake->out_length);
		}
	} else {
		count = recv(fd, handshake->in + handshake->in_length,
			     np_handshake_wants(handshake), 0);
		if (count > 0) {
			greeting->heard = true;
			np_handshake_received(handshake, count);
		}
	}
	return count < 0 ? np_errno() : count;
}

static void step(struct np_work *work)
{
	struct np_greeting *greeting = container_of(work, struct np_greeting, work);
	struct np_handshake *handshake = &greeting->handshake;

	while (handshake->out_length || !np_handshake_is_over(handshake)) {
		int ret = (int)exchange(greeting);

		if (ret == -EAGAIN)
			return;
		if (ret <= 0) {
			np_greeting_fail(greeting, ret ?: -ECONNRESET,
					 ret ? np_strerror(ret) :
					       "the other end hung up during the handshake");
			return;
		}
	}
	finish(greeting, handshake->state == NP_HANDSHAKE_SUCCEEDED);
}

static void time_out(struct np_timer *timer)
{
	np_greeting_fail(container_of(timer, struct np_greeting, deadline), -ETIMEDOUT,
			 "the handshake took too long");
}

struct np_greeting *np_greeting_new(struct np_loop *loop, struct list_head *list, int fd,
				    u32 timeout_ms, np_greeted_fn *done, void *owner)
{
	struct np_greeting *greeting = calloc(1, sizeof(*greeting));

	if (greeting)
		np_work_init(&greeting->work, loop, step);
	if (!greeting || np_watch_add(&greeting->watch, fd, &greeting->work)) {
		free(greeting);
		close(fd);
		return NULL;
	}
	greeting->done = done;
	greeting->owner = owner;
	list_add_tail(&greeting->node, list);
	np_timer_init(&greeting->deadline, time_out);
	if (timeout_ms)
		np_timer_start(&greeting->deadline, loop, timeout_ms);
	np_work_queue(&greeting->work);
	return greeting;
}
