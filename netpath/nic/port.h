/* SPDX-License-Identifier: MIT */
/*
 * VLANs and bonds, and the ports beneath them. Queues, rules and bindings are a port's, and
 * the kernel passes what it has received into a dma-buf up through both. These block briefly.
 */
#ifndef NP_PORT_H
#define NP_PORT_H

#include "nic/link.h"

#define NP_MAX_PORTS 8

/* The port on which @link receives now, which may be @link itself. So may @port. */
int np_link_port(const struct np_link *link, struct np_link *port, struct netpath_error *err);

/* That port first, and then a bond's backups. Returns how many, at least one. */
int np_link_ports(const struct np_link *link, struct np_link ports[NP_MAX_PORTS],
		  struct netpath_error *err);

/* Whether @link is the interface @ifindex, or is stacked on it at any height. */
bool np_link_lies_on(const struct np_link *link, int ifindex);

/* As np_link_subnets(), followed by those of the interfaces that lie on @ifindex. */
int np_link_subnets_above(int ifindex, struct np_subnet *subnets);

#endif
