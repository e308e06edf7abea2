/* SPDX-License-Identifier: MIT */
/* What differs between NIC drivers, and the kernel does not tell. */
#ifndef NP_DRIVER_H
#define NP_DRIVER_H

#include "nic/ethtool.h"

/* What a receive queue takes from its pool: @bytes in pages of any size, and @pages. */
struct np_posted {
	u64 bytes;
	u64 pages;
};

static inline u64 np_posted_pages(const struct np_posted *posted, u64 page_size)
{
	return DIV_ROUND_UP(posted->bytes, page_size) + posted->pages;
}

struct np_private_flag {
	const char *name;
	bool on;
};

struct np_driver {
	const char *name; /* as 'ethtool -i' gives it; NULL for one that is not in the table */
	const char *since; /* the first Linux in which it can receive, if that is known */

	/* What receiving takes, beyond what the kernel checks. */
	struct np_private_flag flags[3];
	bool firmware_decides; /* only a bind shows whether the card can */
	bool needs_hw_gro;
	bool reports_split; /* as on or off, on every card that can split */
	bool rules_ignore_ntuple;
	bool accelerates_rfs; /* while the ntuple feature is on */
	bool refuses_htb; /* if it is offloaded */
	bool refuses_switchdev;

	/* What stops the NIC's other traffic, beside a change of features or rings. */
	bool bind_interrupts;
	bool bind_interrupts_rules; /* only the flows that any rule steers */
	bool rss_interrupts;

	bool reset_clears_rss;
	/* It refuses to restart a queue while down, in a way that makes the kernel warn. */
	bool unbinds_only_up;

	/* Payload fragments that one packet on the wire may span; 0 if the stack's limit holds. */
	u32 max_frags;

	/* Receive pages: the largest that it takes, and that we choose. 0 is the base page. */
	u32 max_page_size;
	u32 auto_page_size;
	struct np_posted (*posted)(const struct np_rings *rings, u32 mtu);
};

/* What sizes the pool of a receive queue. A page size of 0 is the base page. */
struct np_rx_limits {
	struct np_posted posted;
	u32 max_page_size;
	u32 auto_page_size;
};

/* Never NULL: for a driver that is not in the table, the worst is assumed. These block briefly. */
const struct np_driver *np_driver_find(const struct np_ethtool *nic);
const struct np_driver *np_driver_of(const struct np_link *link);

int np_rx_limits_get(const struct np_ethtool *nic, struct np_rx_limits *limits,
		     struct netpath_error *err);

#endif
