/* SPDX-License-Identifier: MIT */
/*
 * Keeping sends from a dma-buf within a driver's limit on the fragments of a packet.
 * A driver copies a packet that has too many. It cannot copy from a dma-buf, so it
 * drops the packet, and each retransmission of it.
 *
 * The kernel starts a fragment at each iovec and each page, and TCP may later cut a
 * packet out anywhere in an skb. So the limit has to hold for every run of an MSS.
 * It need not hold across sends, since each has MSG_EOR, after which an skb is neither
 * added to nor merged. Only a short send leaves its skb open for the next.
 *
 * There is no I/O here. An iovec's base is an offset into the dma-buf.
 */
#ifndef NP_FRAGS_H
#define NP_FRAGS_H

#include <sys/socket.h>

#include "base/util.h"

#define NP_FRAGS_MAX 32

/* Ranges of this size seldom exceed a limit, and are never worth a copy. */
#define NP_LONG_RANGE (4 * KiB)

struct np_frags {
	u32 limit; /* 0 if there is none */
	u32 mss; /* the largest that the connection may come to have */
	u32 page_size;

	/* What was sent since the last MSG_EOR that took effect. */
	u64 bytes;
	u64 count;
	u64 starts[NP_FRAGS_MAX]; /* of the latest fragments, in @bytes */
};

/* @max_frags is the driver's: 0, or at least 3. */
void np_frags_init(struct np_frags *frags, u32 max_frags, u32 mtu);

static inline int np_frags_send_flags(const struct np_frags *frags)
{
	return frags->limit ? MSG_EOR : 0;
}

/*
 * Shorten a send to what keeps the limit, and return its length. That is 0 only
 * after a short send; then wait until the kernel is through with all sends.
 */
u64 np_frags_trim(const struct np_frags *frags, struct iovec *iov, size_t *count);

/* The kernel took @sent bytes of a trimmed send. */
void np_frags_sent(struct np_frags *frags, const struct iovec *iov, size_t count, u64 sent);

/* No skb is open any more. */
static inline void np_frags_reset(struct np_frags *frags)
{
	frags->bytes = frags->count = 0;
}

/* Whether a trimmed send is so slight that, if short ranges follow it, all are better gathered. */
bool np_frags_worth_gathering(const struct np_frags *frags, const struct iovec *iov, size_t count);

#endif
