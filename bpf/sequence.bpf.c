// SPDX-License-Identifier: GPL-2.0
/*
 * Tell the sequence number that a TCP connection expects next. No socket option
 * does so without changing the socket.
 *
 * It is attached to nothing. User space runs it on a made-up frame that holds
 * the question, and so it looks in the caller's network namespace. As a tc
 * program it needs no BTF.
 */
#include <linux/bpf.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "sequence.h"

static __always_inline struct bpf_sock *look_up(struct __sk_buff *skb, const struct np_flow *flow)
{
	struct bpf_sock_tuple tuple = {};

	if (!flow->local[0] && !flow->local[1] && flow->local[2] == bpf_htonl(0xffff)) {
		tuple.ipv4.saddr = flow->remote[3];
		tuple.ipv4.daddr = flow->local[3];
		tuple.ipv4.sport = flow->remote_port;
		tuple.ipv4.dport = flow->local_port;
		return bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv4), BPF_F_CURRENT_NETNS, 0);
	}
	__builtin_memcpy(tuple.ipv6.saddr, flow->remote, sizeof(flow->remote));
	__builtin_memcpy(tuple.ipv6.daddr, flow->local, sizeof(flow->local));
	tuple.ipv6.sport = flow->remote_port;
	tuple.ipv6.dport = flow->local_port;
	return bpf_sk_lookup_tcp(skb, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
}

/* Returns whether there is such a connection, and then leaves the number in cb[0]. */
SEC("tc")
int np_sequence(struct __sk_buff *skb)
{
	struct np_sequence_question question;
	struct bpf_tcp_sock *tcp;
	struct bpf_sock *sk;
	int found = 0;

	if (bpf_skb_load_bytes(skb, 0, &question, sizeof(question)))
		return 0;
	sk = look_up(skb, &question.flow);
	if (!sk)
		return 0;
	tcp = bpf_tcp_sock(sk);
	/* Without the connection, the lookup gives the port's listener. */
	if (tcp && sk->state != BPF_TCP_LISTEN) {
		skb->cb[0] = tcp->rcv_nxt;
		found = 1;
	}
	bpf_sk_release(sk);
	return found;
}

char LICENSE[] SEC("license") = "GPL";
