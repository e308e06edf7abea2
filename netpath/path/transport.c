// SPDX-License-Identifier: MIT
#include "base/parse.h"
#include "base/thread.h"
#include "nic/port.h"
#include "nic/routing.h"
#include "nic/sysfs.h"
#include "path/path.h"

#define BOUNCE_BYTES MiB

/* Within these, a worker gets enough to keep a lane busy each way. */
#define MIN_CONTEXT_BOUNCES 16
#define MAX_CONTEXT_BOUNCES 128
#define MIN_WORKER_BOUNCES  4

struct nic_service {
	struct list_head node;
	int ifindex;
	bool sends;
	struct np_loop loop;
};

static int has_no_address(const struct np_link *link, struct netpath_error *err)
{
	return np_fail(err, -EADDRNOTAVAIL, "%s has no address; give it one with 'ip address add'",
		       link->name);
}

static int add_interface(struct np_transport *transport, const char *name,
			 struct netpath_error *err)
{
	struct np_interface *interface = &transport->interfaces[transport->nr_interfaces];
	int ret;

	if (transport->nr_interfaces == NETPATH_MAX_INTERFACES)
		return np_fail(err, -EINVAL, "name at most %d interfaces", NETPATH_MAX_INTERFACES);
	ret = np_link_by_name(&interface->link, name, err);
	if (ret)
		return ret;
	for (u32 i = 0; i < transport->nr_interfaces; i++)
		if (transport->interfaces[i].link.ifindex == interface->link.ifindex)
			return np_fail(err, -EINVAL, "interface %s is named twice", name);
	interface->nr_subnets = np_link_subnets_above(interface->link.ifindex, interface->subnets);
	/* A link that is down has lost its IPv6 addresses, and may have had no lease yet. */
	if (interface->nr_subnets < 0 || (!interface->nr_subnets && interface->link.running))
		return has_no_address(&interface->link, err);
	interface->node = np_link_numa_node(&interface->link);
	transport->nr_interfaces++;
	return 0;
}

int np_transport_add_interfaces(struct np_transport *transport, const char *list,
				struct netpath_error *err)
{
	char name[64];

	if (!list)
		return 0;
	while (np_parse_next_name(&list, name, sizeof(name))) {
		int ret = add_interface(transport, name, err);

		if (ret)
			return ret;
	}
	if (!transport->nr_interfaces)
		return np_fail(err, -EINVAL,
			       "the list of interfaces is empty; name one, or leave the list out");
	for (u32 i = 0; i < transport->nr_interfaces; i++)
		if (transport->interfaces[i].nr_subnets)
			return 0;
	return has_no_address(&transport->interfaces->link, err);
}

const struct np_subnet *np_interface_subnet(const struct np_interface *interface,
					    const union np_address *address)
{
	for (int i = 0; i < interface->nr_subnets; i++)
		if (np_subnet_contains(&interface->subnets[i], address))
			return &interface->subnets[i];
	return NULL;
}

/* One setting usually spoils all NICs of a subnet, so the first stands for the rest. */
static void warn_of_interfaces(const struct np_transport *transport)
{
	struct netpath_error why = {};

	for (u32 i = 0; i < transport->nr_interfaces; i++) {
		const struct np_interface *interface = &transport->interfaces[i];

		if (!interface->nr_subnets)
			np_log(&transport->log, NETPATH_LOG_WARNING,
			       "%s is down and has no address, so only a listener on a wildcard address will take lanes on it; give it an address first, or set net.ipv6.conf.all.keep_addr_on_down",
			       interface->link.name);
		if (!why.code && np_link_check_sharing(&interface->link, &why) < 0)
			np_log(&transport->log, NETPATH_LOG_WARNING, "%s", why.message);
	}
}

/* Also closes the device. */
static void stop_workers(struct np_transport *transport)
{
	for (u32 i = 0; i < transport->nr_workers; i++) {
		np_bounce_pool_free(&transport->workers[i].bounce_pool);
		np_gather_area_free(&transport->workers[i].gather_area);
	}
	/* The workers are idle, but may still watch the device. */
	np_device_close(&transport->device);
	for (u32 i = 0; i < transport->nr_workers; i++)
		np_loop_stop(&transport->workers[i].loop);
	for (u32 i = 0; i < transport->nr_workers; i++)
		np_loop_free(&transport->workers[i].loop);
	free(transport->workers);
}

