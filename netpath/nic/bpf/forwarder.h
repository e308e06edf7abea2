/* SPDX-License-Identifier: MIT */
/* Forwarding between a NIC and a netkit pair while it is open, by bpf/forward.bpf.c. Blocks. */
#ifndef NP_FORWARDER_H
#define NP_FORWARDER_H

#include "nic/link.h"

struct np_forwarder;

/* @pair is the ifindex of the outer end. @subnets has at most one address of each family. */
int np_forwarder_open(struct np_forwarder **forwarder, int nic, int pair,
		      const struct np_subnet *subnets, u32 count, struct netpath_error *err);
/* Takes NULL. */
void np_forwarder_close(struct np_forwarder *forwarder);

#endif
