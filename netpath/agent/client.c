// SPDX-License-Identifier: MIT
/* A connection to the agent: admitting it, and its thread. */
#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "agent/agent.h"
#include "base/kernel_abi.h"
#include "base/netns.h"
#include "base/socket.h"

#define MAX_CLIENTS 1024

/* How long a client without a NIC or a selector may be silent. */
#define SILENCE_MS 10000

enum {
	NEEDS_FD = 1 << 0,
	NEEDS_NIC = 1 << 1,
	NEEDS_QUEUE = 1 << 2 | NEEDS_NIC,
	NEEDS_ADMIN = 1 << 3,
};

static const struct operation {
	handler_fn *handle;
	u32 needs;
} operations[NP_AGENT_NR_OPS] = {
	[NP_AGENT_PROBE] = { handle_probe },
	[NP_AGENT_OPEN] = { handle_open },
	[NP_AGENT_CLOSE] = { handle_close, NEEDS_NIC },
	[NP_AGENT_CLAIM] = { handle_claim, NEEDS_NIC },
	[NP_AGENT_BIND] = { handle_bind, NEEDS_QUEUE | NEEDS_FD },
	[NP_AGENT_UNBIND] = { handle_unbind, NEEDS_QUEUE },
	[NP_AGENT_ALLOC_FAILURES] = { handle_alloc_failures, NEEDS_QUEUE },
	[NP_AGENT_ADD_LANE] = { handle_add_lane, NEEDS_QUEUE | NEEDS_FD },
	[NP_AGENT_REMOVE_LANE] = { handle_remove_lane, NEEDS_NIC },
	[NP_AGENT_STEER] = { handle_steer, NEEDS_NIC },
	[NP_AGENT_UNSTEER] = { handle_unsteer, NEEDS_NIC },
	[NP_AGENT_CHECK_LANE] = { handle_check_lane, NEEDS_NIC },
	[NP_AGENT_ADD_LISTENER] = { handle_add_listener, NEEDS_FD },
	[NP_AGENT_SELECT] = { handle_select },
	[NP_AGENT_ATTACH] = { handle_attach, NEEDS_ADMIN | NEEDS_FD },
	[NP_AGENT_DETACH] = { handle_detach, NEEDS_ADMIN | NEEDS_FD },
	[NP_AGENT_DROP_UNRESOLVED] = { handle_drop_unresolved },
};

static bool needs(const struct operation *operation, u32 what)
{
	return (operation->needs & what) == what;
}

static int dispatch(struct client *client, struct call *call)
{
	const struct np_agent_request *request = &call->request;
	const struct operation *operation =
		&operations[request->op < NP_AGENT_NR_OPS ? request->op : 0];
	struct netpath_error *err = &call->err;

	if (client->dismissed)
		return np_fail(err, -ENOLINK, "the agent is stopping; restart 'netpath agent'");
	if (!operation->handle || request->flags & ~NP_AGENT_MAY_RESTART)
		return np_fail(
			err, -EOPNOTSUPP,
			"the agent does not know request %u with flags %#x; use the same release of netpath for both",
			request->op, request->flags);
	if (needs(operation, NEEDS_ADMIN) && !client->is_admin)
		return np_fail(err, -EACCES,
			       "the agent takes that request only at " NP_AGENT_ADMIN);
	if (needs(operation, NEEDS_FD) != (call->given >= 0))
		return np_fail(err, -EBADF, "request %u takes %s descriptor", request->op,
			       call->given < 0 ? "a" : "no");
	if (needs(operation, NEEDS_NIC) && !client->control)
		return np_fail(err, -EINVAL, "request %u needs an open NIC", request->op);
	if (needs(operation, NEEDS_QUEUE) &&
	    !np_local_binding(np_local_control_of(client->control), request->queue))
		return np_fail(err, -EACCES, "queue %u is not this worker's", request->queue);
	return operation->handle(client, call);
}

/* A client that does not read its replies makes this fail, not wait. */
static int answer(struct client *client, struct call *call, int code)
{
	call->reply.version = NP_AGENT_VERSION;
	call->reply.code = code;
	if (code) {
		memcpy(call->reply.message, call->err.message,
		       strnlen(call->err.message, sizeof(call->reply.message) - 1));
		np_log(&client->agent->log, NETPATH_LOG_INFO, "process %d of user %u: %s",
		       client->peer.pid, client->peer.uid, call->err.message);
	}
	return np_agent_send(client->fd, &call->reply, sizeof(call->reply), call->lent);
}