static u32 bounces_per_worker(const struct np_device *device, u32 workers)
{
	u64 total = max_u64(2ULL * np_device_depth(device) * workers, MIN_CONTEXT_BOUNCES);

	return max_u64(min_u64(total, MAX_CONTEXT_BOUNCES) / workers, MIN_WORKER_BOUNCES);
}

static int start_workers(struct np_transport *transport, const struct netpath_ctx_opts *opts,
			 struct netpath_error *err)
{
	u32 nr_bounces = bounces_per_worker(&transport->device, opts->workers);
	bool io_uring = !(opts->flags & NETPATH_CTX_NO_IO_URING);
	int ret = 0;

	transport->workers = calloc(opts->workers, sizeof(struct np_worker));
	if (!transport->workers)
		return np_fail_nomem(err);
	for (u32 i = 0; i < opts->workers && !ret; i++) {
		struct np_worker *worker = &transport->workers[i];

		pthread_mutex_init(&worker->gather_area.making, NULL);
		np_barrier_init(&worker->barrier);
		np_bounce_pool_init(&worker->bounce_pool, &transport->device, &transport->device,
				    BOUNCE_BYTES, nr_bounces);
		ret = np_loop_start(&worker->loop, "netpath", io_uring, err);
		if (ret)
			break;
		transport->nr_workers++;
		worker->node = NP_NO_NODE;
		if (transport->nr_interfaces)
			np_worker_confine(worker,
					  transport->interfaces[i % transport->nr_interfaces].node);
		ret = np_device_attach(&transport->device, &worker->loop, err) ?:
			      np_bounce_pool_prepare(&worker->bounce_pool, err);
	}
	return ret;
}

int np_transport_start(struct np_transport *transport, const struct netpath_ctx_opts *opts,
		       struct netpath_error *err)
{
	int ret;

	transport->log = (struct np_log){ opts->log, opts->log_data };
	transport->path = np_path_find(opts->path);
	transport->send_only = opts->flags & NETPATH_CTX_SEND_ONLY;
	transport->traffic_class = opts->traffic_class;
	pthread_mutex_init(&transport->lock, NULL);
	np_cond_init(&transport->lanes_gone);
	list_init(&transport->nic_services);
	np_tx_nics_init(&transport->tx_nics);

	ret = np_device_open(&transport->device, opts->memory, err);
	if (ret)
		return ret;
	transport->device.export = transport->path->export;
	transport->device.log = &transport->log;
	ret = start_workers(transport, opts, err) ?:
		      np_pools_init(&transport->pools, &transport->device, &transport->log, opts,
				    err);
	if (ret)
		goto err_stop_workers;
	transport->pools.lanes = DIV_ROUND_UP(opts->lanes, transport->nr_interfaces ?: 1);
	ret = np_loop_start(&transport->service, "netpath-service", false, err);
	if (ret)
		goto err_free_pools;
	ret = transport->path->start ? transport->path->start(transport, err) : 0;
	if (ret)
		goto err_stop_service;
	warn_of_interfaces(transport);
	return 0;

err_stop_service:
	np_loop_stop(&transport->service);
	np_loop_free(&transport->service);
err_free_pools:
	np_pools_free(&transport->pools);
err_stop_workers:
	stop_workers(transport);
	return ret;
}

/* A new thread inherits the service thread's network namespace, which is the context's. */
struct np_loop *np_transport_nic_service(struct np_transport *transport, int ifindex, bool sends)
{
	struct nic_service *service;

	list_for_each_entry(service, &transport->nic_services, node)
		if (service->ifindex == ifindex && service->sends == sends)
			return &service->loop;
	service = calloc(1, sizeof(*service));
	if (!service || np_loop_start(&service->loop, "netpath-nic", false, NULL)) {
		free(service);
		return &transport->service;
	}
	service->ifindex = ifindex;
	service->sends = sends;
	list_add_tail(&service->node, &transport->nic_services);
	return &service->loop;
}

static void free_pools(void *pools)
{
	np_pools_free(pools);
}

void np_transport_stop(struct np_transport *transport)
{
	struct nic_service *service;

	if (transport->path->stop)
		transport->path->stop(transport);
	/* Netlink finds a NIC in the thread's network namespace, and the caller may be in another. */
	np_loop_run(&transport->service, free_pools, &transport->pools);
	np_loop_stop(&transport->service);
	list_for_each_entry(service, &transport->nic_services, node)
		np_loop_stop(&service->loop);
	stop_workers(transport);
	while ((service = list_pop(&transport->nic_services, struct nic_service, node))) {
		np_loop_free(&service->loop);
		free(service);
	}
	np_loop_free(&transport->service);
	np_tx_nics_free(&transport->tx_nics);
}

