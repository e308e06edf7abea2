/* SPDX-License-Identifier: MIT */
/* Looking a TCP connection up without holding its socket, with sock_diag. These block. */
#ifndef NP_DIAG_H
#define NP_DIAG_H

#include "base/address.h"
#include "nic/netlink.h"

struct np_connection {
	union np_address local;
	union np_address remote;
	int bound_ifindex; /* or 0 */
	u64 cookie;
};

struct np_connection_state {
	u8 state; /* TCP_ESTABLISHED and the like */
	u32 uid;
};

/* Describe the connected socket @fd. */
int np_connection_of(struct np_connection *connection, int fd);

/* It sees the network namespace in which it was opened. */
int np_diag_open(struct np_netlink *diag);

/* -ENOENT unless packets with these addresses would reach the socket with this cookie. */
int np_diag_find(struct np_netlink *diag, const struct np_connection *connection,
		 struct np_connection_state *found);

/* Who owns the other end of @fd. -ENOENT unless that is open, and in this network namespace. */
int np_diag_peer_uid(int fd, u32 *uid);

#endif