/* Fails if the connection has to end. */
static int serve_request(struct client *client)
{
	struct call call = { .lent = -1 };
	int lent, ret;

	ret = np_agent_receive(client->fd, &call.request, sizeof(call.request), &call.given);
	if (ret == -EBADMSG || ret == -EPROTONOSUPPORT)
		answer(client, &call,
		       np_fail(&call.err, ret,
			       "the agent got a malformed request, or one of another version than %d; use the same release of netpath for both",
			       NP_AGENT_VERSION));
	if (ret)
		return ret;

	pthread_mutex_lock(&client->lock);
	/* The main thread skips a client that is busy, which one could always be. */
	lanes_sweep(client);
	ret = dispatch(client, &call);
	/* The main thread could close the original once the lock is dropped. */
	lent = call.lent < 0 ? -1 : fcntl(call.lent, F_DUPFD_CLOEXEC, 0);
	pthread_mutex_unlock(&client->lock);
	if (call.lent >= 0 && lent < 0)
		return -EMFILE;
	call.lent = lent;

	/* Closing a client's file can take as long as the client likes. */
	if (!call.kept) {
		listeners_drop(client);
		if (call.given >= 0)
			close(call.given);
	}
	ret = answer(client, &call, ret);
	if (lent >= 0)
		close(lent);
	return ret;
}

/* Children may have inherited the connection, so watch the @process too. */
static bool await_request(struct client *client, int process)
{
	struct pollfd events[] = { { .fd = client->fd, .events = POLLIN },
				   { .fd = process, .events = POLLIN } };
	int timeout, count;

	pthread_mutex_lock(&client->lock);
	timeout = client->control || client->selector.nr_seals ? -1 : SILENCE_MS;
	pthread_mutex_unlock(&client->lock);
	while ((count = poll(events, ARRAY_SIZE(events), timeout)) < 0 && errno == EINTR)
		;
	return count > 0 && !events[1].revents;
}

void client_dismiss(struct client *client)
{
	struct netpath_error err;

	pthread_mutex_lock(&client->lock);
	/* First, so that a worker that misses its queues learns why. */
	if (!client->dismissed)
		shutdown(client->fd, SHUT_RDWR);
	client->dismissed = true;
	np_selector_close(&client->selector);
	if (client_close_nic(client, &err))
		np_log(&client->agent->log, NETPATH_LOG_WARNING,
		       "a NIC was not restored (%s); 'netpath doctor --fix' tries again",
		       err.message);
	pthread_mutex_unlock(&client->lock);
}

static void refund_connection(struct client *client)
{
	if (!client->is_admin)
		policy_refund(&client->agent->policy, client->peer.uid, CONNECTIONS, 1);
}

static void *run_client(void *data)
{
	struct client *client = data;
	int process = np_socket_get(client->fd, SOL_SOCKET, NP_SO_PEERPIDFD);
	struct call welcome = { .lent = -1 };

	np_socket_set(client->fd, SOL_SOCKET, NP_SO_PASSRIGHTS, 1);
	if (!answer(client, &welcome, 0))
		while (await_request(client, process) && !serve_request(client))
			;
	client_dismiss(client);
	listeners_drop(client);
	if (process >= 0)
		close(process);
	close(client->fd);
	refund_connection(client);
	return NULL;
}

static int check_client(struct client *client, struct netpath_error *err)
{
	struct agent *agent = client->agent;
	socklen_t size = sizeof(client->peer);

	if (getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &client->peer, &size))
		return np_fail_errno(err, "the agent cannot tell who is asking");
	if (client->is_admin && client->peer.uid != geteuid())
		return np_fail(err, -EACCES, "only the agent's own user manages it; run as root");
	if (client->is_admin)
		return 0;
	if (agent->nr_clients >= MAX_CLIENTS)
		return np_fail(err, -EUSERS, "the agent has its %d clients; end some", MAX_CLIENTS);
	return policy_admit(&agent->policy, client->fd, &client->peer, err) ?:
		       policy_charge(&agent->policy, client->peer.uid, CONNECTIONS, err);
}

static int start_thread(struct client *client, struct netpath_error *err)
{
	int ret;

	/* An accepted Unix socket lies in the namespace of the one that connected. */
	client->netns = np_netns_cookie_of_socket(client->fd);
	pthread_mutex_init(&client->lock, NULL);
	list_init(&client->lanes);
	ret = -pthread_create(&client->thread, NULL, run_client, client);
	if (!ret)
		return 0;
	refund_connection(client);
	return np_fail(err, ret, "the agent cannot start a thread: %s", np_strerror(ret));
}

void client_admit(struct agent *agent, int fd, bool is_admin)
{
	struct client *client = malloc(sizeof(*client));
	struct call refusal = { .lent = -1 };
	int ret;

	if (!client) {
		close(fd);
		return;
	}
	*client = (struct client){
		.agent = agent, .fd = fd, .is_admin = is_admin, .selector.selection = -1
	};
	ret = check_client(client, &refusal.err) ?: start_thread(client, &refusal.err);
	if (ret) {
		answer(client, &refusal, ret);
		close(fd);
		free(client);
		return;
	}
	list_add_tail(&client->node, &agent->clients);
	agent->nr_clients++;
}

void client_tend(struct client *client)
{
	if (!pthread_tryjoin_np(client->thread, NULL)) {
		list_del(&client->node);
		client->agent->nr_clients--;
		free(client);
	} else if (!pthread_mutex_trylock(&client->lock)) {
		lanes_sweep(client);
		pthread_mutex_unlock(&client->lock);
	}
}
