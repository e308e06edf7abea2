// SPDX-License-Identifier: MIT
/* The receiving end: accept one connection, and print or validate it a batch at a time. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/socket.h"
#include "cli/cat/listener.h"
#include "cli/cat/pattern.h"
#include "nic/devmem.h"
#include "path/devmem/devmem.h"

/* As many as one writev() takes. */
#define MAX_FRAGMENTS 1024

struct receiver {
	struct cat *cat;
	struct listener listener;
	int fd;
	union np_address peer;
	struct pattern pattern;

	/* One recvmsg(): what it returns, then where the CPU finds that, in order. */
	char host_bytes[CAT_BATCH];
	_Alignas(struct cmsghdr) char control[MAX_FRAGMENTS * NP_FRAGMENT_SPACE];
	struct iovec parts[MAX_FRAGMENTS];
	struct np_token_range tokens[MAX_FRAGMENTS];
	size_t nr_parts;
	size_t nr_ranges;
	u64 staged;
};

/*
 * A raw stream has no credits, so only the receive buffer protects the pool.
 * It gets half the room, since it fills again while we hold what it held. The
 * kernel doubles the value, and lets only the privileged exceed rmem_max.
 */
static void bound_receive_buffer(int fd, u64 room)
{
	int size = (int)min_u64(room / 4, INT_MAX / 2);

	if (np_socket_set(fd, SOL_SOCKET, SO_RCVBUFFORCE, size))
		np_socket_set(fd, SOL_SOCKET, SO_RCVBUF, size);
}

static int start_listening(const struct listener *listener, struct netpath_error *err)
{
	char text[NP_ADDRESS_TEXT];

	np_address_format(&listener->rule.local, text);
	bound_receive_buffer(listener->fd, listener->room);
	if (listen(listener->fd, 1))
		return np_fail_errno(err, "cannot listen on %s", text);
	if (!np_address_port(&listener->cat->options.server) || isatty(STDERR_FILENO))
		fprintf(stderr, "netpath: listening on %s\n", text);
	return 0;
}

static int accept_peer(struct receiver *rx, struct netpath_error *err)
{
	const struct cat_options *options = &rx->cat->options;
	int ret;

	do {
		ret = cat_wait(rx->listener.fd, POLLIN, options->idle_ms, err);
		if (ret == -ETIMEDOUT)
			return np_fail(
				err, ret,
				"nobody connected in %g s; start the sender, or raise --timeout",
				options->idle_ms / 1e3);
		if (ret)
			return ret;
		rx->fd = np_socket_accept(rx->listener.fd);
	} while (rx->fd == -EAGAIN || rx->fd == -ECONNABORTED);
	if (rx->fd < 0)
		return np_fail(err, rx->fd, "cannot accept a connection: %s", np_strerror(rx->fd));

	/* Refuse later senders, who would think that their bytes had been read. */
	shutdown(rx->listener.fd, SHUT_RDWR);
	listener_narrow(&rx->listener, rx->fd);
	np_socket_keep_alive(rx->fd, options->timeout_ms);
	np_address_remote(rx->fd, &rx->peer);
	np_address_format(&rx->peer, rx->cat->totals.peer);
	return 0;
}

static void add_part(struct receiver *rx, char *bytes, size_t length)
{
	struct iovec *last = &rx->parts[rx->nr_parts ? rx->nr_parts - 1 : 0];

	if (rx->nr_parts && (char *)last->iov_base + last->iov_len == bytes)
		last->iov_len += length;
	else
		rx->parts[rx->nr_parts++] = (struct iovec){ bytes, length };
	rx->cat->totals.bytes += length;
}

/* With its first fragment. Nothing can be sent again, so a failure ends the stream. */
static int prove_pool(struct receiver *rx, struct listener_pool *pool,
		      const struct np_fragment *fragment, struct netpath_error *err)
{
	struct cat *cat = rx->cat;
	struct np_copy copy = { &pool->buffer, &cat->bounce, fragment->offset, rx->staged,
				fragment->length };
	int ret = np_job_add(&cat->job, &copy) ? np_fail_nomem(err) : cat_run_copies(cat, err);

	if (ret)
		return ret;
	pool->proven = !listener_is_unwritten(&rx->listener, fragment->offset,
					      cat->bounce.addr + rx->staged, fragment->length);
	if (pool->proven)
		return 0;
	if (fragment->length < sizeof(u32))
		return np_fail(
			err, -EIO,
			"the first bytes are too few to show whether %s wrote them to the dma-buf; try again, or send more at once",
			cat->link.name);
	return np_devmem_dma_is_lost(&cat->link, false, err);
}

static int add_device_bytes(struct receiver *rx, const struct np_fragment *fragment,
			    struct netpath_error *err)
{
	struct listener_pool *found = listener_find(&rx->listener, fragment->dmabuf_id);
	const struct np_buffer *pool = found ? &found->buffer : NULL;
	struct cat *cat = rx->cat;
	struct np_copy copy = { pool, &cat->bounce, fragment->offset, rx->staged,
				fragment->length };
	int ret;

	if (!pool)
		return np_fail(
			err, -EXDEV,
			"bytes landed in dma-buf %u, which is another program's; check the rules that 'ethtool -n %s' lists",
			fragment->dmabuf_id, cat->link.name);
	rx->nr_ranges = np_tokens_add(rx->tokens, rx->nr_ranges, fragment->token);
	cat->totals.fragments++;
	ret = found->proven ? 0 : prove_pool(rx, found, fragment, err);
	if (ret)
		return ret;
	if (pool->direct) {
		add_part(rx, pool->addr + fragment->offset, fragment->length);
		return 0;
	}
	add_part(rx, cat->bounce.addr + rx->staged, fragment->length);
	rx->staged += fragment->length;
	return np_job_add(&cat->job, &copy) ? np_fail_nomem(err) : 0;
}

