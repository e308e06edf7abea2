// SPDX-License-Identifier: MIT
#include "base/socket.h"
#include "nic/routing.h"
#include "nic/sysfs.h"
#include "path/devmem/devmem.h"
#include "path/lane_stats.h"
#include "path/path.h"
#include "path/rdma/rdma.h"
#include "path/tcp/tcp.h"

#define ATTACH_RETRY_MS 20

static const struct np_path paths[] = {
	[NETPATH_PATH_AUTO] = {
		.name = "auto",
		.sender = &np_devmem_sender,
		.receiver = &np_devmem_receiver,
		.falls_back = true,
		.export = NP_EXPORT_IF_POSSIBLE,
		.prepare = np_devmem_prepare,
	},
	[NETPATH_PATH_TCP] = {
		.name = "tcp",
		.sender = &np_tcp_sender,
		.receiver = &np_tcp_receiver,
		.falls_back = true,
		.export = NP_EXPORT_NEVER,
	},
	[NETPATH_PATH_DEVMEM] = {
		.name = "devmem",
		.sender = &np_devmem_sender,
		.receiver = &np_devmem_receiver,
		.export = NP_EXPORT_ALWAYS,
		.start = np_devmem_start,
		.prepare = np_devmem_prepare,
	},
	[NETPATH_PATH_RDMA] = {
		.name = "rdma",
		.sender = &np_rdma_sender,
		.receiver = &np_rdma_receiver,
		.export = NP_EXPORT_NEVER,
		.feature = NP_FEATURE_RDMA,
		.start = np_rdma_start,
		.stop = np_rdma_stop,
		.prepare = np_rdma_prepare,
	},
};

const struct np_path *np_path_find(enum netpath_path wanted)
{
	return (size_t)wanted < ARRAY_SIZE(paths) ? &paths[wanted] : NULL;
}

bool np_path_is_strict(const struct np_transport *transport, bool sends)
{
	const struct np_path *path = transport->path;

	/* An end that only sends takes what little it receives by tcp, if the peer can do that. */
	return !path->falls_back &&
	       (sends || !transport->send_only || path->feature & NP_FEATURE_RDMA);
}

int np_path_check_features(u64 connector, u64 listener, struct netpath_error *err)
{
	if (!((connector ^ listener) & NP_FEATURE_RDMA))
		return 0;
	return np_fail(
		err, -EPROTONOSUPPORT,
		"only the %s end chose the rdma path; give both ends --path rdma, or neither",
		connector & NP_FEATURE_RDMA ? "connecting" : "listening");
}

static bool has_interface_up(const struct np_transport *transport)
{
	for (u32 i = 0; i < transport->nr_interfaces; i++)
		if (transport->interfaces[i].link.running)
			return true;
	return false;
}

int np_path_prepare(struct np_transport *transport, const struct np_link *link,
		    struct netpath_error *err)
{
	struct netpath_error why;
	int ret;

	if (!transport->path->prepare)
		return 0;
	ret = transport->path->prepare(transport, link, &why);
	if (!ret || !np_path_is_strict(transport, false))
		return 0;
	if ((link->up && ret != -ENETDOWN) || !has_interface_up(transport))
		return np_fail(err, ret, "%s", why.message);
	np_log(&transport->log, NETPATH_LOG_WARNING,
	       "%s is down, and will be set up for its first lane", link->name);
	return 0;
}

/*
 * The connecting end has bound its socket to a named interface. Do so for an accepted one,
 * unless it came in by a way that has nothing to do with its address. Returns its ifindex, or 0.
 */
static int pin_accepted(const struct np_lane *lane)
{
	int arrival = np_socket_arrival(lane->fd);
	union np_address local;

	if (np_address_local(lane->fd, &local) ||
	    !np_transport_has_subnet(lane->transport, arrival, &local))
		return 0;
	np_socket_pin(lane->fd, arrival);
	return arrival;
}

/* Once, since every lane of every such peer would say the same. */
static void warn_of_detour(struct np_lane *lane, int arrival)
{
	struct np_transport *transport = lane->transport;
	struct np_link named;

	if (transport->warned_of_detour || lane->link.loopback ||
	    np_link_by_index(&named, arrival, NULL))
		return;
	transport->warned_of_detour = true;
	np_log(&transport->log, NETPATH_LOG_WARNING,
	       "a lane came in on %s, but its payload leaves by %s; give %s a route to that peer",
	       named.name, lane->link.name, named.name);
}

static int find_nic(struct np_lane *lane, const struct np_path_ops *ops, struct netpath_error *err)
{
	int arrival = pin_accepted(lane), ifindex, ret;
	struct np_link nic;

	ifindex = np_link_of_socket(lane->fd);
	if (ifindex < 0)
		return np_fail(err, ifindex, "cannot find the interface that leads to the peer: %s",
			       np_strerror(ifindex));
	ret = np_link_by_index(&lane->link, ifindex, err);
	lane->nic = lane->link;
	if (!ret && lane->sends && arrival && arrival != ifindex)
		warn_of_detour(lane, arrival);
	/* Loopback has no congestion, and BBR's pacing timers cost a third of its rate. */
	if (!ret && lane->sends && lane->link.loopback)
		np_socket_stop_pacing(lane->fd);
	if (ret || !ops->find_nic)
		return ret;
	ret = ops->find_nic(lane, &nic, err);
	if (ret)
		return ret;
	lane->nic = nic;
	lane->service = np_transport_nic_service(lane->transport, nic.ifindex, lane->sends);
	return 0;
}

static const struct np_path_ops *ops_for(const struct np_path *path, const struct np_lane *lane)
{
	return lane->sends ? path->sender : path->receiver;
}

static void attach_retry_due(struct np_timer *timer)
{
	struct np_lane *lane = container_of(timer, struct np_lane, attach_retry);

	np_call_post(lane->service, &lane->service_call, NULL);
}

static void attach_later(struct np_lane *lane)
{
	np_timer_init(&lane->attach_retry, attach_retry_due);
	pthread_mutex_lock(&lane->service->lock);
	np_timer_start(&lane->attach_retry, lane->service, ATTACH_RETRY_MS);
	pthread_mutex_unlock(&lane->service->lock);
}

bool np_path_attach(struct np_lane *lane)
{
	const struct np_path_ops *ops = ops_for(lane->transport->path, lane);
	const struct np_loop *here = lane->service;
	int ret = lane->link.ifindex ? 0 : find_nic(lane, ops, &lane->why);

	if (lane->service != here) {
		np_call_post(lane->service, &lane->service_call, NULL);
		return false;
	}
	if (lane->nic.ifindex && !lane->waiting_since) {
		lane->node = np_link_numa_node(&lane->nic);
		np_lane_stats_describe(lane, &lane->nic);
	}
	if (!ret)
		ret = ops->attach(lane, &lane->nic, &lane->why);
	if (ret == NP_ATTACH_LATER) {
		lane->waiting_since = lane->waiting_since ?: np_now();
		attach_later(lane);
		return false;
	}

	if (!ret)
		lane->path = ops;
	/* A link that has just gone down says nothing about the path: the lane is lost. */
	else if (ret == -ENETDOWN || ret == -ENETUNREACH)
		lane->why.code = -ENOTCONN;
	else if (!np_path_is_strict(lane->transport, lane->sends))
		lane->path = ops_for(&paths[NETPATH_PATH_TCP], lane);
	return true;
}
