/* SPDX-License-Identifier: MIT */
/*
 * The kernel's newer interfaces, under names of our own, because the headers
 * of distributions that we build on predate them.
 */
#ifndef NP_KERNEL_ABI_H
#define NP_KERNEL_ABI_H

#include "base/util.h"

/* The same on every architecture */
#define NP_SYS_CLOSE_RANGE 436

/* Sockets */
#define NP_SO_NETNS_COOKIE    71
#define NP_SO_PEERPIDFD	      77
#define NP_SCM_DEVMEM_LINEAR  78
#define NP_SCM_DEVMEM_DMABUF  79
#define NP_SO_DEVMEM_DONTNEED 80
#define NP_SO_PASSRIGHTS      83
#define NP_MSG_SOCK_DEVMEM    0x2000000

/* What one SO_DEVMEM_DONTNEED takes. It ignores tokens past the second limit. */
#define NP_DONTNEED_RANGES 128
#define NP_DONTNEED_TOKENS 1024

/* recvmsg() leaks this kernel errno when no control message fits. */
#define NP_ETOOSMALL 525

struct np_dmabuf_cmsg {
	u64 offset;
	u32 size;
	u32 token;
	u32 dmabuf_id;
	u32 flags;
};

struct np_token_range {
	u32 start;
	u32 count;
};

/* The generic netlink family "netdev" */
enum {
	NP_NETDEV_PAGE_POOL_GET = 5,
	NP_NETDEV_QUEUE_GET = 10,
	NP_NETDEV_QSTATS_GET = 12,
	NP_NETDEV_BIND_RX = 13,
	NP_NETDEV_BIND_TX = 15,
	NP_NETDEV_QUEUE_CREATE = 16,
};

enum {
	NP_A_PAGE_POOL_IFINDEX = 2,
	NP_A_PAGE_POOL_INFLIGHT = 4,
	NP_A_PAGE_POOL_DMABUF = 7,
};

enum {
	NP_A_QUEUE_ID = 1,
	NP_A_QUEUE_IFINDEX = 2,
	NP_A_QUEUE_TYPE = 3,
	NP_A_QUEUE_DMABUF = 5,
	NP_A_QUEUE_IO_URING = 6,
	NP_A_QUEUE_XSK = 7,
	NP_A_QUEUE_LEASE = 8,
};

enum {
	NP_A_LEASE_IFINDEX = 1,
	NP_A_LEASE_QUEUE = 2,
	NP_A_LEASE_NETNS_ID = 3,
};

enum {
	NP_A_QSTATS_IFINDEX = 1,
	NP_A_QSTATS_QUEUE_TYPE = 2,
	NP_A_QSTATS_QUEUE_ID = 3,
	NP_A_QSTATS_SCOPE = 4,
	NP_A_QSTATS_RX_ALLOC_FAIL = 12,
};

enum {
	NP_A_DMABUF_IFINDEX = 1,
	NP_A_DMABUF_QUEUES = 2,
	NP_A_DMABUF_FD = 3,
	NP_A_DMABUF_ID = 4,
	NP_A_DMABUF_RX_PAGE_SIZE = 5,
};

#define NP_QUEUE_TYPE_RX      0
#define NP_QSTATS_SCOPE_QUEUE 1

/* Links */
#define NP_IFLA_NETNS_IMMUTABLE 67

/* Links of the kind "netkit" */
enum {
	NP_IFLA_NETKIT_PEER_INFO = 1,
	NP_IFLA_NETKIT_POLICY = 3,
	NP_IFLA_NETKIT_PEER_POLICY = 4,
	NP_IFLA_NETKIT_MODE = 5,
};

#define NP_NETKIT_L3   1
#define NP_NETKIT_DROP 2

/* The generic netlink family "ethtool" */
#define NP_A_RINGS_TCP_DATA_SPLIT 11
#define NP_A_RINGS_HDS_THRESH	  17

#define NP_TCP_DATA_SPLIT_UNKNOWN 0
#define NP_TCP_DATA_SPLIT_ENABLED 2

/* The ethtool ioctl */
#define NP_RXH_XFRM_NO_CHANGE 0xff

#endif
