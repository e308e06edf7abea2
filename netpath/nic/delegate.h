/* SPDX-License-Identifier: MIT */
/* The steward that asks the host's agent, and so needs no privilege. */
#ifndef NP_DELEGATE_H
#define NP_DELEGATE_H

#include "nic/agent.h"
#include "nic/steward.h"

int np_delegate_open(struct np_steward **steward, const struct np_link *link, bool may_restart,
		     struct netpath_error *err);

#endif
