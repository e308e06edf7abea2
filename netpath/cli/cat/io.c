// SPDX-License-Identifier: MIT
/* Waits and writes that a signal ends, so that the NIC gets restored. */
#include <sys/uio.h>

#include "cli/cat/cat.h"

/* How late a signal that came just before poll() is noticed. */
#define POLL_MS 100

int cat_poll(struct pollfd *fds, nfds_t count, struct netpath_error *err)
{
	int ready = poll(fds, count, POLL_MS);

	if (ready < 0 && errno != EINTR)
		return np_fail_errno(err, "cannot wait");
	return cli_check_interrupted(err) ?: (ready < 0 ? 0 : ready);
}

int cat_wait(int fd, short events, u32 timeout_ms, struct netpath_error *err)
{
	u64 deadline = np_now() + timeout_ms * NSEC_PER_MSEC;
	struct pollfd watched = { .fd = fd, .events = events };
	int ready;

	while (!(ready = cat_poll(&watched, 1, err)))
		if (timeout_ms && np_now() >= deadline)
			return -ETIMEDOUT;
	return ready < 0 ? ready : 0;
}

/* Returns how many of @parts are used up. */
static size_t advance(struct iovec *parts, size_t count, size_t written)
{
	size_t whole = 0;

	while (whole < count && written >= parts[whole].iov_len)
		written -= parts[whole++].iov_len;
	if (whole < count) {
		parts[whole].iov_base = (char *)parts[whole].iov_base + written;
		parts[whole].iov_len -= written;
	}
	return whole;
}

int cat_write(int fd, struct iovec *parts, size_t count, struct netpath_error *err)
{
	size_t done = 0;
	int ret = cli_check_interrupted(err);

	while (done < count && !ret) {
		ssize_t written = writev(fd, parts + done, (int)(count - done));

		if (written >= 0)
			done += advance(parts + done, count - done, written);
		else if (errno == EAGAIN)
			ret = cat_wait(fd, POLLOUT, 0, err);
		else if (errno != EINTR)
			ret = np_fail_errno(err, "cannot write to standard output");
		ret = ret ?: cli_check_interrupted(err);
	}
	return ret;
}
