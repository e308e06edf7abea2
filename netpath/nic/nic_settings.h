/* SPDX-License-Identifier: MIT */
/*
 * The NIC-wide settings that devmem needs. Each is journalled before it is
 * changed, and none is written that is right already, since any write can
 * restart the NIC. The caller holds the journal's lock.
 */
#ifndef NP_NIC_SETTINGS_H
#define NP_NIC_SETTINGS_H

#include "nic/nic.h"

/* Turn on steering and header split; without nic->may_restart, only check the former. */
int np_settings_apply(struct np_nic *nic, struct netpath_error *err);

/* Set header split explicitly, where the driver had merely chosen it. */
int np_settings_force_split(struct np_nic *nic, struct netpath_error *err);

/* Undo those two. What fails stays in the record, for the next user to retry. */
int np_settings_restore(struct np_nic *nic, struct netpath_error *err);

static inline bool np_rss_may_change(const struct np_nic *nic)
{
	return nic->may_restart || !nic->driver->rss_interrupts;
}

/* If someone else has written the table, theirs stays. Call this before freeing a queue. */
void np_rss_accept_changes(struct np_nic *nic);

/* Take the claimed and reserved queues out of RSS. Returns whether any was in it. */
int np_rss_avoid_queues(struct np_nic *nic, struct netpath_error *err);

/* Put back those that are no longer claimed or reserved. */
int np_rss_return_queues(struct np_nic *nic, struct netpath_error *err);

#endif
