/* SPDX-License-Identifier: MIT */
/*
 * One process's share of a NIC: receive queues of its own, and the rules that
 * steer connections to them. The first user of a NIC sets it up, the last one
 * restores it unless 'netpath setup' has asked to keep it so, and each repairs
 * what killed ones left behind.
 *
 * The order is claim, bind, steer; and unsteer, unbind, close. All of these
 * block, and the caller serialises them.
 */
#ifndef NP_NIC_H
#define NP_NIC_H

#include "nic/support.h"

#define NP_ANY_QUEUE UINT32_MAX

struct np_nic {
	struct np_ethtool ethtool;
	const struct np_driver *driver;
	struct np_journal journal;
	bool may_restart;
	bool ours[NP_MAX_QUEUES];
	struct np_reset_watch *watch;
	bool was_reset; /* atomic: since the last rule was added */
};

/*
 * Changes nothing but to repair. Without @may_restart nothing is ever done that would
 * interrupt other traffic: a claim or a bind fails instead, and undoing is left to others.
 */
int np_nic_open(struct np_nic *nic, const struct np_link *link, bool may_restart,
		struct netpath_error *err);

/* Gives back the queues, which must be unbound. Frees @nic's resources even on failure. */
int np_nic_close(struct np_nic *nic, struct netpath_error *err);

/* Take @queue, or choose one if it is NP_ANY_QUEUE. The NIC does not notice yet. */
int np_nic_claim_queue(struct np_nic *nic, u32 *queue, struct netpath_error *err);

/* Make the settings that are missing, and move other traffic off all claimed queues at once. */
int np_nic_prepare(struct np_nic *nic, struct netpath_error *err);

/* Prepares the NIC first. */
int np_nic_bind(struct np_nic *nic, struct np_binding *binding, u32 queue, int dmabuf,
		u32 page_size, struct netpath_error *err);
void np_nic_unbind(struct np_nic *nic, struct np_binding *bindings, u32 count);

/* The cure for NP_SPLIT_NOT_EXPLICIT, which np_nic_bind() applies by itself. */
int np_nic_force_split(struct np_nic *nic, struct netpath_error *err);

/*
 * Keep the settings, and RSS off @count queues, when nobody uses them; or with 0, no
 * longer. nic->journal.reserved then says which.
 */
int np_nic_reserve(struct np_nic *nic, u32 count, struct netpath_error *err);
/* Whether it has that many queues to spare. No effect. */
int np_nic_check_reserve(struct np_nic *nic, u32 count, struct netpath_error *err);

int np_nic_steer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err);
int np_nic_unsteer(struct np_nic *nic, struct np_rule *rule, struct netpath_error *err);

/* Fails with the cause if @rule is gone. */
int np_nic_check_rule(struct np_nic *nic, const struct np_rule *rule, struct netpath_error *err);

#endif
