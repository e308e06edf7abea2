/* SPDX-License-Identifier: (GPL-2.0 OR MIT) */
/* The map of tokens.bpf.c, as user space reads it. */
#ifndef NP_BPF_TOKENS_H
#define NP_BPF_TOKENS_H

#include <linux/types.h>

#define NP_HOLD_BUCKETS 26

/*
 * The kernel reuses the lowest free token, so this many can be held and all be
 * timed. It cannot store more than 8 KiB with a socket, its own header included.
 */
#define NP_TIMED_TOKENS 1920

struct np_token_counts {
	__u64 handed;
	__u64 returned;
	/* Bucket n: held for under 2^n microseconds, and in no earlier one. The last: the rest. */
	__u64 held_for[NP_HOLD_BUCKETS];
	__u64 held_us; /* the sum over the tokens in those buckets */
};

/* np_tokens, stored with each socket and freed with it. */
struct np_token_book {
	struct np_token_counts counts;
	__u32 handed_at[NP_TIMED_TOKENS]; /* by token, in microseconds; zero if not held */
};

#endif
