// SPDX-License-Identifier: GPL-2.0
/*
 * At a NIC's ingress: count each lane's payload by queue, and drop what lies
 * past its grant before a socket can hold on to it. All else passes untouched.
 *
 * It reads only headers, since payload in device memory cannot be read. It uses
 * no kernel type, and so also loads where there is no BTF.
 */
#include <stdbool.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/in6.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>
#include <linux/tcp.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "guard.h"

/* tcx's name for it is newer than the oldest headers that we build with. */
#define NEXT_PROGRAM TC_ACT_UNSPEC

#define IP_FRAGMENT_OFFSET    0x1fff
#define MAX_EXTENSION_HEADERS 4
#define MAX_RACES	      4

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, NP_GUARD_LANES);
	__type(key, struct np_flow);
	__type(value, struct np_guard_lane);
} np_lanes SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, NP_GUARD_LANES);
	__type(key, __u32);
	__type(value, struct np_guard_grant);
} np_grants SEC(".maps");

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(max_entries, NP_GUARD_QUEUES);
	__type(key, __u32);
	__type(value, struct np_guard_queue);
} np_queues SEC(".maps");

struct segment {
	struct np_flow flow;
	__u32 offset; /* of the next header */
	__u32 end; /* of the packet, without the link's padding */
	__u32 seq;
	__u32 length;
};

static __always_inline bool parse_ipv4(struct __sk_buff *skb, struct segment *segment)
{
	struct iphdr ip;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)) || ip.protocol != IPPROTO_TCP ||
	    ip.frag_off & bpf_htons(IP_FRAGMENT_OFFSET))
		return false;
	segment->flow.local[2] = bpf_htonl(0xffff);
	segment->flow.local[3] = ip.daddr;
	segment->flow.remote[2] = bpf_htonl(0xffff);
	segment->flow.remote[3] = ip.saddr;
	segment->offset = ETH_HLEN + ip.ihl * 4;
	/* A packet that GRO has grown past 64 KiB has no length of its own. */
	segment->end = ip.tot_len ? ETH_HLEN + bpf_ntohs(ip.tot_len) : skb->len;
	return true;
}

static __always_inline bool parse_ipv6(struct __sk_buff *skb, struct segment *segment)
{
	struct ipv6_opt_hdr extension;
	struct ipv6hdr ip;
	__u8 next;

	if (bpf_skb_load_bytes(skb, ETH_HLEN, &ip, sizeof(ip)))
		return false;
	__builtin_memcpy(segment->flow.local, &ip.daddr, sizeof(ip.daddr));
	__builtin_memcpy(segment->flow.remote, &ip.saddr, sizeof(ip.saddr));
	segment->offset = ETH_HLEN + sizeof(ip);
	segment->end = ip.payload_len ? segment->offset + bpf_ntohs(ip.payload_len) : skb->len;

	next = ip.nexthdr;
	for (int i = 0; i < MAX_EXTENSION_HEADERS; i++) {
		if (next != IPPROTO_HOPOPTS && next != IPPROTO_ROUTING && next != IPPROTO_DSTOPTS)
			break;
		if (bpf_skb_load_bytes(skb, segment->offset, &extension, sizeof(extension)))
			return false;
		next = extension.nexthdr;
		segment->offset += (extension.hdrlen + 1) * 8;
	}
	return next == IPPROTO_TCP;
}

static __always_inline bool parse(struct __sk_buff *skb, struct segment *segment)
{
	struct tcphdr tcp;
	bool is_tcp = false;

	if (skb->protocol == bpf_htons(ETH_P_IP))
		is_tcp = parse_ipv4(skb, segment);
	else if (skb->protocol == bpf_htons(ETH_P_IPV6))
		is_tcp = parse_ipv6(skb, segment);
	if (!is_tcp || bpf_skb_load_bytes(skb, segment->offset, &tcp, sizeof(tcp)))
		return false;

	segment->offset += tcp.doff * 4;
	segment->flow.local_port = tcp.dest;
	segment->flow.remote_port = tcp.source;
	segment->seq = bpf_ntohl(tcp.seq);
	segment->length = segment->end - segment->offset;
	return segment->offset <= segment->end && segment->end <= skb->len;
}

static __always_inline void count_stranger(struct __sk_buff *skb, __u32 number,
					   const struct np_flow *flow)
{
	struct np_guard_queue *queue = bpf_map_lookup_elem(&np_queues, &number);

	if (!queue)
		return;
	queue->last_stranger = *flow;
	__sync_fetch_and_add(&queue->stranger_packets, 1);
	__sync_fetch_and_add(&queue->stranger_bytes, skb->len);
}

static __always_inline void count_by_queue(struct np_guard_lane *lane, __u32 queue, __u32 length)
{
	struct np_stray *stray = lane->strays;

	if (queue == lane->queue) {
		__sync_fetch_and_add(&lane->queue_bytes, length);
		return;
	}
	for (int i = 1; i < NP_GUARD_STRAYS && stray->bytes && stray->queue != queue; i++)
		stray++;
	stray->queue = queue;
	__sync_fetch_and_add(&stray->bytes, length);
}

/* A lane that strays can be on two CPUs at once. */
static __always_inline void raise_to(__u64 *mark, __u64 seen, __s64 position)
{
	for (int i = 0; i < MAX_RACES && position > (__s64)seen; i++) {
		__u64 was = __sync_val_compare_and_swap(mark, seen, position);

		if (was == seen)
			return;
		seen = was;
	}
}

/*
 * Positions are 64-bit offsets in the lane. TCP keeps a segment within 1 GiB of
 * the furthest byte, so the signed difference to that undoes any wrap-around,
 * and a retransmission lies where the original did.
 */
static __always_inline bool within_grant(struct np_guard_lane *lane, const struct segment *segment)
{
	struct np_guard_grant *grant = bpf_map_lookup_elem(&np_grants, &lane->slot);
	__u64 received = *(volatile __u64 *)&lane->received;
	__s64 start = received + (__s32)(segment->seq - lane->first_seq - (__u32)received);
	__s64 end = start + segment->length;
	__s64 granted;

	if (!grant)
		return true;
	granted = *(volatile __u64 *)&grant->granted;
	if (end <= granted) {
		raise_to(&lane->received, received, end);
		return true;
	}
	/*
	 * A peer that overruns sends a segment with the first byte too many. One
	 * from further out may be a stray or a forgery, and accuses nobody.
	 */
	if (start <= granted)
		grant->overrun = 1;
	return false;
}

SEC("tc")
int np_guard(struct __sk_buff *skb)
{
	/* At ingress this is the queue plus one, or zero if the driver did not say. */
	__u32 queue = skb->queue_mapping - 1;
	struct segment segment = {};
	struct np_guard_lane *lane;

	if (!parse(skb, &segment)) {
		count_stranger(skb, queue, &(struct np_flow){});
		return NEXT_PROGRAM;
	}
	lane = bpf_map_lookup_elem(&np_lanes, &segment.flow);
	if (!lane) {
		count_stranger(skb, queue, &segment.flow);
		return NEXT_PROGRAM;
	}
	if (!segment.length)
		return NEXT_PROGRAM;

	count_by_queue(lane, queue, segment.length);
	if (within_grant(lane, &segment))
		return NEXT_PROGRAM;
	__sync_fetch_and_add(&lane->dropped_packets, 1);
	__sync_fetch_and_add(&lane->dropped_bytes, segment.length);
	return TC_ACT_SHOT;
}

char LICENSE[] SEC("license") = "GPL";
