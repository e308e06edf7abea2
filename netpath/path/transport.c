// SPDX-License-Identifier: MIT
#include <stdio.h>

#include "nic/sysfs.h"
#include "path/path.h"

#define BOUNCE_BYTES MiB
#define MAX_BOUNCES  16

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
	interface->nr_subnets = np_link_subnets(interface->link.ifindex, interface->subnets);
	if (interface->nr_subnets <= 0)
		return np_fail(err, -EADDRNOTAVAIL,
			       "%s has no address; give it one with 'ip address add'", name);
	interface->node = np_link_numa_node(&interface->link);
	transport->nr_interfaces++;
	return 0;
}

static int add_interfaces(struct np_transport *transport, const char *names,
			  struct netpath_error *err)
{
	int ret = 0;

	while (names && !ret) {
		int length = (int)strcspn(names, ",");
		char name[64];

		snprintf(name, sizeof(name), "%.*s", length, names);
		ret = add_interface(transport, name, err);
		names = names[length] ? names + length + 1 : NULL;
	}
	return ret;
}

static void stop_workers(struct np_transport *transport)
{
	for (u32 i = 0; i < transport->nr_workers; i++)
		np_loop_stop(&transport->workers[i].loop);
	free(transport->workers);
}

static int start_workers(struct np_transport *transport, const struct netpath_ctx_opts *opts,
			 struct netpath_error *err)
{
	bool io_uring = !(opts->flags & NETPATH_CTX_NO_IO_URING);

	transport->workers = calloc(opts->workers, sizeof(struct np_worker));
	if (!transport->workers)
		return np_fail_nomem(err);
	for (u32 i = 0; i < opts->workers; i++) {
		struct np_worker *worker = &transport->workers[i];
		int ret = np_loop_start(&worker->loop, &transport->lock, io_uring, err);

		if (ret) {
			stop_workers(transport);
			return ret;
		}
		transport->nr_workers++;
		worker->node = NP_NO_NODE;
		if (transport->nr_interfaces)
			np_worker_confine(worker,
					  transport->interfaces[i % transport->nr_interfaces].node);
	}
	transport->stats.io_uring = np_loop_uses_io_uring(np_control_loop(transport));
	return 0;
}

int np_transport_start(struct np_transport *transport, const struct netpath_ctx_opts *opts,
		       struct netpath_error *err)
{
	int ret;

	transport->log = (struct np_log){ opts->log, opts->log_data };
	transport->path = np_path_find(opts->path);
	transport->send_only = opts->flags & NETPATH_CTX_SEND_ONLY;
	pthread_mutex_init(&transport->lock, NULL);
	pthread_cond_init(&transport->lanes_gone, NULL);
	np_barrier_init(&transport->barrier);
	np_bounce_pool_init(&transport->bounce_pool, &transport->device, &transport->device,
			    BOUNCE_BYTES, MAX_BOUNCES);

	ret = add_interfaces(transport, opts->interfaces, err) ?:
		      np_device_open(&transport->device, opts->memory, err);
	if (ret)
		return ret;
	transport->device.export = transport->path->export;
	transport->device.log = &transport->log;
	ret = np_bounce_pool_prepare(&transport->bounce_pool, err) ?:
		      np_pools_init(&transport->pools, &transport->device, &transport->log, opts,
				    err);
	if (ret)
		goto err_close_device;
	ret = np_loop_start(&transport->service, &transport->lock, false, err);
	if (ret)
		goto err_free_pools;
	ret = start_workers(transport, opts, err);
	if (ret)
		goto err_stop_service;
	ret = transport->path->start ? transport->path->start(transport, err) : 0;
	if (ret)
		goto err_stop_workers;
	return 0;

err_stop_workers:
	stop_workers(transport);
err_stop_service:
	np_loop_stop(&transport->service);
err_free_pools:
	np_pools_free(&transport->pools);
err_close_device:
	np_bounce_pool_free(&transport->bounce_pool);
	np_device_close(&transport->device);
	return ret;
}

static void run_free_pools(struct np_call *call)
{
	np_pools_free(&container_of(call, struct np_transport, free_pools)->pools);
}

void np_transport_stop(struct np_transport *transport)
{
	if (transport->path->stop)
		transport->path->stop(transport);

	/* Netlink finds a NIC in the thread's network namespace, and the caller may be in another. */
	pthread_mutex_lock(&transport->lock);
	transport->free_pools = (struct np_call){ .run = run_free_pools };
	np_call_queue(&transport->service, &transport->free_pools);
	pthread_mutex_unlock(&transport->lock);
	np_loop_stop(&transport->service);

	np_bounce_pool_free(&transport->bounce_pool);
	np_gather_area_free(&transport->gather_area);
	/* The workers are idle, but may still watch the device. */
	np_device_close(&transport->device);
	stop_workers(transport);
}

int np_transport_check_link(const struct np_transport *transport, const struct np_link *link,
			    struct netpath_error *err)
{
	bool named = !transport->nr_interfaces;

	for (u32 i = 0; i < transport->nr_interfaces; i++)
		named |= transport->interfaces[i].link.ifindex == link->ifindex;
	if (named)
		return 0;
	return np_fail(
		err, -ENODEV,
		"the peer is reached through %s, which is not a named interface; name it, or change the route",
		link->name);
}

struct np_worker *np_transport_assign(struct np_transport *transport, int node)
{
	struct np_worker *best = transport->workers;
	u64 best_cost = UINT64_MAX;

	/* From the end, since the first worker has the control connections too. */
	for (u32 i = transport->nr_workers; i--;) {
		struct np_worker *worker = &transport->workers[i];
		u64 cost = (u64)np_worker_is_far(worker, node) << 32 | worker->nr_lanes;

		if (cost < best_cost) {
			best = worker;
			best_cost = cost;
		}
	}
	np_worker_confine(best, node);
	np_worker_add_lane(best);
	return best;
}
