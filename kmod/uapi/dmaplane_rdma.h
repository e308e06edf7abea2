/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The RDMA endpoints of a channel. Documentation/modules.rst is the manual, and
 * the rules at the top of dmaplane.h apply.
 */
#ifndef _UAPI_DMAPLANE_RDMA_H
#define _UAPI_DMAPLANE_RDMA_H

#include "dmaplane_channel.h"

#define DMAPLANE_RDMA_MAX_DEPTH		4096
#define DMAPLANE_RDMA_MAX_RANGES	16
#define DMAPLANE_RDMA_MAX_WINDOWS	1024
#define DMAPLANE_RDMA_PRIVATE_BYTES	48

/* The rights of a window. */
#define DMAPLANE_RDMA_REMOTE_WRITE	0x1U
#define DMAPLANE_RDMA_REMOTE_READ	0x2U

/**
 * struct dmaplane_rdma_addr - an address in the caller's network namespace
 * @family: AF_INET or AF_INET6; zero, with all else, for none
 * @port: in host byte order
 * @scope_id: the interface of a link-local IPv6 address
 * @addr: in network byte order; IPv4 takes the first four bytes
 */
struct dmaplane_rdma_addr {
	__u16 family;
	__u16 port;
	__u32 scope_id;
	__u8 addr[16];
};

/**
 * enum dmaplane_rdma_role - how an endpoint gets its peer
 * @DMAPLANE_RDMA_LISTEN: it has none, but collects requests at local. Port 0
 *	picks a free one. A request whose private data does not start with the
 *	listener's is rejected.
 * @DMAPLANE_RDMA_CONNECT: it connects to remote, from local if that is given
 * @DMAPLANE_RDMA_ACCEPT: it takes the next request that reaches listener
 */
enum dmaplane_rdma_role {
	DMAPLANE_RDMA_LISTEN,
	DMAPLANE_RDMA_CONNECT,
	DMAPLANE_RDMA_ACCEPT,
};

enum dmaplane_rdma_state {
	DMAPLANE_RDMA_LISTENING,
	DMAPLANE_RDMA_CONNECTING,
	DMAPLANE_RDMA_ESTABLISHED,
	DMAPLANE_RDMA_CLOSED,
};

/*
 * Start a send, or a write with an immediate, only when the peer has a receive
 * waiting for it. Both ends of a connection must agree on this.
 */
#define DMAPLANE_RDMA_PACED		0x1U
/*
 * A well-formed command that is refused closes the connection, so that the peer
 * never sees a later one succeed without it.
 */
#define DMAPLANE_RDMA_NO_GAPS		0x2U

/**
 * struct dmaplane_rdma_open - argument of DMAPLANE_IOC_RDMA_OPEN
 * @role: an enum dmaplane_rdma_role
 * @flags: DMAPLANE_RDMA_PACED and DMAPLANE_RDMA_NO_GAPS
 * @listener: for DMAPLANE_RDMA_ACCEPT, else zero
 * @endpoint: out: names the endpoint on this channel; never zero
 * @local: see enum dmaplane_rdma_role; out for a listener
 * @remote: see enum dmaplane_rdma_role
 * @high_watermark: the credits: most work requests on the send queue; 0 for 128
 * @low_watermark: after running out of credits, wait until only this many are
 *	in flight. It must be below @high_watermark; 0 for half of that.
 * @recv_depth: most receives on the receive queue; 0 for 128
 * @private_length: bytes of @private_data
 * @private_data: goes to the peer with the request or the reply
 * @traffic_class: for DMAPLANE_RDMA_CONNECT, else zero. On RoCE it is the IP
 *	header's byte: the DSCP times 4, plus the ECN bits. Up to 255; 0 for the
 *	port's default. The end that accepts takes it from the request.
 * @reserved: zero
 *
 * A listener leaves the flags, watermarks and depth zero. The ioctl does not
 * wait for the peer. Commands may be submitted at once, and wait their turn.
 *
 * Errors: EPROTONOSUPPORT no dmaplane_rdma module, ENODEV or EADDRNOTAVAIL no
 * RDMA device has the local address, EADDRINUSE, ENETUNREACH no route, ENOENT
 * no such listener, EDQUOT over the user's limit.
 */
struct dmaplane_rdma_open {
	__u32 role;
	__u32 flags;
	__u32 listener;
	__u32 endpoint;
	struct dmaplane_rdma_addr local;
	struct dmaplane_rdma_addr remote;
	__u32 high_watermark;
	__u32 low_watermark;
	__u32 recv_depth;
	__u32 private_length;
	__u8 private_data[DMAPLANE_RDMA_PRIVATE_BYTES];
	__u32 traffic_class;
	__u32 reserved[7];
};

/**
 * struct dmaplane_rdma_close - argument of DMAPLANE_IOC_RDMA_CLOSE
 * @endpoint: endpoint to destroy; ENOENT if this channel has none such
 * @reserved: zero
 *
 * When the ioctl returns, the endpoint's windows are closed, nothing of it
 * touches memory, and the commands that had been taken for it have completed,
 * with ECANCELED if they were unfinished. It needs nothing from the peer.
 */
struct dmaplane_rdma_close {
	__u32 endpoint;
	__u32 reserved;
};

/**
 * struct dmaplane_rdma_query - argument of DMAPLANE_IOC_RDMA_QUERY
 * @endpoint: endpoint to describe; all other fields are out
 * @state: an enum dmaplane_rdma_state
 * @error: why it is closed, as a negative errno
 * @windows: windows that are open
 * @local: its address, once known
 * @remote: its peer's address, once known
 * @device: name of the RDMA device, once known
 * @private_data: the peer's, padded with zeros
 * @max_window: bytes that any window may span. Larger ones work where the
 *	buffer's min_chunk allows.
 * @in_flight: work requests on the send queue
 * @max_in_flight: the most there have been
 * @sent_bytes: by completed sends and writes
 * @received_bytes: by completed receives and reads
 * @credit_stalls: times that work had to wait for the low watermark
 * @window_stalls: times that work had to wait for a receive of the peer's
 * @windows_opened: windows that were ever opened
 * @regions_allocated: memory regions that were ever allocated for those
 * @traffic_class: that of its packets, once it is established
 * @reserved: zero
 */
struct dmaplane_rdma_query {
	__u32 endpoint;
	__u32 state;
	__s32 error;
	__u32 windows;
	struct dmaplane_rdma_addr local;
	struct dmaplane_rdma_addr remote;
	char device[64];
	__u8 private_data[DMAPLANE_RDMA_PRIVATE_BYTES];
	__u64 max_window;
	__u32 in_flight;
	__u32 max_in_flight;
	__u64 sent_bytes;
	__u64 received_bytes;
	__u64 credit_stalls;
	__u64 window_stalls;
	__u64 windows_opened;
	__u64 regions_allocated;
	__u32 traffic_class;
	__u32 reserved[3];
};

/* All on a channel. */
#define DMAPLANE_IOC_RDMA_OPEN \
	_IOWR(DMAPLANE_IOC_TYPE, 0x30, struct dmaplane_rdma_open)
#define DMAPLANE_IOC_RDMA_CLOSE \
	_IOW(DMAPLANE_IOC_TYPE, 0x31, struct dmaplane_rdma_close)
#define DMAPLANE_IOC_RDMA_QUERY \
	_IOWR(DMAPLANE_IOC_TYPE, 0x32, struct dmaplane_rdma_query)

#endif /* _UAPI_DMAPLANE_RDMA_H */
