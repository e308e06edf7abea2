/* SPDX-License-Identifier: (GPL-2.0 OR MIT) */
/* The maps of select.bpf.c, as user space reads and writes them. */
#ifndef NP_BPF_SELECT_H
#define NP_BPF_SELECT_H

#include <linux/types.h>

#define NP_SELECT_WORKERS   64
#define NP_SELECT_GROUPS    9 /* addresses that one listener has sockets on */
#define NP_SELECT_ADDRESSES 64

#define NP_SELECT_NO_NODE (-1)

/* An epoch lasts about two seconds, which outlasts one retransmission. */
#define NP_SELECT_EPOCH_SHIFT 31

/*
 * A worker's load is @held, plus the choices that are under way. Those lapse
 * after the next epoch, since a SYN need not become a connection. It is one word
 * so that a connection can move from one count to the other without being missed
 * or counted twice; both sides change it only by compare-and-swap.
 */
union np_select_load {
	__u64 word;
	struct {
		__u16 held; /* lanes, and accepted connections in their handshake */
		__u16 epoch;
		__u16 recent; /* chosen in @epoch, and not accepted yet */
		__u16 earlier; /* the same for the epoch before it */
	};
};

struct np_select_worker {
	union np_select_load load;
	__u64 chosen; /* how often the program has picked it */
	__s32 node;
	__u32 pad;
};

/* A local address, and the node of its NIC. An IPv4 address is mapped into IPv6. */
struct np_select_address {
	__be32 ip[4];
	__s32 node;
};

/* The one value of np_selection. The listener maps it, and the program does not trust it. */
struct np_selection {
	__u32 nr_workers;
	__u32 nr_addresses;
	struct np_select_worker workers[NP_SELECT_WORKERS];
	struct np_select_address addresses[NP_SELECT_ADDRESSES];
};

#endif
