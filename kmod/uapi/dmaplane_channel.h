/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * Channels: a submission ring and a completion ring, and a kernel thread that
 * runs commands from one to the other. Documentation/modules.rst is the
 * manual, and the rules at the top of dmaplane.h apply.
 */
#ifndef _UAPI_DMAPLANE_CHANNEL_H
#define _UAPI_DMAPLANE_CHANNEL_H

#include "dmaplane.h"

#define DMAPLANE_RING_MAX_ENTRIES	32768
#define DMAPLANE_POLL_MAX_US		1000000

/**
 * struct dmaplane_channel_create - argument of DMAPLANE_IOC_CHANNEL_CREATE
 * @sq_entries: size of the submission ring; a power of two
 * @cq_entries: size of the completion ring; a power of two. It bounds the
 *	commands that have been taken and whose completions have not.
 * @poll_us: how long the worker spins for more work before it sleeps
 * @flags: none yet; zero
 * @id: out: names the channel in netlink and in tracepoints
 * @map_size: out: bytes to mmap(MAP_SHARED) from the channel, at offset 0.
 *	They start with a struct dmaplane_rings.
 * @sq_offset: out: where the array of struct dmaplane_sqe lies in them
 * @cq_offset: out: where the array of struct dmaplane_cqe lies in them
 * @reserved: zero
 *
 * The ioctl returns a new close-on-exec descriptor for the channel. Commands
 * use the handles of the descriptor that made it, which it keeps open. poll()
 * reports POLLIN for a completion, and POLLOUT for room to submit.
 *
 * Errors: EDQUOT over the user's limit on bytes or on channels.
 */
struct dmaplane_channel_create {
	__u32 sq_entries;
	__u32 cq_entries;
	__u32 poll_us;
	__u32 flags;
	__u32 id;
	__u32 map_size;
	__u32 sq_offset;
	__u32 cq_offset;
	__u64 reserved[4];
};

/* The worker sleeps, and sees no change of the rings until it is woken. */
#define DMAPLANE_RING_NEED_WAKE		0x1U

/**
 * struct dmaplane_rings - the positions in a channel's rings
 * @sq_tail: written by user space: entries submitted
 * @cq_head: written by user space: completions consumed
 * @user_pad: keeps each writer to its own cache lines
 * @sq_head: written by the kernel: entries taken
 * @cq_tail: written by the kernel: completions posted
 * @flags: written by the kernel: DMAPLANE_RING_*
 * @kernel_pad: see @user_pad
 *
 * Positions count up from zero and wrap at 2^32. Store them with release and
 * load them with acquire semantics. After storing one, issue a full barrier;
 * then, if @sq_head differs from @sq_tail and DMAPLANE_RING_NEED_WAKE is set,
 * call DMAPLANE_IOC_CHANNEL_WAKE.
 */
struct dmaplane_rings {
	__u32 sq_tail;
	__u32 cq_head;
	__u32 user_pad[30];
	__u32 sq_head;
	__u32 cq_tail;
	__u32 flags;
	__u32 kernel_pad[29];
};

/**
 * enum dmaplane_op - what a command does, and the fields of its entries
 * @DMAPLANE_OP_NOP: nothing
 * @DMAPLANE_OP_COPY: copy length bytes from src to dst, at any alignment
 * @DMAPLANE_OP_FILL: set length bytes of dst to value, which is below 256
 * @DMAPLANE_OP_CHECKSUM: continue zlib's CRC-32 over length bytes of src, from
 *	the value of the command's first entry. The completion's value has it.
 * @DMAPLANE_OP_RDMA_WAIT: complete once endpoint has reached the enum
 *	dmaplane_rdma_state in value, ESTABLISHED or CLOSED. If it has closed,
 *	the result is the reason.
 * @DMAPLANE_OP_RDMA_REGISTER: make length bytes of dst a window, open to the
 *	peer of endpoint with the DMAPLANE_RDMA_REMOTE_* rights in value. The
 *	completion's value is its rkey. Its addresses are offsets in the buffer.
 * @DMAPLANE_OP_RDMA_DEREGISTER: close the window rkey of endpoint. This needs
 *	nothing from the peer, who can no longer reach it on completion. If the
 *	connection closes first, so does the window, and this succeeds.
 * @DMAPLANE_OP_RDMA_SEND: send length bytes of src as one message
 * @DMAPLANE_OP_RDMA_RECV: receive one message into length bytes of dst, or the
 *	immediate value of one write
 * @DMAPLANE_OP_RDMA_WRITE: write length bytes of src to the address dst_offset
 *	in the peer's window rkey
 * @DMAPLANE_OP_RDMA_WRITE_IMM: the same; then complete a receive of the peer's
 *	with the immediate in value
 * @DMAPLANE_OP_RDMA_READ: read length bytes from the address src_offset in the
 *	peer's window rkey into dst
 *
 * "src" is src_handle with src_offset, and "dst" likewise. The local handle of
 * an empty RDMA range may be zero. Fields that an operation does not name must
 * be zero, except user_data.
 */