bool np_transport_has_subnet(const struct np_transport *transport, int ifindex,
			     const union np_address *address)
{
	for (u32 i = 0; i < transport->nr_interfaces; i++) {
		const struct np_subnet *subnet =
			np_interface_subnet(&transport->interfaces[i], address);

		if (subnet && subnet->ifindex == ifindex)
			return true;
	}
	return false;
}

int np_transport_check_link(const struct np_transport *transport, const struct np_link *link,
			    struct netpath_error *err)
{
	bool named = !transport->nr_interfaces;

	for (u32 i = 0; i < transport->nr_interfaces && !named; i++)
		named = !strcmp(link->name, transport->interfaces[i].link.name) ||
			np_link_lies_on(link, transport->interfaces[i].link.ifindex);
	if (named)
		return 0;
	return np_fail(
		err, -ENODEV,
		"the peer is reached through %s, which is not a named interface; name it, or change the route",
		link->name);
}

void np_workers_lock(struct np_transport *transport)
{
	for (u32 i = 0; i < transport->nr_workers; i++)
		np_worker_lock(&transport->workers[i]);
}

void np_workers_unlock(struct np_transport *transport)
{
	for (u32 i = transport->nr_workers; i--;)
		np_worker_unlock(&transport->workers[i]);
}

/* In two passes, so that the workers' graces run at the same time. */
void np_transport_revoke(struct np_transport *transport, const struct netpath_key *key)
{
	u32 count = transport->nr_workers;
	u64 epochs[NP_MAX_WORKERS];

	for (u32 i = 0; i < count; i++) {
		struct np_worker *worker = &transport->workers[i];

		np_worker_lock(worker);
		epochs[i] = np_barrier_begin(&worker->barrier, key);
		np_worker_unlock(worker);
	}
	for (u32 i = 0; i < count; i++) {
		struct np_worker *worker = &transport->workers[i];

		np_worker_lock(worker);
		np_barrier_wait(&worker->barrier, key, epochs[i], &worker->loop.lock);
		np_worker_unlock(worker);
	}
}

void np_transport_count_failover(struct np_transport *transport, struct np_failover_stats change)
{
	struct np_failover_stats *stats = &transport->failover;

	pthread_mutex_lock(&transport->lock);
	stats->failovers += change.failovers;
	stats->resent_bytes += change.resent_bytes;
	stats->resumptions += change.resumptions;
	stats->lanes_down += change.lanes_down;
	if (transport->shared_stats.layout)
		transport->shared_stats.layout->failover = *stats;
	pthread_mutex_unlock(&transport->lock);
}

void np_transport_sum_stats(struct np_transport *transport, struct netpath_ctx_stats *sum)
{
	for (u32 i = 0; i < transport->nr_workers; i++) {
		struct np_worker *worker = &transport->workers[i];
		const struct netpath_ctx_stats *stats = &worker->stats;

		np_worker_lock(worker);
		sum->tx_bytes += stats->tx_bytes;
		sum->rx_bytes += stats->rx_bytes;
		sum->devmem_bytes += stats->devmem_bytes;
		sum->bounced_bytes += stats->bounced_bytes;
		sum->fragments += stats->fragments;
		sum->tokens_held += stats->tokens_held;
		sum->credit_stalls += stats->credit_stalls;
		sum->unsteers += stats->unsteers;
		sum->transfers += stats->transfers;
		sum->peers += stats->peers;
		np_worker_unlock(worker);
	}
	pthread_mutex_lock(&transport->lock);
	sum->failovers = transport->failover.failovers;
	sum->resent_bytes = transport->failover.resent_bytes;
	sum->resumptions = transport->failover.resumptions;
	sum->lanes_down = transport->failover.lanes_down;
	pthread_mutex_unlock(&transport->lock);
	sum->io_uring = np_loop_uses_io_uring(&transport->workers->loop);
}

struct np_worker *np_transport_assign(struct np_transport *transport, int node,
				      const struct np_worker *home)
{
	struct np_worker *best = transport->workers;
	u64 best_cost = UINT64_MAX;

	for (u32 i = transport->nr_workers; i--;) {
		struct np_worker *worker = &transport->workers[i];
		u64 cost = (u64)np_worker_is_far(worker, node) << 32 | worker->nr_lanes << 1 |
			   (worker != home);

		if (cost < best_cost) {
			best = worker;
			best_cost = cost;
		}
	}
	np_worker_confine(best, node);
	np_worker_add_lane(best);
	return best;
}
