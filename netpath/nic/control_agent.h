/* SPDX-License-Identifier: MIT */
/* The NIC control that asks the host's agent, and so needs no privilege. */
#ifndef NP_CONTROL_AGENT_H
#define NP_CONTROL_AGENT_H

#include "nic/agent.h"
#include "nic/control.h"

int np_agent_control_open(struct np_nic_control **control, const struct np_link *link,
			  bool may_restart, struct netpath_error *err);

#endif