enum dmaplane_op {
	DMAPLANE_OP_NOP,
	DMAPLANE_OP_COPY,
	DMAPLANE_OP_FILL,
	DMAPLANE_OP_CHECKSUM,
	DMAPLANE_OP_RDMA_WAIT,
	DMAPLANE_OP_RDMA_REGISTER,
	DMAPLANE_OP_RDMA_DEREGISTER,
	DMAPLANE_OP_RDMA_SEND,
	DMAPLANE_OP_RDMA_RECV,
	DMAPLANE_OP_RDMA_WRITE,
	DMAPLANE_OP_RDMA_WRITE_IMM,
	DMAPLANE_OP_RDMA_READ,
};

/*
 * The next entry belongs to the same command, and has the same opcode. Copies,
 * fills and checksums may have any number of entries, and stop at the first
 * bad one. In an RDMA transfer the entries list up to DMAPLANE_RDMA_MAX_RANGES
 * local ranges, and all but the local range is taken from the first.
 */
#define DMAPLANE_SQE_MORE		0x1U

/**
 * struct dmaplane_sqe - an entry of the submission ring
 * @opcode: an enum dmaplane_op, which says what the other fields mean
 * @flags: DMAPLANE_SQE_*
 * @reserved1: zero
 * @endpoint: an RDMA connection of this channel
 * @user_data: that of a command's last entry comes back in its completion
 * @src_handle: buffer to read
 * @dst_handle: buffer to write
 * @src_offset: first byte to read
 * @dst_offset: first byte to write
 * @length: bytes; may be zero
 * @rkey: an RDMA window
 * @value: an operand
 * @reserved2: zero
 */
struct dmaplane_sqe {
	__u8 opcode;
	__u8 flags;
	__u16 reserved1;
	__u32 endpoint;
	__u64 user_data;
	__u32 src_handle;
	__u32 dst_handle;
	__u64 src_offset;
	__u64 dst_offset;
	__u64 length;
	__u32 rkey;
	__u32 value;
	__u64 reserved2;
};

/* A receive: value holds the peer's immediate. */
#define DMAPLANE_CQE_IMM		0x1U
/* A receive: the peer wrote to a window, and dst is untouched. */
#define DMAPLANE_CQE_WRITTEN		0x2U

/**
 * struct dmaplane_cqe - an entry of the completion ring; one for each command
 * @user_data: from the command
 * @result: zero or a negative errno
 * @flags: DMAPLANE_CQE_*
 * @length: bytes done. After a failure, those of the entries that succeeded.
 * @value: see enum dmaplane_op
 * @reserved: ignore it
 *
 * Once it is posted, the command's bytes are visible and its memory is free.
 */
struct dmaplane_cqe {
	__u64 user_data;
	__s32 result;
	__u32 flags;
	__u64 length;
	__u32 value;
	__u32 reserved;
};

/* On a descriptor of /dev/dmaplane. */
#define DMAPLANE_IOC_CHANNEL_CREATE \
	_IOWR(DMAPLANE_IOC_TYPE, 0x20, struct dmaplane_channel_create)

/* On a channel. The argument must be zero. */
#define DMAPLANE_IOC_CHANNEL_WAKE	_IO(DMAPLANE_IOC_TYPE, 0x21)

#endif /* _UAPI_DMAPLANE_CHANNEL_H */
