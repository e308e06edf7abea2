/* SPDX-License-Identifier: MIT */
/* Interfaces and their addresses, from rtnetlink. These block briefly. */
#ifndef NP_LINK_H
#define NP_LINK_H

#include <net/if.h>

#include "base/address.h"

struct np_link {
	int ifindex;
	char name[IF_NAMESIZE];
	u32 mtu;
	bool up;
	bool running; /* it is up, and has a carrier */
	bool loopback;
	bool has_xdp;
	bool netns_immutable;
};

struct np_subnet {
	union np_address address;
	u8 prefix_length;
};

int np_link_by_index(struct np_link *link, int ifindex, struct netpath_error *err);
int np_link_by_name(struct np_link *link, const char *name, struct netpath_error *err);
bool np_link_offloads_htb(int ifindex);

/* Fills in up to NP_MAX_ADDRESSES, and returns how many. Link-local ones count only if alone. */
int np_link_subnets(int ifindex, struct np_subnet *subnets);
bool np_subnet_contains(const struct np_subnet *subnet, const union np_address *address);

/* Fills in the interfaces other than @ifindex that are on @subnet, and returns how many. */
#define NP_MAX_SHARERS 32
int np_subnet_sharers(const struct np_subnet *subnet, int ifindex, int sharers[NP_MAX_SHARERS]);

/* Returns an ifindex or a negative errno. */
int np_link_with_address(const union np_address *address);

/* Names this thread's network namespace, as /proc and lsns do; zero without /proc. */
u64 np_netns_inode(void);

#endif
