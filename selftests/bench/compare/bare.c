// SPDX-License-Identifier: MIT
/* The limit: a blocking socket, and two ends that already know where every block goes. */
#include <err.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "loops.h"

struct bare {
	int fd;
	bool reads;
	size_t count;
	struct iovec blocks[];
};

struct bare *bare_open(const struct pages *pages, int fd)
{
	size_t count = pages->nr_regions * pages->nr_blocks;
	struct bare *bare = malloc(sizeof(*bare) + count * sizeof(struct iovec));

	if (!bare)
		err(1, "malloc");
	*bare = (struct bare){ fd, pages->reads, count };
	for (size_t i = 0; i < count; i++) {
		size_t within = i % pages->nr_blocks;

		bare->blocks[i] = (struct iovec){
			pages->memory + (i - within + pages->ids[within]) * pages->block,
			pages->block,
		};
	}
	return bare;
}

/* Returns false once the other end has gone. */
static bool move(int fd, bool sends, struct iovec *iov, size_t count)
{
	while (count) {
		struct msghdr msg = { .msg_iov = iov,
				      .msg_iovlen = count < IOV_MAX ? count : IOV_MAX };
		ssize_t left = sends ? sendmsg(fd, &msg, 0) : recvmsg(fd, &msg, MSG_WAITALL);

		if (left <= 0)
			return false;
		for (size_t i = 0; i < msg.msg_iovlen; i++)
			left -= (ssize_t)iov[i].iov_len;
		if (left)
			errx(1, "a blocking call was cut short");
		iov += msg.msg_iovlen;
		count -= msg.msg_iovlen;
	}
	return true;
}

/* One byte asks for a read, or confirms a write. */
static bool exchange(struct bare *bare, bool initiates)
{
	char byte = 0;
	struct iovec signal = { &byte, 1 };

	if (bare->reads)
		return move(bare->fd, initiates, &signal, 1) &&
		       move(bare->fd, !initiates, bare->blocks, bare->count);
	return move(bare->fd, initiates, bare->blocks, bare->count) &&
	       move(bare->fd, !initiates, &signal, 1);
}

void bare_serve(struct bare *bare)
{
	while (exchange(bare, false))
		;
}

void bare_move(struct bare *bare)
{
	if (!exchange(bare, true))
		errx(1, "the target has gone");
}
