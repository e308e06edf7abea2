/* SPDX-License-Identifier: MIT */
#ifndef NP_NEIGHBOUR_H
#define NP_NEIGHBOUR_H

/*
 * Packets for a link that has lost its carrier wait 3 s for ARP or ND, and zero-copy ones hold
 * their memory meanwhile. If @ifindex is such a link, fail those look-ups now. That needs
 * CAP_NET_ADMIN, and blocks briefly.
 */
void np_link_drop_unresolved(int ifindex);

#endif
