/* SPDX-License-Identifier: MIT */
/*
 * Reads and writes of files, many at once through io_uring. Where that is not
 * allowed, each is carried out as it is started. One thread at a time uses a queue.
 */
#ifndef NP_DISK_QUEUE_H
#define NP_DISK_QUEUE_H

#include <liburing.h>

#include "base/list.h"
#include "disk/file.h"

struct np_disk_io {
	struct list_head node;
	struct np_file *file; /* in a queue that has none of its own */
	bool write;
	void *buffer;
	u32 length;
	u64 offset;
	int result; /* 0 or a negative errno */
};

struct np_disk_queue {
	struct np_file *file; /* or NULL */
	struct io_uring ring;
	bool has_ring;
	bool registered;
	struct iovec memory;
	bool polled;
	bool writes; /* the last one that was started */
	u32 in_flight; /* started, and not yet returned by np_disk_queue_wait() */
	struct list_head finished;
};

/* Buffers in @memory cost less. What the system refuses, the queue does without. */
void np_disk_queue_init(struct np_disk_queue *queue, struct np_file *file, u32 depth,
			struct iovec memory, bool sqpoll);
void np_disk_queue_free(struct np_disk_queue *queue);

/* At most @depth at once. The kernel hears of them at the next submit or wait. */
void np_disk_queue_start(struct np_disk_queue *queue, struct np_disk_io *io);
void np_disk_queue_submit(struct np_disk_queue *queue);
/* Needs one in flight. */
struct np_disk_io *np_disk_queue_wait(struct np_disk_queue *queue);

#endif
