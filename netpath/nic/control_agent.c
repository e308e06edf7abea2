// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "base/fork.h"
#include "nic/control_agent.h"

#define REQUEST(name, ...) ((struct np_agent_request){ .op = NP_AGENT_##name, __VA_ARGS__ })

struct agent_control {
	struct np_nic_control control;
	struct np_agent agent;
	struct np_guard_grant *grants; /* NULL if the agent has no guard for us */
};

static struct agent_control *agent_control_of(struct np_nic_control *control)
{
	return container_of(control, struct agent_control, control);
}

static int ask(struct np_nic_control *control, struct np_agent_request request, int fd,
	       struct np_agent_reply *reply, struct netpath_error *err)
{
	return np_agent_call(&agent_control_of(control)->agent, request, fd, reply, NULL, err);
}

static bool agent_is_lost(struct np_nic_control *control)
{
	return np_agent_is_lost(&agent_control_of(control)->agent);
}

/* What a lost agent held, it or its successor undoes. */
static int ask_to_undo(struct np_nic_control *control, struct np_agent_request request,
		       struct netpath_error *err)
{
	int ret = ask(control, request, -1, NULL, err);

	return agent_is_lost(control) ? 0 : ret;
}

static void agent_free(struct agent_control *remote)
{
	np_grants_unmap(remote->grants);
	np_agent_disconnect(&remote->agent);
	free(remote);
}

/* Hanging up would do, but the pools' memory is free only once they are unbound. */
static int agent_close(struct np_nic_control *control, struct netpath_error *err)
{
	int ret = ask_to_undo(control, REQUEST(CLOSE), err);

	agent_free(agent_control_of(control));
	return ret;
}

static int agent_claim(struct np_nic_control *control, struct np_claim *claim,
		       struct netpath_error *err)
{
	struct np_agent_reply reply;
	int ret = ask(control, REQUEST(CLAIM), -1, &reply, err);

	if (!ret)
		*claim = (struct np_claim){ .queue = reply.id, .limits = reply.limits };
	return ret;
}

static int agent_bind(struct np_nic_control *control, u32 queue, int dmabuf, u32 page_size,
		      struct np_bound *bound, struct netpath_error *err)
{
	struct np_agent_reply reply;
	int ret = ask(control, REQUEST(BIND, .queue = queue, .page_size = page_size), dmabuf,
		      &reply, err);

	if (!ret)
		*bound = (struct np_bound){ .id = reply.id, .pages_out = reply.value };
	return ret;
}

static void agent_unbind(struct np_nic_control *control, u32 queue)
{
	ask_to_undo(control, REQUEST(UNBIND, .queue = queue), NULL);
}

static int agent_alloc_failures(struct np_nic_control *control, u32 queue, u64 *count)
{
	struct np_agent_reply reply;
	int ret = ask(control, REQUEST(ALLOC_FAILURES, .queue = queue), -1, &reply, NULL);

	if (!ret)
		*count = reply.value;
	return ret;
}

static int agent_add_lane(struct np_nic_control *control, struct np_nic_flow *lane, int fd,
			  u32 queue, struct netpath_error *err)
{
	struct np_guard_grant *grants = agent_control_of(control)->grants;
	struct np_agent_reply reply;
	int ret = ask(control, REQUEST(ADD_LANE, .queue = queue), fd, &reply, err);

	if (ret)
		return ret;
	lane->id = reply.id;
	lane->bpf.grant = grants && reply.value < NP_GUARD_LANES ? &grants[reply.value] : NULL;
	return 0;
}

static void agent_remove_lane(struct np_nic_control *control, struct np_nic_flow *lane)
{
	ask_to_undo(control, REQUEST(REMOVE_LANE, .lane = lane->id), NULL);
	lane->bpf.grant = NULL;
}

static int agent_steer(struct np_nic_control *control, struct np_nic_flow *lane,
		       struct netpath_error *err)
{
	return ask(control, REQUEST(STEER, .lane = lane->id), -1, NULL, err);
}

static int agent_unsteer(struct np_nic_control *control, struct np_nic_flow *lane,
			 struct netpath_error *err)
{
	return ask_to_undo(control, REQUEST(UNSTEER, .lane = lane->id), err);
}

static int agent_check_lane(struct np_nic_control *control, struct np_nic_flow *lane,
			    struct netpath_error *err)
{
	return ask(control, REQUEST(CHECK_LANE, .lane = lane->id), -1, NULL, err);
}

static const struct np_nic_control_ops agent_ops = {
	.close = agent_close,
	.is_lost = agent_is_lost,
	.claim = agent_claim,
	.bind = agent_bind,
	.unbind = agent_unbind,
	.alloc_failures = agent_alloc_failures,
	.add_lane = agent_add_lane,
	.remove_lane = agent_remove_lane,
	.steer = agent_steer,
	.unsteer = agent_unsteer,
	.check_lane = agent_check_lane,
};

static int open_nic(struct agent_control *remote, const struct np_link *link, bool may_restart,
		    struct netpath_error *err)
{
	u32 flags = may_restart ? NP_AGENT_MAY_RESTART : 0;
	int grants = -1, ret;

	ret = np_agent_call(&remote->agent, REQUEST(OPEN, .ifindex = link->ifindex, .flags = flags),
			    -1, NULL, &grants, err);
	if (ret || grants < 0)
		return ret;
	/* The guard drops what is not granted, so there is no going on without the map. */
	remote->grants = np_grants_map(grants);
	if (!remote->grants)
		ret = np_fail_errno(err, "cannot map the grants that the agent passed");
	np_close(grants);
	return ret;
}

int np_agent_control_open(struct np_nic_control **control, const struct np_link *link,
			  bool may_restart, struct netpath_error *err)
{
	struct agent_control *remote = calloc(1, sizeof(*remote));
	int ret;

	if (!remote)
		return np_fail_nomem(err);
	remote->control.ops = &agent_ops;
	ret = np_agent_connect(&remote->agent, np_agent_path(), err);
	if (ret) {
		free(remote);
		return ret;
	}
	ret = open_nic(remote, link, may_restart, err);
	if (ret)
		agent_free(remote);
	else
		*control = &remote->control;
	return ret;
}
