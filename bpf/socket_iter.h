/* SPDX-License-Identifier: (GPL-2.0 OR MIT) */
/* What the iterators of socket_iter.bpf.c write. */
#ifndef NP_BPF_SOCKET_ITER_H
#define NP_BPF_SOCKET_ITER_H

#include "guard.h"
#include "tokens.h"

/* np_sockets writes one for each descriptor of a TCP connection. */
struct np_socket_record {
	__u64 cookie;
	__u64 tokens_held;
	__u64 received; /* by TCP, in order */
	struct np_flow flow;
	__u32 netns; /* an inode number */
	__u32 ifindex; /* of the last packet, or zero */
	__u32 queue; /* likewise, or NP_QUEUE_UNKNOWN */
	__u32 pid; /* in the reader's namespace */
	char process[16];
};

/* np_books writes one for each socket that a tracer follows. It knows no process. */
struct np_book_record {
	struct np_socket_record socket;
	struct np_token_counts counts;
};

#endif
