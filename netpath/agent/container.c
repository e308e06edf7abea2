// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "agent/container.h"
#include "agent/namespace.h"
#include "base/netns.h"

#define PAIR_PREFIX "netpath-"

/* A runtime detaches right after it has killed the workers. */
#define DETACH_WAIT (3 * NSEC_PER_SEC)

void containers_init(struct containers *containers, const struct np_log *log)
{
	*containers = (struct containers){ .log = log };
	pthread_mutex_init(&containers->lock, NULL);
	list_init(&containers->list);
}

bool container_made_link(const struct np_link *link)
{
	struct ethtool_drvinfo info;
	struct np_ethtool ethtool;
	bool is_netkit;

	if (strncmp(link->name, PAIR_PREFIX, strlen(PAIR_PREFIX)) != 0 ||
	    np_ethtool_open(&ethtool, link, NULL))
		return false;
	is_netkit = !np_ethtool_driver(&ethtool, &info) && !strcmp(info.driver, "netkit");
	np_ethtool_close(&ethtool);
	return is_netkit;
}

bool container_has_address(const struct container *container, const union np_address *address)
{
	for (u32 i = 0; i < container->nr_subnets; i++)
		if (np_address_same_ip(&container->subnets[i].address, address))
			return true;
	return false;
}

static bool is_taken(struct containers *containers, const union np_address *address)
{
	struct container *other;

	list_for_each_entry(other, &containers->list, node)
		if (container_has_address(other, address))
			return true;
	return np_link_with_address(address) >= 0;
}

static int take_address(struct containers *containers, struct container *container, int family,
			const u8 *ip, u32 prefix_length, struct netpath_error *err)
{
	struct np_subnet subnet = { .prefix_length = prefix_length };
	struct np_host_port name;

	np_address_init(&subnet.address, family, ip, 0);
	if (np_address_is_wildcard(&subnet.address))
		return 0;
	np_address_name(&subnet.address, &name);
	if (is_taken(containers, &subnet.address))
		return np_fail(
			err, -EADDRINUSE,
			"%s belongs to the host or to another container; choose another address",
			name.host);
	container->subnets[container->nr_subnets++] = subnet;
	return 0;
}

static int take_addresses(struct containers *containers, struct container *container,
			  const struct np_attachment *wanted, struct netpath_error *err)
{
	int ret;

	ret = take_address(containers, container, AF_INET, wanted->ipv4, wanted->ipv4_prefix, err) ?:
		      take_address(containers, container, AF_INET6, wanted->ipv6,
				   wanted->ipv6_prefix, err);
	if (!ret && !container->nr_subnets)
		return np_fail(err, -EINVAL,
			       "a container needs an address; give it one with --address");
	return ret;
}

static int claim_queues(struct container *container, u32 count, struct netpath_error *err)
{
	int ret = 0;

	while (!ret && container->nr_leases < count) {
		struct lease *lease = &container->leases[container->nr_leases++];

		lease->queue = NP_ANY_QUEUE;
		ret = np_nic_claim_queue(&container->nic, &lease->queue, err);
	}
	/* Now, since whoever is in the container could bind a leased queue. */
	return ret ?: np_nic_prepare(&container->nic, err);
}

/* In the container's namespace. */
static int furnish(void *data, struct netpath_error *err)
{
	struct container *container = data;

	for (u32 i = 0; i < container->nr_leases; i++) {
		struct lease *lease = &container->leases[i];
		int ret = np_netkit_lease(&container->pair, &container->nic.ethtool.link,
					  lease->queue, err);

		if (ret < 0)
			return ret;
		lease->inner_queue = ret;
	}
	return np_netkit_start(&container->pair, container->subnets, container->nr_subnets, err);
}

static int connect_pair(struct containers *containers, struct container *container, int netns,
			const char *inner_name, struct netpath_error *err)
{
	const struct np_link *link = &container->nic.ethtool.link;
	char name[IF_NAMESIZE];
	int ret;

	snprintf(name, sizeof(name), PAIR_PREFIX "%u", containers->serial++ % 10000000);
	ret = np_netkit_create(&container->pair, name, netns, inner_name, link->mtu,
			       container->nr_leases, err);
	if (ret) {
		container->pair.outer = 0;
		return ret;
	}
	return np_netns_run(netns, furnish, container, err) ?:
		       np_forwarder_open(&container->forwarder, link->ifindex,
					 container->pair.outer, container->subnets,
					 container->nr_subnets, err);
}

