// SPDX-License-Identifier: MIT
#include "nic/control_local.h"

int np_local_init(struct np_local_control *local, struct np_bpf_state *bpf_state,
		  const struct np_link *link, bool may_restart, struct netpath_error *err)
{
	int ret = np_nic_check_rx(link, err) ?: np_nic_open(&local->nic, link, may_restart, err);

	if (ret)
		return ret;
	local->control.ops = &np_local_ops;
	np_bpf_nic_start(&local->bpf_nic, bpf_state, link);
	return 0;
}

int np_local_destroy(struct np_local_control *local, struct netpath_error *err)
{
	np_nic_unbind(&local->nic, local->bindings, local->nr_queues);
	np_bpf_nic_stop(&local->bpf_nic);
	return np_nic_close(&local->nic, err);
}

int np_local_control_open(struct np_nic_control **control, struct np_bpf_state *bpf_state,
			  const struct np_link *link, bool may_restart, struct netpath_error *err)
{
	struct np_local_control *local = calloc(1, sizeof(*local));
	int ret;

	if (!local)
		return np_fail_nomem(err);
	ret = np_local_init(local, bpf_state, link, may_restart, err);
	if (ret)
		free(local);
	else
		*control = &local->control;
	return ret;
}

static int local_close(struct np_nic_control *control, struct netpath_error *err)
{
	struct np_local_control *local = np_local_control_of(control);
	int ret = np_local_destroy(local, err);

	free(local);
	return ret;
}

static bool local_is_lost(struct np_nic_control *control)
{
	return false;
}

int np_local_add_queue(struct np_local_control *local, struct np_claim *claim,
		       struct netpath_error *err)
{
	local->queues[local->nr_queues++] = claim->queue;
	np_bpf_nic_add_queue(&local->bpf_nic, claim->queue);
	return np_rx_limits_get(&local->nic.ethtool, &claim->limits, err);
}

struct np_binding *np_local_binding(struct np_local_control *local, u32 queue)
{
	for (u32 i = 0; i < local->nr_queues; i++)
		if (local->queues[i] == queue)
			return &local->bindings[i];
	return NULL;
}

static int local_claim(struct np_nic_control *control, struct np_claim *claim,
		       struct netpath_error *err)
{
	struct np_local_control *local = np_local_control_of(control);

	claim->queue = NP_ANY_QUEUE;
	return np_nic_claim_queue(&local->nic, &claim->queue, err) ?:
		       np_local_add_queue(local, claim, err);
}

static int local_bind(struct np_nic_control *control, u32 queue, int dmabuf, u32 page_size,
		      struct np_bound *bound, struct netpath_error *err)
{
	struct np_local_control *local = np_local_control_of(control);
	struct np_binding *binding = np_local_binding(local, queue);
	int ret = np_nic_bind(&local->nic, binding, queue, dmabuf, page_size, err);

	if (!ret)
		*bound = (struct np_bound){ binding->id, np_binding_pages_out(binding) };
	return ret;
}

static void local_unbind(struct np_nic_control *control, u32 queue)
{
	struct np_local_control *local = np_local_control_of(control);

	np_nic_unbind(&local->nic, np_local_binding(local, queue), 1);
}

static int local_alloc_failures(struct np_nic_control *control, u32 queue, u64 *count)
{
	return np_queue_alloc_failures(np_local_control_of(control)->nic.ethtool.link.ifindex,
				       queue, count);
}

void np_local_add_lane(struct np_local_control *local, struct np_nic_flow *lane, int fd,
		       const struct np_connection *connection, u32 queue)
{
	lane->rule = (struct np_rule){ .local = connection->local,
				       .remote = connection->remote,
				       .queue = queue,
				       .location = NP_RULE_NOWHERE };
	np_bpf_nic_add_lane(&local->bpf_nic, &lane->bpf, fd, connection, queue);
}

static int local_add_lane(struct np_nic_control *control, struct np_nic_flow *lane, int fd,
			  u32 queue, struct netpath_error *err)
{
	struct np_connection connection;
	int ret = np_connection_of(&connection, fd);

	if (ret)
		return np_fail(err, ret, "a data connection failed: %s", np_strerror(ret));
	np_local_add_lane(np_local_control_of(control), lane, fd, &connection, queue);
	return 0;
}

static void local_remove_lane(struct np_nic_control *control, struct np_nic_flow *lane)
{
	np_bpf_nic_remove_lane(&np_local_control_of(control)->bpf_nic, &lane->bpf);
}

static int local_steer(struct np_nic_control *control, struct np_nic_flow *lane,
		       struct netpath_error *err)
{
	return np_nic_steer(&np_local_control_of(control)->nic, &lane->rule, err);
}

static int local_unsteer(struct np_nic_control *control, struct np_nic_flow *lane,
			 struct netpath_error *err)
{
	return np_nic_unsteer(&np_local_control_of(control)->nic, &lane->rule, err);
}

static int local_check_lane(struct np_nic_control *control, struct np_nic_flow *lane,
			    struct netpath_error *err)
{
	return np_nic_check_rule(&np_local_control_of(control)->nic, &lane->rule, err);
}

const struct np_nic_control_ops np_local_ops = {
	.close = local_close,
	.is_lost = local_is_lost,
	.claim = local_claim,
	.bind = local_bind,
	.unbind = local_unbind,
	.alloc_failures = local_alloc_failures,
	.add_lane = local_add_lane,
	.remove_lane = local_remove_lane,
	.steer = local_steer,
	.unsteer = local_unsteer,
	.check_lane = local_check_lane,
};
