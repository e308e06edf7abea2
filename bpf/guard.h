/* SPDX-License-Identifier: (GPL-2.0 OR MIT) */
/* The maps of guard.bpf.c, as user space reads and writes them. */
#ifndef NP_BPF_GUARD_H
#define NP_BPF_GUARD_H

#include <linux/types.h>

#define NP_GUARD_LANES	2048
#define NP_GUARD_QUEUES 16
#define NP_GUARD_STRAYS 3

#define NP_QUEUE_UNKNOWN 0xffffffffU

/* In network byte order. An IPv4 address is mapped into IPv6. */
struct np_flow {
	__be32 local[4];
	__be32 remote[4];
	__be16 local_port;
	__be16 remote_port;
};

struct np_stray {
	__u64 bytes; /* zero while this entry is free */
	__u32 queue;
	__u32 pad;
};

/* np_lanes, by flow. Only the guard's owner and the program can write it. */
struct np_guard_lane {
	__u64 cookie; /* of its socket */
	__u32 first_seq; /* of its first byte of payload */
	__u32 slot; /* in np_grants */
	__u32 queue; /* where it belongs */
	__u32 pad;
	__u64 received; /* the furthest byte let in, so each counts once */
	__u64 queue_bytes; /* payload on its queue, retransmissions included */
	/* Payload on other queues. The last entry also takes any further ones. */
	struct np_stray strays[NP_GUARD_STRAYS];
	__u64 dropped_bytes;
	__u64 dropped_packets;
};

/* np_grants, by slot. The lane's process maps it, so a grant costs no system call. */
struct np_guard_grant {
	__u64 granted; /* bytes of payload, from the start of the lane */
	__u64 overrun; /* set by the program: the peer has sent past the grant */
};

/* np_queues, by number: a queue with a pool, and what strangers it had. */
struct np_guard_queue {
	__u32 ifindex;
	struct np_flow last_stranger; /* zero if that was not TCP */
	__u64 stranger_packets;
	__u64 stranger_bytes;
	__u64 netns; /* where @ifindex is valid: the inode number of that namespace */
};

#endif
