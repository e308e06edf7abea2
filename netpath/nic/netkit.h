/* SPDX-License-Identifier: MIT */
/*
 * netkit pairs, whose inner end lies in another network namespace and can lease
 * a NIC's receive queues. They carry IP without ARP, and drop whatever no BPF
 * program forwards. These block.
 */
#ifndef NP_NETKIT_H
#define NP_NETKIT_H

#include "nic/link.h"

struct np_netkit {
	int outer; /* the ifindex in our namespace */
	struct np_link inner;
	int home; /* the number by which the other namespace knows ours */
};

/* The inner end goes to the namespace @netns, and stays down. */
int np_netkit_create(struct np_netkit *pair, const char *outer_name, int netns,
		     const char *inner_name, u32 mtu, u32 max_leases, struct netpath_error *err);

/* Takes both ends. This is the only way to end a lease. */
int np_netkit_delete(int outer);

/* The rest must be called in the inner end's namespace. */

/* Returns the number that @queue of our namespace's @nic has at the inner end. */
int np_netkit_lease(const struct np_netkit *pair, const struct np_link *nic, u32 queue,
		    struct netpath_error *err);

/* Bring the inner end up, with the addresses and a default route for each. */
int np_netkit_start(const struct np_netkit *pair, const struct np_subnet *subnets, u32 count,
		    struct netpath_error *err);

#endif
