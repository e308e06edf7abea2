// SPDX-License-Identifier: MIT
/*
 * Giving each worker listening sockets of its own, between which the kernel
 * chooses. Without them a lane gets its worker once it has identified itself.
 */
#include <ifaddrs.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/listener.h"
#include "nic/agent.h"
#include "nic/bpf/support.h"
#include "nic/sysfs.h"

static bool is_loopback(int fd)
{
	union np_address address;

	return !np_address_local(fd, &address) && np_address_is_loopback(&address);
}

static void explain(const struct np_listener *listener, const struct netpath_error *why)
{
	np_log(&listener->ctx->transport.log, NETPATH_LOG_INFO,
	       "the kernel does not choose the workers of new lanes: %s", why->message);
}

static bool is_wanted(const struct np_listener *listener)
{
	enum np_bpf_level level;
	u32 nr_groups = 0;

	for (u32 i = 0; i < listener->nr_sockets; i++)
		nr_groups += !is_loopback(listener->fds[i]);
	return nr_groups && nr_groups <= NP_SELECT_GROUPS &&
	       listener->ctx->transport.nr_workers > 1 && !np_bpf_level(&level, NULL) &&
	       level >= NP_BPF_GUARD;
}

/* The socket that an address has becomes the first worker's. */
static int add_row(struct np_listener *listener, u32 first, int *row, struct netpath_error *err)
{
	struct np_transport *transport = &listener->ctx->transport;

	row[0] = listener->fds[first];
	listener->workers[first] = &transport->workers[0];
	for (u32 i = 1; i < transport->nr_workers; i++) {
		row[i] = np_socket_listen_beside(row[0]);
		if (row[i] < 0)
			return np_fail(err, row[i], "cannot open a socket for each worker: %s",
				       np_strerror(row[i]));
		listener->workers[listener->nr_sockets] = &transport->workers[i];
		listener->fds[listener->nr_sockets++] = row[i];
	}
	return 0;
}

static bool listens_on(const struct np_listener *listener, const union np_address *address)
{
	bool found = np_listener_takes(listener, address);

	for (u32 i = 0; i < listener->ctx->transport.nr_interfaces; i++)
		found |= np_address_same_ip(&listener->endpoints[i], address);
	return found;
}

/* An address that is left out only goes without a preference. */
static void add_addresses(struct np_listener *listener)
{
	struct np_link link = {};
	int node = NP_NO_NODE;
	struct ifaddrs *all;

	if (np_without_fork(getifaddrs(&all)))
		return;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		union np_address address;

		if (!np_address_read(&address, entry->ifa_addr) || np_address_scope(&address) ||
		    !listens_on(listener, &address))
			continue;
		if (strcmp(link.name, entry->ifa_name) != 0) {
			if (np_link_by_index(&link,
					     (int)np_without_fork(if_nametoindex(entry->ifa_name)),
					     NULL))
				continue;
			node = np_link_numa_node(&link);
		}
		if (node != NP_NO_NODE &&
		    !np_selection_add_address(listener->selection, &address, node))
			break;
	}
	freeifaddrs(all);
}

/* The agent keeps the seals until the connection ends, so that stands in for them. */
static int attach_by_agent(struct np_selector *selector, struct np_agent *agent, const int *sockets,
			   u32 nr_groups, u32 nr_workers, struct netpath_error *err)
{
	struct np_agent_request add = { .op = NP_AGENT_ADD_LISTENER };
	struct np_agent_request select = { .op = NP_AGENT_SELECT, .workers = nr_workers };
	int ret = 0;

	*selector = (struct np_selector){ .selection = -1 };
	for (u32 i = 0; i < nr_groups * nr_workers && !ret; i++)
		ret = np_agent_call(agent, add, sockets[i], NULL, NULL, err);
	if (!ret)
		ret = np_agent_call(agent, select, -1, NULL, &selector->selection, err);
	if (ret)
		return ret;
	selector->seals[selector->nr_seals++] = agent->fd;
	agent->fd = -1;
	return 0;
}

/* Through @agent, unless that is NULL. */
static int attach(struct np_listener *listener, struct np_agent *agent, struct netpath_error *err)
{
	u32 nr_workers = listener->ctx->transport.nr_workers;
	u32 nr_addresses = listener->nr_sockets, nr_rows = 0;
	int rows[NP_MAX_SOCKETS];
	int ret = 0;

	for (u32 i = 0; i < nr_addresses && !ret; i++)
		if (!is_loopback(listener->fds[i]))
			ret = add_row(listener, i, &rows[(size_t)nr_rows++ * nr_workers], err);
	if (!ret && agent)
		ret = attach_by_agent(&listener->selector, agent, rows, nr_rows, nr_workers, err);
	else if (!ret)
		ret = np_selector_attach(&listener->selector, rows, nr_rows, nr_workers, err);
	if (ret)
		return ret;
	listener->selection = np_selection_map(listener->selector.selection);
	if (!listener->selection) {
		ret = np_fail_errno(err, "cannot map the socket selector's loads");
		np_selector_close(&listener->selector);
		return ret;
	}
	add_addresses(listener);
	return 0;
}

int np_selection_open(struct np_listener *listener)
{
	struct np_agent agent = { .fd = -1 };
	struct netpath_error why;
	int ret;

	if (!is_wanted(listener))
		return 0;
	if (np_bpf_check_networking(&why) && np_agent_connect(&agent, np_agent_path(), NULL)) {
		explain(listener, &why);
		return 0;
	}
	ret = attach(listener, agent.fd >= 0 ? &agent : NULL, &why);
	if (agent.fd >= 0)
		np_agent_disconnect(&agent);
	if (ret)
		explain(listener, &why);
	return ret;
}

void np_selection_close(struct np_listener *listener)
{
	if (!listener->selection)
		return;
	np_selection_unmap(listener->selection);
	np_selector_close(&listener->selector);
}

void np_selection_start(struct np_listener *listener)
{
	struct np_transport *transport = &listener->ctx->transport;

	if (!listener->selection)
		return;
	np_ctx_lock(listener->ctx);
	for (u32 i = 0; i < transport->nr_workers; i++) {
		transport->workers[i].published = &listener->selection->workers[i];
		np_worker_publish(&transport->workers[i], false);
	}
	np_ctx_unlock(listener->ctx);
	/* The program reads the rest only once it has seen this. */
	__atomic_store_n(&listener->selection->nr_workers, transport->nr_workers, __ATOMIC_RELEASE);
}

void np_selection_stop(struct np_listener *listener)
{
	struct np_transport *transport = &listener->ctx->transport;

	np_ctx_lock(listener->ctx);
	for (u32 i = 0; i < transport->nr_workers; i++) {
		transport->workers[i].published = NULL;
		transport->workers[i].nr_pending = 0;
	}
	np_ctx_unlock(listener->ctx);
}
