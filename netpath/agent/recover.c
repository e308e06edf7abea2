// SPDX-License-Identifier: MIT
/* Bindings and BPF links end with a killed agent. Pairs, rules and settings do not. */
#include "agent/agent.h"
#include "agent/usage.h"

static void delete_pair(struct agent *agent, const struct np_link *link)
{
	int ret;

	if (!container_made_link(link))
		return;
	ret = np_netkit_delete(link->ifindex);
	if (ret)
		np_log(&agent->log, NETPATH_LOG_WARNING, "cannot delete %s: %s", link->name,
		       np_strerror(ret));
	else
		np_log(&agent->log, NETPATH_LOG_WARNING,
		       "deleted %s, which an earlier agent left; attach its namespace again",
		       link->name);
}

/* A user that comes and goes repairs, and restores the NIC if it is the last. */
static void repair_nic(struct agent *agent, const struct np_link *link)
{
	struct netpath_error err;
	struct usage usage;
	struct np_nic nic;

	usage_read(&usage, agent->netns, link->ifindex);
	if (!usage_is_stale(&usage))
		return;
	if (np_nic_open(&nic, link, agent->may_restart, &err) || np_nic_close(&nic, &err))
		np_log(&agent->log, NETPATH_LOG_WARNING, "cannot repair %s: %s", link->name,
		       err.message);
	else
		np_log(&agent->log, NETPATH_LOG_INFO, "cleared what a killed process left on %s",
		       link->name);
}

static void for_each_link(struct agent *agent,
			  void (*visit)(struct agent *, const struct np_link *))
{
	struct if_nameindex *names = if_nameindex();
	struct np_link link;

	if (!names)
		return;
	for (size_t i = 0; names[i].if_index; i++)
		if (!np_link_by_index(&link, (int)names[i].if_index, NULL))
			visit(agent, &link);
	if_freenameindex(names);
}

void agent_recover(struct agent *agent)
{
	/* A queue stays claimed for as long as a pair leases it. */
	for_each_link(agent, delete_pair);
	for_each_link(agent, repair_nic);
}
