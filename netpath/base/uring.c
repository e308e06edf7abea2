// SPDX-License-Identifier: MIT
#include <sys/syscall.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "base/uring.h"

int np_uring_open(struct io_uring *ring, unsigned int entries, struct io_uring_params *params)
{
	int ret;

	np_fork_block();
	ret = io_uring_queue_init_params(entries, ring, params);
	if (!ret) {
		np_fd_add(ring->ring_fd);
		io_uring_ring_dontfork(ring);
	}
	np_fork_unblock();
	if (ret)
		return ret;
	/* A filter can allow a ring to be made but not to be used. */
	if (syscall(SYS_io_uring_enter, ring->ring_fd, 0, 0, IORING_ENTER_GETEVENTS, NULL, 0) >= 0)
		return 0;
	ret = np_errno();
	np_uring_close(ring);
	return ret;
}

void np_uring_close(struct io_uring *ring)
{
	np_fork_block();
	np_fd_remove(ring->ring_fd);
	io_uring_queue_exit(ring);
	np_fork_unblock();
}
