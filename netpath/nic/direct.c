// SPDX-License-Identifier: MIT
#include "nic/direct.h"

int np_direct_init(struct np_direct *direct, struct np_overseer *overseer,
		   const struct np_link *link, bool may_restart, struct netpath_error *err)
{
	int ret = np_nic_check_rx(link, err) ?: np_nic_open(&direct->nic, link, may_restart, err);

	if (ret)
		return ret;
	direct->steward.ops = &np_direct_ops;
	np_oversight_start(&direct->oversight, overseer, link);
	return 0;
}

int np_direct_destroy(struct np_direct *direct, struct netpath_error *err)
{
	np_nic_unbind(&direct->nic, direct->bindings, direct->nr_queues);
	np_oversight_stop(&direct->oversight);
	return np_nic_close(&direct->nic, err);
}

int np_direct_open(struct np_steward **steward, struct np_overseer *overseer,
		   const struct np_link *link, bool may_restart, struct netpath_error *err)
{
	struct np_direct *direct = calloc(1, sizeof(*direct));
	int ret;

	if (!direct)
		return np_fail_nomem(err);
	ret = np_direct_init(direct, overseer, link, may_restart, err);
	if (ret)
		free(direct);
	else
		*steward = &direct->steward;
	return ret;
}

static int direct_close(struct np_steward *steward, struct netpath_error *err)
{
	struct np_direct *direct = np_direct_of(steward);
	int ret = np_direct_destroy(direct, err);

	free(direct);
	return ret;
}

static bool direct_is_lost(struct np_steward *steward)
{
	return false;
}

int np_direct_add_queue(struct np_direct *direct, struct np_claim *claim, struct netpath_error *err)
{
	direct->queues[direct->nr_queues++] = claim->queue;
	np_oversight_add_queue(&direct->oversight, claim->queue);
	return np_rx_limits_get(&direct->nic.ethtool, &claim->limits, err);
}

struct np_binding *np_direct_binding(struct np_direct *direct, u32 queue)
{
	for (u32 i = 0; i < direct->nr_queues; i++)
		if (direct->queues[i] == queue)
			return &direct->bindings[i];
	return NULL;
}

static int direct_claim(struct np_steward *steward, struct np_claim *claim,
			struct netpath_error *err)
{
	struct np_direct *direct = np_direct_of(steward);

	claim->queue = NP_ANY_QUEUE;
	return np_nic_claim_queue(&direct->nic, &claim->queue, err) ?:
		       np_direct_add_queue(direct, claim, err);
}

static int direct_bind(struct np_steward *steward, u32 queue, int dmabuf, u32 page_size,
		       struct np_bound *bound, struct netpath_error *err)
{
	struct np_direct *direct = np_direct_of(steward);
	struct np_binding *binding = np_direct_binding(direct, queue);
	int ret = np_nic_bind(&direct->nic, binding, queue, dmabuf, page_size, err);

	if (!ret)
		*bound = (struct np_bound){ binding->id, np_binding_pages_out(binding) };
	return ret;
}

static void direct_unbind(struct np_steward *steward, u32 queue)
{
	struct np_direct *direct = np_direct_of(steward);

	np_nic_unbind(&direct->nic, np_direct_binding(direct, queue), 1);
}

static int direct_alloc_failures(struct np_steward *steward, u32 queue, u64 *count)
{
	return np_queue_alloc_failures(np_direct_of(steward)->nic.ethtool.link.ifindex, queue,
				       count);
}

void np_direct_add_lane(struct np_direct *direct, struct np_ward *lane, int fd,
			const struct np_connection *connection, u32 queue)
{
	lane->rule = (struct np_rule){ .local = connection->local,
				       .remote = connection->remote,
				       .queue = queue,
				       .location = NP_RULE_NOWHERE };
	np_oversight_add_lane(&direct->oversight, &lane->overseen, fd, connection, queue);
}

static int direct_add_lane(struct np_steward *steward, struct np_ward *lane, int fd, u32 queue,
			   struct netpath_error *err)
{
	struct np_connection connection;
	int ret = np_connection_of(&connection, fd);

	if (ret)
		return np_fail(err, ret, "a data connection failed: %s", np_strerror(ret));
	np_direct_add_lane(np_direct_of(steward), lane, fd, &connection, queue);
	return 0;
}

static void direct_remove_lane(struct np_steward *steward, struct np_ward *lane)
{
	np_oversight_remove_lane(&np_direct_of(steward)->oversight, &lane->overseen);
}

static int direct_steer(struct np_steward *steward, struct np_ward *lane, struct netpath_error *err)
{
	return np_nic_steer(&np_direct_of(steward)->nic, &lane->rule, err);
}

static int direct_unsteer(struct np_steward *steward, struct np_ward *lane,
			  struct netpath_error *err)
{
	return np_nic_unsteer(&np_direct_of(steward)->nic, &lane->rule, err);
}

static int direct_check_lane(struct np_steward *steward, struct np_ward *lane,
			     struct netpath_error *err)
{
	return np_nic_check_rule(&np_direct_of(steward)->nic, &lane->rule, err);
}

const struct np_steward_ops np_direct_ops = {
	.close = direct_close,
	.is_lost = direct_is_lost,
	.claim = direct_claim,
	.bind = direct_bind,
	.unbind = direct_unbind,
	.alloc_failures = direct_alloc_failures,
	.add_lane = direct_add_lane,
	.remove_lane = direct_remove_lane,
	.steer = direct_steer,
	.unsteer = direct_unsteer,
	.check_lane = direct_check_lane,
};
