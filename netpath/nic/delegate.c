// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "nic/delegate.h"

#define REQUEST(name, ...) ((struct np_agent_request){ .op = NP_AGENT_##name, __VA_ARGS__ })

struct delegate {
	struct np_steward steward;
	struct np_agent agent;
	struct np_guard_grant *grants; /* NULL if the agent has no guard for us */
};

static struct delegate *delegate_of(struct np_steward *steward)
{
	return container_of(steward, struct delegate, steward);
}

static int ask(struct np_steward *steward, struct np_agent_request request, int fd,
	       struct np_agent_reply *reply, struct netpath_error *err)
{
	return np_agent_call(&delegate_of(steward)->agent, request, fd, reply, NULL, err);
}

static bool delegate_is_lost(struct np_steward *steward)
{
	return np_agent_is_lost(&delegate_of(steward)->agent);
}

/* What a lost agent held, it or its successor undoes. */
static int ask_to_undo(struct np_steward *steward, struct np_agent_request request,
		       struct netpath_error *err)
{
	int ret = ask(steward, request, -1, NULL, err);

	return delegate_is_lost(steward) ? 0 : ret;
}

static void delegate_free(struct delegate *delegate)
{
	np_grants_unmap(delegate->grants);
	np_agent_disconnect(&delegate->agent);
	free(delegate);
}

/* Hanging up would do, but the pools' memory is free only once they are unbound. */
static int delegate_close(struct np_steward *steward, struct netpath_error *err)
{
	int ret = ask_to_undo(steward, REQUEST(CLOSE), err);

	delegate_free(delegate_of(steward));
	return ret;
}

static int delegate_claim(struct np_steward *steward, struct np_claim *claim,
			  struct netpath_error *err)
{
	struct np_agent_reply reply;
	int ret = ask(steward, REQUEST(CLAIM), -1, &reply, err);

	if (!ret)
		*claim = (struct np_claim){ .queue = reply.id, .limits = reply.limits };
	return ret;
}

static int delegate_bind(struct np_steward *steward, u32 queue, int dmabuf, u32 page_size,
			 struct np_bound *bound, struct netpath_error *err)
{
	struct np_agent_reply reply;
	int ret = ask(steward, REQUEST(BIND, .queue = queue, .page_size = page_size), dmabuf,
		      &reply, err);

	if (!ret)
		*bound = (struct np_bound){ .id = reply.id, .pages_out = reply.value };
	return ret;
}

static void delegate_unbind(struct np_steward *steward, u32 queue)
{
	ask_to_undo(steward, REQUEST(UNBIND, .queue = queue), NULL);
}

static int delegate_alloc_failures(struct np_steward *steward, u32 queue, u64 *count)
{
	struct np_agent_reply reply;
	int ret = ask(steward, REQUEST(ALLOC_FAILURES, .queue = queue), -1, &reply, NULL);

	if (!ret)
		*count = reply.value;
	return ret;
}

static int delegate_add_lane(struct np_steward *steward, struct np_ward *lane, int fd, u32 queue,
			     struct netpath_error *err)
{
	struct np_guard_grant *grants = delegate_of(steward)->grants;
	struct np_agent_reply reply;
	int ret = ask(steward, REQUEST(ADD_LANE, .queue = queue), fd, &reply, err);

	if (ret)
		return ret;
	lane->id = reply.id;
	lane->overseen.grant = grants && reply.value < NP_GUARD_LANES ? &grants[reply.value] : NULL;
	return 0;
}

static void delegate_remove_lane(struct np_steward *steward, struct np_ward *lane)
{
	ask_to_undo(steward, REQUEST(REMOVE_LANE, .lane = lane->id), NULL);
	lane->overseen.grant = NULL;
}

static int delegate_steer(struct np_steward *steward, struct np_ward *lane,
			  struct netpath_error *err)
{
	return ask(steward, REQUEST(STEER, .lane = lane->id), -1, NULL, err);
}

static int delegate_unsteer(struct np_steward *steward, struct np_ward *lane,
			    struct netpath_error *err)
{
	return ask_to_undo(steward, REQUEST(UNSTEER, .lane = lane->id), err);
}

static int delegate_check_lane(struct np_steward *steward, struct np_ward *lane,
			       struct netpath_error *err)
{
	return ask(steward, REQUEST(CHECK_LANE, .lane = lane->id), -1, NULL, err);
}

static const struct np_steward_ops delegate_ops = {
	.close = delegate_close,
	.is_lost = delegate_is_lost,
	.claim = delegate_claim,
	.bind = delegate_bind,
	.unbind = delegate_unbind,
	.alloc_failures = delegate_alloc_failures,
	.add_lane = delegate_add_lane,
	.remove_lane = delegate_remove_lane,
	.steer = delegate_steer,
	.unsteer = delegate_unsteer,
	.check_lane = delegate_check_lane,
};

static int open_port(struct delegate *delegate, const struct np_link *link, bool may_restart,
		     struct netpath_error *err)
{
	u32 flags = may_restart ? NP_AGENT_MAY_RESTART : 0;
	int grants = -1, ret;

	ret = np_agent_call(&delegate->agent,
			    REQUEST(OPEN, .ifindex = link->ifindex, .flags = flags), -1, NULL,
			    &grants, err);
	if (ret || grants < 0)
		return ret;
	/* The guard drops what is not granted, so there is no going on without the map. */
	delegate->grants = np_grants_map(grants);
	if (!delegate->grants)
		ret = np_fail_errno(err, "cannot map the grants that the agent passed");
	close(grants);
	return ret;
}

int np_delegate_open(struct np_steward **steward, const struct np_link *link, bool may_restart,
		     struct netpath_error *err)
{
	struct delegate *delegate = calloc(1, sizeof(*delegate));
	int ret;

	if (!delegate)
		return np_fail_nomem(err);
	delegate->steward.ops = &delegate_ops;
	ret = np_agent_connect(&delegate->agent, np_agent_path(), err);
	if (ret) {
		free(delegate);
		return ret;
	}
	ret = open_port(delegate, link, may_restart, err);
	if (ret)
		delegate_free(delegate);
	else
		*steward = &delegate->steward;
	return ret;
}
