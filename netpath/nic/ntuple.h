/* SPDX-License-Identifier: MIT */
/* ntuple rules, each of which steers one TCP connection to a queue. These block. */
#ifndef NP_NTUPLE_H
#define NP_NTUPLE_H

#include "nic/ethtool.h"

#define NP_RULE_NOWHERE RX_CLS_LOC_ANY

struct np_rule {
	union np_address local;
	union np_address remote; /* zero address or port: any */
	u32 queue;
	u32 location; /* NP_RULE_NOWHERE until it is added */
};

/* Never overwrites a rule, nor widens this one. Fails with -ENOSPC if the table is full. */
int np_rule_add(const struct np_ethtool *nic, struct np_rule *rule, struct netpath_error *err);

/* Whether the rule is still where it was added. */
bool np_rule_present(const struct np_ethtool *nic, const struct np_rule *rule);

/* Deletes the rule wherever it is, and never another. Absence is no error. */
int np_rule_delete(const struct np_ethtool *nic, const struct np_rule *rule);

/* The rules in the table, and its size, which is 0 if the driver does not tell. */
int np_rules_count(const struct np_ethtool *nic, u32 *used, u32 *size);

/* Sets targeted[queue], for queues below @count, where any rule sends traffic. */
void np_rules_targets(const struct np_ethtool *nic, bool *targeted, u32 count);

#endif
