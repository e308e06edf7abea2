// SPDX-License-Identifier: MIT
/*
 * The NIC control of a worker in a container. It is the local one, on the NIC, but
 * takes its queues from the container's leases, and must bind them through the pair.
 */
#include <unistd.h>

#include "agent/container.h"
#include "base/netns.h"

struct tenant {
	struct np_local_control local;
	struct np_nic_control_ops ops;
	struct container *container;
	int netns;
};

struct leased_bind {
	struct np_binding *binding;
	const struct np_link *link;
	u32 queue;
	int dmabuf;
	u32 page_size;
};

static struct tenant *tenant_of(struct np_nic_control *control)
{
	return container_of(control, struct tenant, local.control);
}

static struct lease *lease_of(struct container *container, u32 queue)
{
	struct lease *lease = container->leases;

	while (lease->queue != queue)
		lease++;
	return lease;
}

static int tenant_close(struct np_nic_control *control, struct netpath_error *err)
{
	struct tenant *tenant = tenant_of(control);
	int ret = np_local_destroy(&tenant->local, err);

	for (u32 i = 0; i < tenant->local.nr_queues; i++)
		__atomic_clear(&lease_of(tenant->container, tenant->local.queues[i])->in_use,
			       __ATOMIC_RELEASE);
	close(tenant->netns);
	free(tenant);
	return ret;
}

static int tenant_claim(struct np_nic_control *control, struct np_claim *claim,
			struct netpath_error *err)
{
	struct tenant *tenant = tenant_of(control);
	struct container *container = tenant->container;

	for (u32 i = 0; i < container->nr_leases; i++) {
		if (__atomic_test_and_set(&container->leases[i].in_use, __ATOMIC_ACQUIRE))
			continue;
		claim->queue = container->leases[i].queue;
		return np_local_add_queue(&tenant->local, claim, err);
	}
	return np_fail(
		err, -EBUSY,
		"%s has no free receive queue among the %u that it leases; use fewer, or attach the namespace with more --queues",
		container->pair.inner.name, container->nr_leases);
}

static int bind_inside(void *data, struct netpath_error *err)
{
	const struct leased_bind *bind = data;

	return np_bind_rx(bind->binding, bind->link, bind->queue, bind->dmabuf, bind->page_size,
			  err);
}

static int tenant_bind(struct np_nic_control *control, u32 queue, int dmabuf, u32 page_size,
		       struct np_bound *bound, struct netpath_error *err)
{
	struct tenant *tenant = tenant_of(control);
	struct np_nic *nic = &tenant->local.nic;
	struct np_link link = nic->ethtool.link;
	struct leased_bind bind = { np_local_binding(&tenant->local, queue), &link,
				    lease_of(tenant->container, queue)->inner_queue, dmabuf,
				    page_size };
	int ret;

	/* It keeps the NIC's name, since that is where a refusal has to be cured. */
	link.ifindex = tenant->container->pair.inner.ifindex;
	ret = np_netns_run(tenant->netns, bind_inside, &bind, err);
	if (ret == NP_SPLIT_NOT_EXPLICIT && nic->may_restart)
		ret = np_nic_force_split(nic, err) ?:
			      np_netns_run(tenant->netns, bind_inside, &bind, err);
	if (!ret)
		*bound = (struct np_bound){ bind.binding->id, np_binding_pages_out(bind.binding) };
	return ret;
}

int tenant_open(struct np_nic_control **control, struct container *container, int netns,
		struct np_bpf_state *bpf_state, struct netpath_error *err)
{
	struct tenant *tenant = calloc(1, sizeof(*tenant));
	const struct np_nic *nic = &container->nic;
	int ret;

	ret = tenant ? np_local_init(&tenant->local, bpf_state, &nic->ethtool.link,
				     nic->may_restart, err) :
		       np_fail_nomem(err);
	if (ret) {
		close(netns);
		free(tenant);
		return ret;
	}
	tenant->container = container;
	tenant->netns = netns;
	tenant->ops = np_local_ops;
	tenant->ops.close = tenant_close;
	tenant->ops.claim = tenant_claim;
	tenant->ops.bind = tenant_bind;
	tenant->local.control.ops = &tenant->ops;
	*control = &tenant->local.control;
	return 0;
}
