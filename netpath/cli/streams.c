// SPDX-License-Identifier: MIT
/*
 * A stdout and a stderr that give up on a stalled reader once a signal has come. EINTR is not
 * enough: the write may start after the signal, or be a log line of a thread that takes none.
 */
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "base/interrupt.h"
#include "cli/cli.h"

/* How long a stream waits for its reader after a signal, in all. */
#define GRACE_MS 200

/* Guarded by the lock of its FILE. */
struct stream {
	int fd;
	int waited_ms;
};

/* The agent blocks its signals, and leaves them pending. */
static bool was_signalled(void)
{
	sigset_t pending;

	sigpending(&pending);
	return cli_check_interrupted(NULL) || sigismember(&pending, SIGINT) ||
	       sigismember(&pending, SIGTERM) || sigismember(&pending, SIGHUP);
}

static bool wait_for_room(struct stream *stream)
{
	struct pollfd room = { stream->fd, POLLOUT };

	while (poll(&room, 1, 0) <= 0) {
		if (was_signalled()) {
			if (stream->waited_ms >= GRACE_MS) {
				errno = EINTR;
				return false;
			}
			stream->waited_ms += NP_INTERRUPT_SLICE_MS;
		}
		poll(&room, 1, NP_INTERRUPT_SLICE_MS);
	}
	return true;
}

static ssize_t stream_write(void *cookie, const char *bytes, size_t length)
{
	struct stream *stream = cookie;
	size_t done = 0;

	while (done < length && wait_for_room(stream)) {
		/* A pipe that has room takes this much without blocking. */
		ssize_t ret = write(stream->fd, bytes + done,
				    length - done < PIPE_BUF ? length - done : PIPE_BUF);

		if (ret >= 0)
			done += ret;
		else if (errno != EINTR && errno != EAGAIN)
			break;
	}
	return (ssize_t)done;
}

static void replace_stream(FILE **file, struct stream *stream, int buffering)
{
	FILE *ours;

	/* Its writes fail at once, and it may never have room. */
	if ((fcntl(stream->fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
		return;
	ours = fopencookie(stream, "w", (cookie_io_functions_t){ .write = stream_write });
	if (!ours)
		return;
	setvbuf(ours, NULL, buffering, 0);
	*file = ours;
}

void cli_open_streams(void)
{
	static struct stream out = { STDOUT_FILENO }, err = { STDERR_FILENO };

	replace_stream(&stdout, &out, isatty(STDOUT_FILENO) ? _IOLBF : _IOFBF);
	replace_stream(&stderr, &err, _IONBF);
}
