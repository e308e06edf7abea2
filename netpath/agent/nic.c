// SPDX-License-Identifier: MIT
/* The requests about NICs and their queues. */
#include <unistd.h>

#include "agent/agent.h"
#include "base/netns.h"
#include "nic/neighbour.h"
#include "nic/port.h"

/* A worker that restarts should find the queues of the one before it free. */
#define CLOSING_WAIT (5 * NSEC_PER_SEC)

static int find_nic(const struct agent *agent, u32 ifindex, struct np_link *link,
		    struct netpath_error *err)
{
	int ret = np_link_by_index(link, (int)ifindex, err);
	bool served = !agent->nr_nics;
	struct np_link named;

	if (ret)
		return ret;
	for (u32 i = 0; i < agent->nr_nics && !served; i++)
		served = !np_link_by_name(&named, agent->nics[i], NULL) &&
			 np_link_lies_on(&named, link->ifindex);
	if (!served)
		return np_fail(err, NP_AGENT_FOREIGN,
			       "the agent does not serve %s; start it with --dev %s", link->name,
			       link->name);
	return 0;
}

static int get_container(struct client *client, struct call *call, struct container **container)
{
	*container = container_get(&client->agent->containers, client->netns,
				   (int)call->request.ifindex);
	if (*container)
		return 0;
	return np_fail(
		&call->err, NP_AGENT_FOREIGN,
		"the agent runs in another network namespace, and has leased no queue to this interface; on the host, run 'netpath agent attach'");
}

static int probe_nic(const struct np_link *link, struct netpath_error *err)
{
	struct np_ethtool nic;
	int ret = np_ethtool_open(&nic, link, err);

	if (ret)
		return ret;
	ret = np_check_driver_rx(&nic, err);
	np_ethtool_close(&nic);
	return ret;
}

int handle_probe(struct client *client, struct call *call)
{
	struct container *container;
	struct np_link link;
	int ret;

	if (client->netns == client->agent->netns)
		return find_nic(client->agent, call->request.ifindex, &link, &call->err) ?:
			       probe_nic(&link, &call->err);
	ret = get_container(client, call, &container);
	if (!ret)
		container_put(&client->agent->containers, container);
	call->reply.value = true;
	return ret;
}

int handle_drop_unresolved(struct client *client, struct call *call)
{
	struct container *container;
	struct np_link link;
	int ret;

	if (client->netns == client->agent->netns) {
		ret = find_nic(client->agent, call->request.ifindex, &link, &call->err);
		if (!ret)
			np_link_drop_unresolved(link.ifindex);
		return ret;
	}
	ret = get_container(client, call, &container);
	if (ret)
		return ret;
	np_link_drop_unresolved(container->nic.ethtool.link.ifindex);
	container_put(&client->agent->containers, container);
	return 0;
}

static int open_diag(void *diag, struct netpath_error *err)
{
	int ret = np_diag_open(diag);

	return ret ? np_fail(err, ret, "the agent cannot open a sock_diag socket: %s",
			     np_strerror(ret)) :
		     0;
}

static int open_on_host(struct client *client, struct call *call)
{
	struct agent *agent = client->agent;
	bool may_restart = agent->may_restart && call->request.flags & NP_AGENT_MAY_RESTART;
	struct np_link link;
	int ret;

	ret = find_nic(agent, call->request.ifindex, &link, &call->err) ?:
		      open_diag(&client->diag, &call->err);
	return ret   ?:
		       np_local_control_open(&client->control, &agent->bpf_state, &link,
					     may_restart, &call->err);
}

static int open_in_container(struct client *client, struct call *call)
{
	int netns, ret = get_container(client, call, &client->container);

	if (ret)
		return ret;
	netns = np_netns_of_socket(client->fd, &call->err);
	if (netns < 0)
		return netns;
	ret = np_netns_run(netns, open_diag, &client->diag, &call->err);
	if (ret) {
		close(netns);
		return ret;
	}
	return tenant_open(&client->control, client->container, netns, &client->agent->bpf_state,
			   &call->err);
}

