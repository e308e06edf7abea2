/* SPDX-License-Identifier: MIT */
/*
 * One process's share of a NIC: receive queues of its own, and the rules that
 * steer connections to them. The first user of a NIC sets it up, the last one
 * restores it, and each repairs what killed ones left behind.
 *
 * The order is claim, bind, steer; and unsteer, unbind, close. All of these
 * block, and the caller serialises them.
 */
#ifndef NP_NIC_H
#define NP_NIC_H

#include "system/journal.h"

#define NP_ANY_QUEUE UINT32_MAX

struct np_nic {
	struct np_ethtool ethtool;
	struct np_journal journal;
	bool may_restart;
	bool ours[NP_MAX_QUEUES];
};

/* Changes nothing but to repair. Without @may_restart only RSS and rules ever change. */
int np_nic_open(struct np_nic *nic, const struct np_link *link, bool may_restart,
		struct netpath_error *err);

/* Gives back the queues, which must be unbound. Frees @nic's resources even on failure. */
int np_nic_close(struct np_nic *nic, struct netpath_error *err);

/* Whether the NIC could receive with devmem once it is set up, or send. No effect. */
int np_nic_check_rx(const struct np_link *link, struct netpath_error *err);
int np_nic_check_tx(const struct np_link *link, struct netpath_error *err);

/* Take @queue, or choose one if it is NP_ANY_QUEUE, and move other traffic off it. */
int np_nic_claim_queue(struct np_nic *nic, u32 *queue, struct netpath_error *err);

int np_nic_bind(struct np_nic *nic, struct np_binding *binding, u32 queue, int dmabuf,
		u32 page_size, struct netpath_error *err);

/* The cure for NP_SPLIT_NOT_EXPLICIT, which np_nic_bind() applies by itself. */
int np_nic_force_split(struct np_nic *nic, struct netpath_error *err);

int np_nic_steer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err);
int np_nic_unsteer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err);

#endif
