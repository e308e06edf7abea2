// SPDX-License-Identifier: GPL-2.0
/*
 * For a listener with one socket for each worker: send a new connection to the
 * least loaded worker on the node of the NIC that has its address. It refuses
 * nothing; where it makes no choice, the kernel picks a socket by hash.
 *
 * The functions that are not static are so that the verifier checks them once,
 * and not on each turn of a loop.
 */
#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/tcp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "select.h"

#define MAX_RACES 8
#define MAX_COUNT 0xffff
#define FAR	  (1U << 30)

/* By group * NP_SELECT_WORKERS + worker. A socket leaves it when it is closed. */
struct {
	__uint(type, BPF_MAP_TYPE_REUSEPORT_SOCKARRAY);
	__uint(max_entries, (NP_SELECT_GROUPS * NP_SELECT_WORKERS));
	__type(key, __u32);
	__type(value, __u64);
} np_listeners SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct np_selection);
} np_selection SEC(".maps");

static __always_inline struct np_selection *get_selection(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&np_selection, &only);
}

static __always_inline struct np_select_worker *get_worker(__u64 index)
{
	struct np_selection *selection = get_selection();

	return selection ? &selection->workers[index % NP_SELECT_WORKERS] : NULL;
}

/* Every packet without a connection comes here, such as a scan's or a late reset. */
static __always_inline bool opens_connection(struct sk_reuseport_md *md)
{
	struct tcphdr tcp;

	return !bpf_skb_load_bytes(md, 0, &tcp, sizeof(tcp)) && tcp.syn && !tcp.ack && !tcp.rst &&
	       !tcp.fin;
}

static __always_inline long read_destination(struct sk_reuseport_md *md, __be32 ip[4])
{
	if (md->eth_protocol == bpf_htons(ETH_P_IPV6))
		return bpf_skb_load_bytes_relative(md, __builtin_offsetof(struct ipv6hdr, daddr),
						   ip, sizeof(struct in6_addr), BPF_HDR_START_NET);
	ip[2] = bpf_htonl(0xffff);
	return bpf_skb_load_bytes_relative(md, __builtin_offsetof(struct iphdr, daddr), &ip[3],
					   sizeof(ip[3]), BPF_HDR_START_NET);
}

/* This kind of program is not told the interface, so the address stands in for it. */
__noinline int node_of(__be32 ip0, __be32 ip1, __be32 ip2, __be32 ip3)
{
	struct np_selection *selection = get_selection();

	for (__u32 i = 0; selection && i < NP_SELECT_ADDRESSES && i < selection->nr_addresses;
	     i++) {
		const __be32 *ip = selection->addresses[i].ip;

		if (!((ip[0] ^ ip0) | (ip[1] ^ ip1) | (ip[2] ^ ip2) | (ip[3] ^ ip3)))
			return selection->addresses[i].node;
	}
	return NP_SELECT_NO_NODE;
}

static __always_inline union np_select_load aged(__u64 word)
{
	__u16 now = bpf_ktime_get_ns() >> NP_SELECT_EPOCH_SHIFT;
	union np_select_load load = { word };

	if (load.epoch != now) {
		load.earlier = (__u16)(load.epoch + 1) == now ? load.recent : 0;
		load.recent = 0;
		load.epoch = now;
	}
	return load;
}

/* The lowest wins. Ties go to the last worker, since the first has the control connections. */
static __always_inline __u32 rank(const struct np_select_worker *worker, __u32 index,
				  union np_select_load load, int node)
{
	bool far = node != NP_SELECT_NO_NODE && worker->node != NP_SELECT_NO_NODE &&
		   worker->node != node;
	__u32 total = load.held + load.recent + load.earlier;

	return far * FAR + total * NP_SELECT_WORKERS + (NP_SELECT_WORKERS - 1 - index);
}

__noinline __u32 rank_now(__u32 index, int node)
{
	struct np_select_worker *worker = get_worker(index);

	return worker ? rank(worker, index, aged(worker->load.word), node) : ~0U;
}

/* Returns the best worker, with the choice counted, or -1 if another CPU came between. */
__noinline int try_to_choose(__u32 nr_workers, int node)
{
	struct np_select_worker *worker;
	union np_select_load load;
	__u32 best = ~0U, index;
	__u64 seen;

	for (__u32 i = 0; i < NP_SELECT_WORKERS && i < nr_workers; i++) {
		__u32 candidate = rank_now(i, node);

		if (candidate < best)
			best = candidate;
	}
	index = ~best % NP_SELECT_WORKERS;
	worker = get_worker(index);
	if (!worker)
		return -1;
	seen = *(volatile __u64 *)&worker->load.word;
	load = aged(seen);
	if (rank(worker, index, load, node) > best)
		return -1;
	load.recent += load.recent < MAX_COUNT;
	if (__sync_val_compare_and_swap(&worker->load.word, seen, load.word) != seen)
		return -1;
	__sync_fetch_and_add(&worker->chosen, 1);
	return index;
}

/* The kernel accepts only a socket of the group that the packet is for. */
static __always_inline void select_socket(struct sk_reuseport_md *md, __u32 worker)
{
	for (__u32 group = 0; group < NP_SELECT_GROUPS; group++) {
		__u32 key = group * NP_SELECT_WORKERS + worker;

		if (!bpf_sk_select_reuseport(md, &np_listeners, &key, 0))
			return;
	}
}

SEC("sk_reuseport")
int np_select(struct sk_reuseport_md *md)
{
	struct np_selection *selection = get_selection();
	int node, worker = -1;
	__be32 ip[4] = {};

	if (!selection || !selection->nr_workers || !opens_connection(md) ||
	    read_destination(md, ip))
		return SK_PASS;
	node = node_of(ip[0], ip[1], ip[2], ip[3]);
	for (int i = 0; i < MAX_RACES && worker < 0; i++)
		worker = try_to_choose(selection->nr_workers, node);
	if (worker >= 0)
		select_socket(md, worker);
	return SK_PASS;
}

char LICENSE[] SEC("license") = "GPL";