static void leave_namespace(struct client *client)
{
	np_netlink_close(&client->diag);
	if (client->container)
		container_put(&client->agent->containers, client->container);
	client->container = NULL;
}

int handle_open(struct client *client, struct call *call)
{
	const struct np_guard *guard;
	int ret;

	if (client->control)
		return np_fail(&call->err, -EALREADY, "this connection already has a NIC open");
	ret = client->netns == client->agent->netns ? open_on_host(client, call) :
						      open_in_container(client, call);
	if (ret) {
		leave_namespace(client);
		return ret;
	}
	guard = np_local_control_of(client->control)->bpf_nic.guard;
	if (guard)
		call->lent = np_guard_grants_fd(guard);
	return 0;
}

int client_close_nic(struct client *client, struct netpath_error *err)
{
	struct agent *agent = client->agent;
	int ret;

	if (!client->control)
		return 0;
	__atomic_add_fetch(&agent->nr_closing, 1, __ATOMIC_SEQ_CST);
	lanes_free(client);
	ret = client->control->ops->close(client->control, err);
	client->control = NULL;
	leave_namespace(client);
	policy_refund(&agent->policy, client->peer.uid, QUEUES, client->nr_queues);
	client->nr_queues = 0;
	__atomic_sub_fetch(&agent->nr_closing, 1, __ATOMIC_SEQ_CST);
	return ret;
}

int handle_close(struct client *client, struct call *call)
{
	return client_close_nic(client, &call->err);
}

int handle_claim(struct client *client, struct call *call)
{
	u64 deadline = np_now() + CLOSING_WAIT;
	struct agent *agent = client->agent;
	struct np_claim claim = {};
	int ret;

	if (client->nr_queues == NP_MAX_POOLS)
		return np_fail(&call->err, -EDQUOT, "a client has at most %d queues", NP_MAX_POOLS);
	while (__atomic_load_n(&agent->nr_closing, __ATOMIC_SEQ_CST) && np_retry_until(deadline))
		;
	ret = policy_charge(&agent->policy, client->peer.uid, QUEUES, &call->err);
	if (ret)
		return ret;
	/* A claim that fails can hold its queue until the client closes, so the charge stays. */
	client->nr_queues++;
	ret = client->control->ops->claim(client->control, &claim, &call->err);
	call->reply.id = claim.queue;
	call->reply.limits = claim.limits;
	return ret;
}

int handle_bind(struct client *client, struct call *call)
{
	const struct np_agent_request *request = &call->request;
	struct np_nic_control *control = client->control;
	struct np_bound bound = {};
	int ret;

	if (np_local_binding(np_local_control_of(control), request->queue)->nl.socket)
		return np_fail(&call->err, -EEXIST, "queue %u is already bound", request->queue);
	ret = control->ops->bind(control, request->queue, call->given, request->page_size, &bound,
				 &call->err);
	call->reply.id = bound.id;
	call->reply.value = bound.pages_out;
	return ret;
}

int handle_unbind(struct client *client, struct call *call)
{
	client->control->ops->unbind(client->control, call->request.queue);
	return 0;
}

int handle_alloc_failures(struct client *client, struct call *call)
{
	struct np_nic_control *control = client->control;
	int ret = control->ops->alloc_failures(control, call->request.queue, &call->reply.value);

	return ret ? np_fail(&call->err, ret, "cannot read the queue's counters: %s",
			     np_strerror(ret)) :
		     0;
}

int handle_attach(struct client *client, struct call *call)
{
	struct agent *agent = client->agent;
	struct np_link link;

	if (client->netns != agent->netns)
		return np_fail(&call->err, NP_AGENT_FOREIGN,
			       "the agent runs in another network namespace; attach from that one");
	return find_nic(agent, call->request.ifindex, &link, &call->err) ?:
		       containers_attach(&agent->containers, call->given, &link,
					 &call->request.attachment, agent->may_restart, &call->err);
}

int handle_detach(struct client *client, struct call *call)
{
	return containers_detach(&client->agent->containers, call->given, &call->err);
}
