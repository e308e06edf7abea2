/* SPDX-License-Identifier: MIT */
/* Interfaces and their addresses, from rtnetlink. These block briefly. */
#ifndef NP_LINK_H
#define NP_LINK_H

#include <net/if.h>

#include "base/address.h"

enum np_link_kind {
	NP_LINK_PORT, /* or anything else that is not looked into */
	NP_LINK_VLAN,
	NP_LINK_BACKUP_BOND,
	NP_LINK_SPREADING_BOND, /* in any mode but active-backup */
};

struct np_link {
	int ifindex;
	enum np_link_kind kind;
	int lower; /* a VLAN's parent in this namespace, or a bond's active port; else 0 */
	int master;
	char name[IF_NAMESIZE];
	u32 mtu;
	bool up;
	bool running; /* it is up, and has a carrier */
	bool loopback;
	bool noarp;
	bool has_xdp;
	bool netns_immutable;
};

struct np_subnet {
	union np_address address;
	u8 prefix_length;
	int ifindex;
};

int np_link_by_index(struct np_link *link, int ifindex, struct netpath_error *err);
int np_link_by_name(struct np_link *link, const char *name, struct netpath_error *err);
/* Returns how many there are. The caller frees @links in any case. */
int np_links_list(struct np_link **links);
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
