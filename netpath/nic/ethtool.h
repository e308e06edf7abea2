/* SPDX-License-Identifier: MIT */
/* A NIC's features, rings and RSS table, through ethtool's ioctl and netlink. These block. */
#ifndef NP_ETHTOOL_H
#define NP_ETHTOOL_H

#include "base/kernel_abi.h"
#include "nic/link.h"

#include <linux/ethtool_netlink.h>

#define NP_FEATURE_NTUPLE "rx-ntuple-filter"
#define NP_FEATURE_HW_GRO "rx-gro-hw"

#define NP_MAX_RSS_ENTRIES 4096

struct np_ethtool {
	struct np_link link;
	int fd; /* any socket in the NIC's network namespace */
};

struct np_feature {
	bool active;
	bool changeable;
};

struct np_rings {
	u32 rx;
	u32 rx_jumbo;
	u32 split; /* NP_TCP_DATA_SPLIT_*: the effect, which need not be the setting */
	u32 threshold;
};

struct np_rss {
	u32 size; /* 0 asks np_rss_set() for the default table */
	u32 queue[NP_MAX_RSS_ENTRIES];
};

int np_ethtool_open(struct np_ethtool *nic, const struct np_link *link, struct netpath_error *err);
void np_ethtool_close(struct np_ethtool *nic);

/* One ETHTOOL_* command. Returns 0 or a negative errno. */
int np_ethtool_ioctl(const struct np_ethtool *nic, void *command);

int np_ethtool_driver(const struct np_ethtool *nic, struct ethtool_drvinfo *info);

/* The speed of a link; 0 if it is down, or its driver does not say. */
u32 np_link_megabits(int ifindex);

/* Set the link up or down. Returns whether that changed it. */
bool np_ethtool_switch_link(const struct np_ethtool *nic, bool up);

/* A feature that the kernel does not know is inactive and fixed. */
int np_feature_get(const struct np_ethtool *nic, const char *name, struct np_feature *feature,
		   struct netpath_error *err);
int np_feature_set(const struct np_ethtool *nic, const char *name, bool active,
		   struct netpath_error *err);

/* 1 or 0, or a negative errno if the driver has no such flag. */
int np_private_flag_get(const struct np_ethtool *nic, const char *name);

/* Whether the NIC does the checksumming and gathering that unreadable payload needs. */
int np_check_offloads(const struct np_ethtool *nic, bool sends, struct netpath_error *err);

int np_rings_get(const struct np_ethtool *nic, struct np_rings *rings, struct netpath_error *err);
int np_rings_set_split(const struct np_ethtool *nic, u32 split, struct netpath_error *err);
int np_rings_set_threshold(const struct np_ethtool *nic, u32 threshold, struct netpath_error *err);

int np_rss_get(const struct np_ethtool *nic, struct np_rss *rss, struct netpath_error *err);
int np_rss_set(const struct np_ethtool *nic, const struct np_rss *rss, struct netpath_error *err);
bool np_rss_uses(const struct np_rss *rss, u32 queue);

#endif
