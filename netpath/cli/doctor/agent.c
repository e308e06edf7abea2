// SPDX-License-Identifier: MIT
/* The host's agent, which receives on behalf of a process without privileges. */
#include "cli/doctor/checks.h"
#include "nic/agent.h"

static int try_agent(struct netpath_error *err)
{
	struct np_agent agent;
	int ret = np_agent_connect(&agent, np_agent_path(), err);

	if (!ret)
		np_agent_disconnect(&agent);
	return ret;
}

bool agent_admits_us(void)
{
	return !try_agent(NULL);
}

int agent_probe(const struct np_link *link, bool *leased, struct netpath_error *err)
{
	struct np_agent_request request = { .op = NP_AGENT_PROBE, .ifindex = link->ifindex };
	struct np_agent_reply reply;
	struct np_agent agent;
	int ret;

	*leased = false;
	if (np_agent_connect(&agent, np_agent_path(), NULL))
		return NP_AGENT_ABSENT;
	ret = np_agent_call(&agent, request, -1, &reply, NULL, err);
	np_agent_disconnect(&agent);
	*leased = !ret && reply.value;
	return ret;
}

void check_agent(struct report *report, const struct subject *subject)
{
	struct netpath_error err;
	int ret = try_agent(&err);

	if (!ret)
		report_add(report, STATUS_OK, "the agent at %s serves this user", np_agent_path());
	else if (ret == NP_AGENT_ABSENT)
		finding_fix(
			report_add(report, STATUS_NOTE, "%s", err.message),
			"none is needed with CAP_NET_ADMIN; to receive without, run 'netpath agent' on the host");
	else
		report_error(report, STATUS_NOTE, &err);
}
