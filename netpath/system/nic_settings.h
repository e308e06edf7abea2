/* SPDX-License-Identifier: MIT */
/*
 * The NIC-wide settings that devmem needs. Each is journalled before it is
 * changed. The caller holds the journal's lock.
 */
#ifndef NP_NIC_SETTINGS_H
#define NP_NIC_SETTINGS_H

#include "system/journal.h"

/* Turn on steering and header split. This can restart the NIC. */
int np_settings_apply(const struct np_ethtool *nic, struct np_journal *journal,
		      struct netpath_error *err);

/* Set header split explicitly, where the driver had merely chosen it. */
int np_settings_force_split(const struct np_ethtool *nic, struct np_journal *journal,
			    struct netpath_error *err);

/* Make RSS avoid exactly the journal's claimed queues. */
int np_settings_spread_rss(const struct np_ethtool *nic, struct np_journal *journal,
			   struct netpath_error *err);

/* Undo all of it. What fails stays in the record, for the next user to retry. */
int np_settings_restore(const struct np_ethtool *nic, struct np_journal *journal,
			struct netpath_error *err);

#endif
