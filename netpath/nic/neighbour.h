/* SPDX-License-Identifier: MIT */
/*
 * Packets for a link that has lost its carrier wait 3 s for ARP or ND, and zero-copy ones hold
 * their memory meanwhile. These fail the look-ups of such a link now, and leave any other alone.
 */
#ifndef NP_NEIGHBOUR_H
#define NP_NEIGHBOUR_H

#include "nic/link.h"

/* Returns false if that takes CAP_NET_ADMIN, which this process lacks. Blocks briefly. */
bool np_link_drop_unresolved(int ifindex);

/* The same, through the agent if need be. Returns as np_agent_tell(). */
int np_link_release_packets(const struct np_link *link);

#endif
