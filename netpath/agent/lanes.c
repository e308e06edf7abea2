// SPDX-License-Identifier: MIT
/*
 * The requests about lanes. A rule hands a flow's payload to the worker, so there
 * is one only for a connection that is the worker's, and only while it is.
 */
#include <netinet/tcp.h>

#include "agent/agent.h"
#include "base/netns.h"
#include "base/socket.h"
#include "nic/port.h"
#include "nic/routing.h"

struct lane {
	struct list_head node;
	struct np_nic_flow flow;
	struct np_connection connection;
	bool steered;
	bool ended; /* its socket is gone, and the NIC control has forgotten it */
};

static int not_established(struct netpath_error *err)
{
	return np_fail(err, -ENOTCONN,
		       "the agent steers only established connections, and this one is not");
}

/* Root in a namespace can make a socket with any addresses, but is sent only its own. */
static bool receives_from_nic(struct client *client, int fd, const union np_address *local)
{
	struct np_link link;

	if (client->container)
		return container_has_address(client->container, local);
	return np_link_with_address(local) >= 0 &&
	       !np_link_by_index(&link, np_link_of_socket(fd), NULL) &&
	       np_link_lies_on(&link,
			       np_local_control_of(client->control)->nic.ethtool.link.ifindex);
}

/* All that counts is read once, into @connection, and then confirmed by the kernel as a whole. */
static int vet(struct client *client, int fd, struct np_connection *connection,
	       struct netpath_error *err)
{
	struct np_connection_state found;
	char text[NP_ADDRESS_TEXT];
	int ret;

	if (np_socket_get(fd, SOL_SOCKET, SO_TYPE) != SOCK_STREAM ||
	    np_socket_get(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP)
		return np_fail(err, -EPROTOTYPE, "the agent steers only TCP sockets");
	if (np_netns_cookie_of_socket(fd) != client->netns)
		return np_fail(
			err, -EACCES,
			"the agent steers only sockets of the worker's own network namespace");
	if (np_connection_of(connection, fd))
		return not_established(err);

	ret = np_diag_find(&client->diag, connection, &found);
	if (ret && !np_address_remote(fd, &(union np_address){}))
		return np_fail(
			err, ret,
			"the agent cannot look a connection up: %s; use a kernel with CONFIG_INET_TCP_DIAG",
			np_strerror(ret));
	if (ret || found.state != TCP_ESTABLISHED)
		return not_established(err);
	if (found.uid != client->peer.uid)
		return np_fail(
			err, -EACCES,
			"the agent steers only a worker's own sockets, and this one is user %u's",
			found.uid);
	if (!receives_from_nic(client, fd, &connection->local))
		return np_fail(
			err, -EADDRNOTAVAIL,
			"the connection at %s does not come through the worker's interface; use that interface's address",
			np_address_format(&connection->local, text));
	return 0;
}

/* When in doubt it is not: the lane then bounces, which harms nobody else. */
static bool is_alive(struct client *client, const struct lane *lane)
{
	struct np_connection_state found;

	return !np_diag_find(&client->diag, &lane->connection, &found) &&
	       found.state != TCP_TIME_WAIT;
}

/* The worker has the socket too and can reconnect it, so only what was vetted is used. */
static int oversee(struct client *client, struct lane *lane, struct call *call)
{
	int ret = vet(client, call->given, &lane->connection, &call->err);

	if (!ret)
		np_local_add_lane(np_local_control_of(client->control), &lane->flow, call->given,
				  &lane->connection, call->request.queue);
	return ret;
}

int handle_add_lane(struct client *client, struct call *call)
{
	struct policy *policy = &client->agent->policy;
	struct lane *lane;
	int ret;

	ret = policy_charge(policy, client->peer.uid, RULES, &call->err);
	if (ret)
		return ret;
	lane = calloc(1, sizeof(*lane));
	ret = lane ? oversee(client, lane, call) : np_fail_nomem(&call->err);
	if (ret) {
		free(lane);
		policy_refund(policy, client->peer.uid, RULES, 1);
		return ret;
	}
	list_add_tail(&lane->node, &client->lanes);
	call->reply.id = lane->flow.id = ++client->last_lane;
	call->reply.value = lane->flow.bpf.grant ? lane->flow.bpf.guarded.slot : NP_AGENT_NO_SLOT;
	return 0;
}

static int unsteer(struct client *client, struct lane *lane, struct netpath_error *err)
{
	int ret = lane->steered ? client->control->ops->unsteer(client->control, &lane->flow, err) :
				  0;

	if (!ret)
		lane->steered = false;
	return ret;
}

/* A rule that cannot be deleted stays journalled, and goes with its queue. */
static void end_lane(struct client *client, struct lane *lane)
{
	struct netpath_error err;

	if (lane->ended)
		return;
	if (unsteer(client, lane, &err))
		np_log(&client->agent->log, NETPATH_LOG_WARNING, "%s", err.message);
	client->control->ops->remove_lane(client->control, &lane->flow);
	lane->ended = true;
}

static void free_lane(struct client *client, struct lane *lane)
{
	end_lane(client, lane);
	list_del(&lane->node);
	free(lane);
	policy_refund(&client->agent->policy, client->peer.uid, RULES, 1);
}

void lanes_free(struct client *client)
{
	struct lane *lane, *next;

	list_for_each_entry_safe(lane, next, &client->lanes, node)
		free_lane(client, lane);
}

/* Once a socket is closed, another user's connection can get its addresses. */
void lanes_sweep(struct client *client)
{
	struct lane *lane;

	if (np_now() < client->next_sweep)
		return;
	client->next_sweep = np_now() + AGENT_SWEEP_MS / 2 * NSEC_PER_MSEC;
	list_for_each_entry(lane, &client->lanes, node)
		if (!lane->ended && !is_alive(client, lane))
			end_lane(client, lane);
}

static struct lane *find_lane(struct client *client, struct call *call)
{
	struct lane *lane;

	list_for_each_entry(lane, &client->lanes, node)
		if (lane->flow.id == call->request.lane)
			return lane;
	np_error_set(&call->err, -EACCES, "lane %u is not this worker's", call->request.lane);
	return NULL;
}

int handle_remove_lane(struct client *client, struct call *call)
{
	struct lane *lane = find_lane(client, call);

	if (!lane)
		return call->err.code;
	free_lane(client, lane);
	return 0;
}

int handle_steer(struct client *client, struct call *call)
{
	struct lane *lane = find_lane(client, call);
	int ret;

	if (!lane)
		return call->err.code;
	if (lane->ended || !is_alive(client, lane))
		return not_established(&call->err);
	ret = lane->steered ? 0 :
			      client->control->ops->steer(client->control, &lane->flow, &call->err);
	lane->steered = !ret;
	return ret;
}

int handle_unsteer(struct client *client, struct call *call)
{
	struct lane *lane = find_lane(client, call);

	return lane ? unsteer(client, lane, &call->err) : call->err.code;
}

int handle_check_lane(struct client *client, struct call *call)
{
	struct lane *lane = find_lane(client, call);

	if (!lane)
		return call->err.code;
	/* Its socket tells the worker better why a connection has ended. */
	if (lane->ended && !is_alive(client, lane))
		return 0;
	return client->control->ops->check_lane(client->control, &lane->flow, &call->err);
}
