/* SPDX-License-Identifier: MIT */
/*
 * Which interface a connection uses, and keeping it there. The routing table takes one way
 * to a subnet, however many NICs are on it, so only a socket that is bound to another NIC uses
 * that one. Such a socket also receives only there, which ARP and rp_filter must allow.
 *
 * These block briefly.
 */
#ifndef NP_ROUTING_H
#define NP_ROUTING_H

#include "nic/link.h"
#include "nic/netlink.h"

/* The ifindex by which the connection @fd sends, or a negative errno. */
int np_link_of_socket(int fd);

/* Bind @fd to @ifindex, unless a rule or a more specific route leads elsewhere. */
void np_socket_pin(int fd, int ifindex);

/*
 * Returns 1 if @link shares a subnet with another interface, and 0 if not. Fails, naming the
 * setting, if the host then does not let @link carry its own addresses' traffic.
 */
int np_link_check_sharing(const struct np_link *link, struct netpath_error *err);

/* Where @ifindex leads: its subnets, and the main table's routes through a gateway on it. */
typedef void np_prefix_fn(const struct np_subnet *prefix, void *data);
void np_link_for_each_prefix(int ifindex, np_prefix_fn *fn, void *data);

/* Its socket gets a message whenever those may have changed. */
int np_routes_subscribe(struct np_netlink *events);

#endif