static int add_host_bytes(struct receiver *rx, const struct np_fragment *fragment, bool linear,
			  struct netpath_error *err)
{
	struct cat_totals *totals = &rx->cat->totals;

	if (rx->cat->options.devmem_only)
		return np_fail(
			err, -EIO,
			"%u %s bytes at offset %llu missed the dma-buf, which -L forbids: %s",
			fragment->length, linear ? "linear" : "ordinary", totals->bytes,
			listener_explain_miss(&rx->listener, &rx->peer));
	if (linear)
		totals->linear_bytes += fragment->length;
	else
		totals->ordinary_bytes += fragment->length;
	add_part(rx, rx->host_bytes + fragment->offset, fragment->length);
	return 0;
}

static int gather(struct receiver *rx, struct msghdr *msg, size_t received,
		  struct netpath_error *err)
{
	struct np_fragment fragment;
	struct np_fragments walk;
	int ret = 0;

	rx->nr_parts = 0;
	rx->nr_ranges = 0;
	rx->staged = 0;
	np_fragments_start(&walk, msg, received);
	while (!ret && np_fragments_next(&walk, &fragment))
		ret = fragment.in_dmabuf ? add_device_bytes(rx, &fragment, err) :
					   add_host_bytes(rx, &fragment, msg->msg_controllen, err);
	return ret ?: cat_run_copies(rx->cat, err);
}

static int consume(struct receiver *rx, struct netpath_error *err)
{
	int ret = 0;

	if (!rx->cat->options.period)
		return cat_write(rx->cat->stream, rx->parts, rx->nr_parts, err);
	for (size_t i = 0; i < rx->nr_parts && !ret; i++)
		ret = pattern_check(&rx->pattern, rx->parts[i].iov_base, rx->parts[i].iov_len, err);
	return ret;
}

static int return_tokens(struct receiver *rx, struct netpath_error *err)
{
	long freed = np_tokens_return(rx->fd, rx->tokens, rx->nr_ranges);

	if (freed < 0)
		return np_fail(err, (int)freed, "cannot give pages back to the pool: %s",
			       np_strerror((int)freed));
	return 0;
}

/* Wait, if that is all that the failure @code of recvmsg() calls for. */
static int await_bytes(struct receiver *rx, int code, struct netpath_error *err)
{
	const struct cat_totals *totals = &rx->cat->totals;
	u32 idle_ms = rx->cat->options.idle_ms;
	int ret;

	if (code != -EAGAIN && code != -EINTR)
		return np_fail(err, code,
			       "lost the connection from %s after %llu bytes: %s; check the sender",
			       totals->peer, totals->bytes, np_strerror(code));
	ret = cat_wait(rx->fd, POLLIN, idle_ms, err);
	if (ret == -ETIMEDOUT)
		return np_fail(err, ret, "%s sent nothing for %g s; check it, or raise --timeout",
			       totals->peer, idle_ms / 1e3);
	return ret;
}

static int receive_stream(struct receiver *rx, struct netpath_error *err)
{
	struct iovec iov = { rx->host_bytes, sizeof(rx->host_bytes) };
	int ret = 0;

	while (!ret) {
		struct msghdr msg = { .msg_iov = &iov,
				      .msg_iovlen = 1,
				      .msg_control = rx->control,
				      .msg_controllen = sizeof(rx->control) };
		ssize_t received = recvmsg(rx->fd, &msg, NP_MSG_SOCK_DEVMEM);

		if (!received)
			break;
		if (received < 0)
			ret = await_bytes(rx, np_errno(), err);
		else
			ret = gather(rx, &msg, received, err) ?:
				      consume(rx, err)	      ?:
								return_tokens(rx, err);
		ret = ret ?: cli_check_interrupted(err);
	}
	return ret;
}

static void warn_of_host_bytes(const struct receiver *rx)
{
	const struct cat_totals *totals = &rx->cat->totals;
	u64 missed = totals->linear_bytes + totals->ordinary_bytes;

	if (missed)
		fprintf(stderr, "netpath: warning: %llu of %llu bytes missed the dma-buf: %s\n",
			missed, totals->bytes, listener_explain_miss(&rx->listener, &rx->peer));
}

static int serve(struct receiver *rx, struct netpath_error *err)
{
	struct cat *cat = rx->cat;
	int ret;

	if (cat->options.period)
		pattern_init(&rx->pattern, cat->options.period);
	ret = start_listening(&rx->listener, err) ?: accept_peer(rx, err);
	if (ret)
		return ret;
	cat->totals.started = np_now();
	ret = receive_stream(rx, err);
	cat->totals.ended = np_now();
	/* A reset tells the sender; tokens that are still out go with the socket. */
	if (ret)
		np_socket_abort(rx->fd);
	else
		warn_of_host_bytes(rx);
	close(rx->fd);
	return ret;
}

int cat_receive(struct cat *cat, struct netpath_error *err)
{
	struct receiver *rx = calloc(1, sizeof(*rx));
	int ret;

	if (!rx)
		return np_fail_nomem(err);
	rx->cat = cat;
	ret = listener_open(&rx->listener, cat, err);
	if (!ret)
		ret = listener_close(&rx->listener, serve(rx, err), err);
	free(rx);
	return ret;
}
