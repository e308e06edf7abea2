/* SPDX-License-Identifier: (GPL-2.0 OR MIT) */
/* What user space tells forward.bpf.c before it is loaded. */
#ifndef NP_BPF_FORWARD_H
#define NP_BPF_FORWARD_H

#include <linux/types.h>

struct np_forward_config {
	__u32 nic_ifindex;
	__u32 pair_ifindex;
	__u32 has_ipv4;
	__u32 has_ipv6;
	__be32 ipv4;
	__be32 ipv6[4];
};

#endif
