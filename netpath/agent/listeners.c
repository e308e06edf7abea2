// SPDX-License-Identifier: MIT
/*
 * The requests that give a worker's listening sockets a selector. The seals stay
 * here, since they are root's sockets, and last as long as the connection.
 */
#include <sys/stat.h>
#include <unistd.h>

#include "agent/agent.h"
#include "base/netns.h"
#include "base/socket.h"

struct grouping {
	struct client *client;
	u32 nr_groups;
	u32 nr_workers;
};

int handle_add_listener(struct client *client, struct call *call)
{
	int fd = call->given;
	struct stat file;

	if (client->nr_listeners == ARRAY_SIZE(client->listeners))
		return np_fail(&call->err, -EDQUOT, "a selector takes at most %zu sockets",
			       ARRAY_SIZE(client->listeners));
	/* In this order, since only a socket is sure to answer fstat() at once. */
	if (np_socket_get(fd, SOL_SOCKET, SO_ACCEPTCONN) != 1 ||
	    np_socket_get(fd, SOL_SOCKET, SO_PROTOCOL) != IPPROTO_TCP ||
	    np_netns_cookie_of_socket(fd) != client->netns || fstat(fd, &file) ||
	    file.st_uid != client->peer.uid)
		return np_fail(&call->err, -EACCES,
			       "the agent selects only among a worker's own listening TCP sockets");
	client->listeners[client->nr_listeners++] = fd;
	call->kept = true;
	return 0;
}

static int attach_selector(void *data, struct netpath_error *err)
{
	const struct grouping *grouping = data;
	struct client *client = grouping->client;

	return np_selector_attach(&client->selector, client->listeners, grouping->nr_groups,
				  grouping->nr_workers, err);
}

static int attach_in_namespace(struct grouping *grouping, struct netpath_error *err)
{
	struct client *client = grouping->client;
	int netns, ret;

	if (client->netns == client->agent->netns)
		return attach_selector(grouping, err);
	netns = np_netns_of_socket(client->fd, err);
	if (netns < 0)
		return netns;
	ret = np_netns_run(netns, attach_selector, grouping, err);
	close(netns);
	return ret;
}

int handle_select(struct client *client, struct call *call)
{
	struct grouping grouping = { .client = client, .nr_workers = call->request.workers };
	int ret;

	if (client->agent->bpf_state.level < NP_BPF_GUARD)
		return np_fail(&call->err, -EOPNOTSUPP, "the agent runs with NETPATH_BPF=off");
	if (client->selector.nr_seals)
		return np_fail(&call->err, -EALREADY, "this connection already has a selector");
	if (!client->nr_listeners || !grouping.nr_workers ||
	    client->nr_listeners % grouping.nr_workers)
		return np_fail(&call->err, -EINVAL, "%u sockets do not make rows of %u",
			       client->nr_listeners, grouping.nr_workers);
	grouping.nr_groups = client->nr_listeners / grouping.nr_workers;
	ret = attach_in_namespace(&grouping, &call->err);
	if (!ret)
		call->lent = client->selector.selection;
	return ret;
}

void listeners_drop(struct client *client)
{
	while (client->nr_listeners)
		close(client->listeners[--client->nr_listeners]);
}
