/* SPDX-License-Identifier: MIT */
/*
 * Where a reset of the NIC puts bound queues back into RSS, other programs' connections
 * land in our pools and cannot be read. So a thread takes the queues out again.
 */
#ifndef NP_NIC_RESET_H
#define NP_NIC_RESET_H

#include "nic/nic.h"

/* Both do nothing if that is so already. */
int np_reset_watch_start(struct np_nic *nic, struct netpath_error *err);
void np_reset_watch_stop(struct np_nic *nic);

#endif
