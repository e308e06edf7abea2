/* SPDX-License-Identifier: MIT */
/* Whether a NIC can do devmem TCP, found out without changing anything. These block. */
#ifndef NP_SUPPORT_H
#define NP_SUPPORT_H

#include "nic/journal.h"

/* All that stands in the way of receiving once the NIC is set up, or of sending. */
int np_nic_check_rx(const struct np_link *link, struct netpath_error *err);
int np_nic_check_tx(const struct np_link *link, struct netpath_error *err);

/*
 * The first half of np_nic_check_rx(): the kernel, the driver and the card, and only then
 * our privileges. -EOPNOTSUPP means that no setting will help.
 */
int np_check_driver_rx(const struct np_ethtool *nic, struct netpath_error *err);

/* The other half: the link, and the settings that netpath leaves to the administrator. */
int np_check_settings_rx(const struct np_ethtool *nic, struct netpath_error *err);

/* Whether passing those checks means that a bind will work. If not, only a bind shows. */
bool np_rx_is_certain(const struct np_ethtool *nic);

/* Whether flows can be steered, now or once a feature is turned on. */
int np_check_steering(const struct np_ethtool *nic, struct netpath_error *err);

/* Whether accelerated RFS stays off once flow steering is on, as far as /sys shows. */
int np_check_arfs(const struct np_ethtool *nic, struct netpath_error *err);

/* What to do about @missing receive queues, as the second part of a message. */
#define NP_ADVICE_TEXT 128
const char *np_advise_queues(const struct np_ethtool *nic, u32 missing, char text[NP_ADVICE_TEXT]);

#endif