static void dismantle(struct containers *containers, struct container *container)
{
	struct netpath_error err;

	np_forwarder_close(container->forwarder);
	if (container->pair.outer && np_netkit_delete(container->pair.outer))
		np_log(containers->log, NETPATH_LOG_WARNING,
		       "cannot delete the netkit pair with index %d; the next start of the agent does",
		       container->pair.outer);
	if (np_nic_close(&container->nic, &err))
		np_log(containers->log, NETPATH_LOG_WARNING,
		       "%s was not restored (%s); 'netpath doctor --fix' tries again",
		       container->nic.ethtool.link.name, err.message);
}

static int build(struct containers *containers, struct container *container, int netns,
		 const struct np_link *link, const struct np_attachment *wanted, bool may_restart,
		 struct netpath_error *err)
{
	int ret = np_netns_cookie(netns, &container->netns, err);

	if (ret)
		return ret;
	if (container->netns == namespace_cookie())
		return np_fail(
			err, -EINVAL,
			"that is the agent's own network namespace; its workers need no attaching");
	ret = take_addresses(containers, container, wanted, err) ?: np_nic_check_rx(link, err);
	if (!ret)
		ret = np_nic_open(&container->nic, link, may_restart, err);
	if (ret)
		return ret;
	ret = claim_queues(container, wanted->queues, err) ?:
		      connect_pair(containers, container, netns, wanted->name, err);
	if (ret)
		dismantle(containers, container);
	return ret;
}

static void destroy(struct containers *containers, struct container *container)
{
	list_del(&container->node);
	dismantle(containers, container);
	free(container);
}

static void reap(struct containers *containers)
{
	struct container *container, *next;
	struct np_link link;

	list_for_each_entry_safe(container, next, &containers->list, node)
		if (!container->users &&
		    np_link_by_index(&link, container->pair.outer, NULL) == -ENODEV)
			destroy(containers, container);
}

int containers_attach(struct containers *containers, int netns, const struct np_link *link,
		      const struct np_attachment *wanted, bool may_restart,
		      struct netpath_error *err)
{
	struct container *container;
	int ret;

	if (!wanted->name[0] || !memchr(wanted->name, '\0', sizeof(wanted->name)) ||
	    !wanted->queues || wanted->queues > NP_MAX_POOLS || wanted->ipv4_prefix > 32 ||
	    wanted->ipv6_prefix > 128)
		return np_fail(err, -EINVAL,
			       "the name, the number of queues or a prefix is out of range");
	container = calloc(1, sizeof(*container));
	if (!container)
		return np_fail_nomem(err);

	pthread_mutex_lock(&containers->lock);
	reap(containers);
	ret = build(containers, container, netns, link, wanted, may_restart, err);
	if (ret)
		free(container);
	else
		list_add_tail(&container->node, &containers->list);
	pthread_mutex_unlock(&containers->lock);
	return ret;
}

static int try_detach(struct containers *containers, u64 netns)
{
	struct container *container, *next;
	int ret = -ENODEV;

	pthread_mutex_lock(&containers->lock);
	list_for_each_entry(container, &containers->list, node)
		if (container->netns == netns && ret != -EBUSY)
			ret = container->users ? -EBUSY : 0;
	list_for_each_entry_safe(container, next, &containers->list, node)
		if (container->netns == netns && !ret)
			destroy(containers, container);
	pthread_mutex_unlock(&containers->lock);
	return ret;
}

int containers_detach(struct containers *containers, int netns, struct netpath_error *err)
{
	u64 deadline = np_now() + DETACH_WAIT, cookie;
	int ret = np_netns_cookie(netns, &cookie, err);

	if (ret)
		return ret;
	while ((ret = try_detach(containers, cookie)) == -EBUSY && np_retry_until(deadline))
		;
	if (ret == -EBUSY)
		return np_fail(err, ret, "workers still receive in that namespace; end them first");
	return ret ? np_fail(err, ret, "that namespace is not attached") : 0;
}

void containers_reap(struct containers *containers)
{
	if (pthread_mutex_trylock(&containers->lock))
		return;
	reap(containers);
	pthread_mutex_unlock(&containers->lock);
}

void containers_free(struct containers *containers)
{
	struct container *container, *next;

	pthread_mutex_lock(&containers->lock);
	list_for_each_entry_safe(container, next, &containers->list, node)
		destroy(containers, container);
	pthread_mutex_unlock(&containers->lock);
}

struct container *container_get(struct containers *containers, u64 netns, int ifindex)
{
	struct container *container, *found = NULL;

	pthread_mutex_lock(&containers->lock);
	list_for_each_entry(container, &containers->list, node)
		if (container->netns == netns && container->pair.inner.ifindex == ifindex)
			found = container;
	if (found)
		found->users++;
	pthread_mutex_unlock(&containers->lock);
	return found;
}

void container_put(struct containers *containers, struct container *container)
{
	pthread_mutex_lock(&containers->lock);
	container->users--;
	pthread_mutex_unlock(&containers->lock);
}
