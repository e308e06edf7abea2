// SPDX-License-Identifier: GPL-2.0
/*
 * Carry one container's packets between a NIC and its netkit pair, past the
 * host's stack, so that the host needs no forwarding turned on. Like the guard,
 * it reads only headers and needs no BTF.
 */
#include <stdbool.h>
#include <stddef.h>
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/ip.h>
#include <linux/ipv6.h>
#include <linux/pkt_cls.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "forward.h"

/* tcx and netkit number their verdicts as tc does. */
#define NEXT_PROGRAM TC_ACT_UNSPEC

const volatile struct np_forward_config config SEC(".rodata.config");

/* Whether the address at the offset for the packet's family is the container's. */
static __always_inline bool is_containers(struct __sk_buff *skb, __u32 in_ipv4, __u32 in_ipv6)
{
	__be32 ip[4];

	if (config.has_ipv4 && skb->protocol == bpf_htons(ETH_P_IP))
		return !bpf_skb_load_bytes(skb, ETH_HLEN + in_ipv4, ip, sizeof(ip[0])) &&
		       ip[0] == config.ipv4;
	if (config.has_ipv6 && skb->protocol == bpf_htons(ETH_P_IPV6))
		return !bpf_skb_load_bytes(skb, ETH_HLEN + in_ipv6, ip, sizeof(ip)) &&
		       ip[0] == config.ipv6[0] && ip[1] == config.ipv6[1] &&
		       ip[2] == config.ipv6[2] && ip[3] == config.ipv6[3];
	return false;
}

/* At the NIC's ingress, after the guards. A VLAN may use the same address for another host. */
SEC("tc")
int np_forward_in(struct __sk_buff *skb)
{
	if (skb->pkt_type != PACKET_HOST || skb->vlan_present ||
	    !is_containers(skb, offsetof(struct iphdr, daddr), offsetof(struct ipv6hdr, daddr)))
		return NEXT_PROGRAM;
	return bpf_redirect_peer(config.pair_ifindex, 0);
}

/* On what the container sends, which may carry no source address but its own. */
SEC("tc")
int np_forward_out(struct __sk_buff *skb)
{
	if (!is_containers(skb, offsetof(struct iphdr, saddr), offsetof(struct ipv6hdr, saddr)))
		return TC_ACT_SHOT;
	return bpf_redirect_neigh(config.nic_ifindex, NULL, 0, 0);
}

char LICENSE[] SEC("license") = "GPL";
