/* SPDX-License-Identifier: GPL-2.0 */
#ifndef DMAPLANE_CHANNEL_H
#define DMAPLANE_CHANNEL_H

#include <linux/completion.h>
#include <linux/kref.h>
#include <linux/spinlock.h>
#include <linux/wait.h>

#include <dmaplane_channel.h>
#include <dmaplane_netlink.h>

#define DMAPLANE_NR_OPS			(DMAPLANE_OP_RDMA_READ + 1)

struct dmaplane_account;
struct dmaplane_handles;
struct dmaplane_rdma;
struct dmaplane_worker;

/* What work waits for: room in the completion ring, credits, a peer's receive. */
enum dmaplane_stall {
	DMAPLANE_STALL_RING,
	DMAPLANE_STALL_CREDIT,
	DMAPLANE_STALL_WINDOW,
	DMAPLANE_NR_STALLS,
};

/**
 * struct dmaplane_op_stats - the completed commands of one kind
 * @commands: how many
 * @errors: how many of them failed
 * @bytes: sum of their lengths
 * @total_ns: sum of the times from taking a command to its completion
 * @latency: by that time. Bucket n has those below 2^n microseconds that fit no
 *	earlier one; the last, the rest.
 */
struct dmaplane_op_stats {
	u64 commands;
	u64 errors;
	u64 bytes;
	u64 total_ns;
	u64 latency[DMAPLANE_LATENCY_BUCKETS];
};

/**
 * struct dmaplane_channel_stats - what a channel has done
 * @stalls: times that work had to wait, by cause
 * @ops: by opcode; an unknown one counts as a failed DMAPLANE_OP_NOP
 */
struct dmaplane_channel_stats {
	u64 stalls[DMAPLANE_NR_STALLS];
	struct dmaplane_op_stats ops[DMAPLANE_NR_OPS];
};

/* A command that has been taken. It owns one entry of the completion ring. */
struct dmaplane_command {
	u64 user_data;
	ktime_t taken;
	u8 opcode;
};

/**
 * struct dmaplane_channel - two rings and the thread between them
 * @ref: one for the channel's file, and one for each observer
 * @unused: completed when @ref reaches zero
 * @totals_link: in its user's totals, under their lock
 * @id: key in the registry
 * @pid: the process that made it
 * @device: the descriptor that made it; holds @account and @handles
 * @account: charged with the rings, and with whatever commands allocate
 * @handles: the buffers that commands may name
 * @sq_entries: size of @sqes, a power of two
 * @cq_entries: size of @cqes, a power of two
 * @poll_us: how long the worker spins before it sleeps
 * @map_size: bytes at @rings
 * @rings: shared with user space, like @sqes and @cqes. Whatever is read from
 *	them is read once, and no position is taken from there that we own.
 * @sqes: the submission ring
 * @cqes: the completion ring
 * @worker: the only reader of @sqes
 * @waiters: for poll()
 * @rdma: set once, by the first RDMA ioctl; see rdma_link.c
 * @lock: guards the fields below and the writing of @cqes. Innermost.
 * @cq_tail: completions posted
 * @stats: the counters
 */
struct dmaplane_channel {
	struct kref ref;
	struct completion unused;
	struct list_head totals_link;
	u32 id;
	struct pid *pid;
	struct file *device;
	struct dmaplane_account *account;
	struct dmaplane_handles *handles;
	u32 sq_entries;
	u32 cq_entries;
	u32 poll_us;
	u32 map_size;
	struct dmaplane_rings *rings;
	struct dmaplane_sqe *sqes;
	struct dmaplane_cqe *cqes;
	struct dmaplane_worker *worker;
	wait_queue_head_t waiters;
	struct dmaplane_rdma *rdma;
	spinlock_t lock; /* cq_tail, stats */
	u32 cq_tail;
	struct dmaplane_channel_stats stats;
};

long dmaplane_channel_ioctl_create(struct file *device,
				   struct dmaplane_account *account,
				   struct dmaplane_handles *handles,
				   struct dmaplane_channel_create __user *uargs);

struct dmaplane_channel *dmaplane_channel_next(unsigned long *id);
void dmaplane_channel_put(struct dmaplane_channel *channel);

void dmaplane_channel_complete(struct dmaplane_channel *channel,
			       const struct dmaplane_command *command,
			       struct dmaplane_cqe cqe);
void dmaplane_channel_notify(struct dmaplane_channel *channel);
void dmaplane_channel_stall(struct dmaplane_channel *channel, u32 endpoint,
			    enum dmaplane_stall cause);

#endif
