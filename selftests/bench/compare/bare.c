// SPDX-License-Identifier: MIT
/*
 * The limit: one socket, and two ends that already know where every block goes. Like netpath's
 * tcp path it batches wake-ups, bounds each call, and polls for the answer to a small write.
 */
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "bench/client.h"
#include "loops.h"

#define RECEIVE_BATCH (512 * KiB)
#define CALL_BYTES    (2 * MiB)
#define SPIN_US	      50

struct bare {
	int fd;
	int low_water;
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
	*bare = (struct bare){ fd, 1, pages->reads, count };
	for (size_t i = 0; i < count; i++) {
		size_t within = i % pages->nr_blocks;

		bare->blocks[i] = (struct iovec){
			pages->memory + (i - within + pages->ids[within]) * pages->block,
			pages->block,
		};
	}
	return bare;
}

/* A batch must never be more than is still to come. */
static void await_batch(struct bare *bare, size_t left)
{
	int low_water = left >= RECEIVE_BATCH ? RECEIVE_BATCH : 1;

	if (low_water != bare->low_water &&
	    setsockopt(bare->fd, SOL_SOCKET, SO_RCVLOWAT, &low_water, sizeof(low_water)))
		err(1, "SO_RCVLOWAT");
	bare->low_water = low_water;
	poll(&(struct pollfd){ bare->fd, POLLIN }, 1, -1);
}

/* The blocks are all of one length. Returns false once the other end has gone. */
static bool move(struct bare *bare, bool sends, struct iovec *blocks, size_t count, double spin_us)
{
	size_t block = blocks->iov_len, total = count * block;
	size_t per_call = MIN(MAX(CALL_BYTES / block, 1), IOV_MAX);
	double spin_until = spin_us > 0 ? now_us() + spin_us : 0;
	bool drained = !sends;

	for (size_t done = 0; done < total;) {
		size_t at = done / block, within = done % block;
		struct msghdr msg = { .msg_iov = blocks + at,
				      .msg_iovlen = MIN(per_call, count - at) };
		struct iovec whole = blocks[at];
		bool spins = spin_us > 0 && now_us() < spin_until;
		/* For less than a batch, a blocking call saves the poll. */
		bool sleeps = !spins && total < RECEIVE_BATCH && bare->low_water == 1;
		ssize_t moved;

		if (drained && !spins && !sleeps)
			await_batch(bare, total - done);
		blocks[at] = (struct iovec){ (char *)whole.iov_base + within, block - within };
		moved = sends ? sendmsg(bare->fd, &msg, MSG_NOSIGNAL) :
				recvmsg(bare->fd, &msg, sleeps ? 0 : MSG_DONTWAIT);
		blocks[at] = whole;
		if (!moved || (moved < 0 && errno != EAGAIN))
			return false;
		done += MAX(moved, 0);
		drained = !sends && done < (at + msg.msg_iovlen) * block;
	}
	return true;
}

/* One byte asks for a read, or confirms a write. */
static bool exchange(struct bare *bare, bool initiates)
{
	bool spins = initiates && bare->count == 1;
	char byte = 0;
	struct iovec signal = { &byte, 1 };

	if (bare->reads)
		return move(bare, initiates, &signal, 1, 0) &&
		       move(bare, !initiates, bare->blocks, bare->count, 0);
	return move(bare, initiates, bare->blocks, bare->count, 0) &&
	       move(bare, !initiates, &signal, 1, spins ? SPIN_US : 0);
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
