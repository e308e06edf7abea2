// SPDX-License-Identifier: MIT
/* Choosing a port's steward: the agent if it will serve, or else this process. */
#include "path/delegate.h"
#include "path/direct.h"

int np_steward_open(struct np_steward **steward, struct np_overseer *overseer,
		    const struct np_link *link, bool may_restart, struct netpath_error *err)
{
	struct netpath_error refusal;
	int ret;

	if (!np_delegate_open(steward, link, may_restart, &refusal))
		return 0;
	ret = np_direct_open(steward, overseer, link, may_restart, err);
	if (!ret)
		return 0;

	/* Report the failure of whichever was meant to do it. */
	if (ret == -EPERM && refusal.code == NP_AGENT_ABSENT)
		return np_fail(
			err, ret,
			"binding a receive queue of %s needs CAP_NET_ADMIN, and %s; run as root, grant that capability, or start 'netpath agent'",
			link->name, refusal.message);
	if (ret != -EPERM && (refusal.code == NP_AGENT_ABSENT || refusal.code == NP_AGENT_FOREIGN))
		return ret;
	return np_fail(err, refusal.code, "%s", refusal.message);
}
