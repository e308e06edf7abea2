// SPDX-License-Identifier: MIT
#include <poll.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "nic/agent.h"

/* An answer can take a restart of the NIC. */
#define PATIENCE_S 30
/* After an interrupt. The agent undoes the changes of a worker that leaves without waiting. */
#define GRACE_MS 400

#define MAX_ERRNO 4095

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(int))];
};

int np_agent_send(int fd, const void *message, size_t size, int passed)
{
	struct iovec iov = { (void *)message, size };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	union rights rights = { .space = {} };

	if (passed >= 0) {
		rights.header = (struct cmsghdr){ CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS };
		memcpy(CMSG_DATA(&rights.header), &passed, sizeof(int));
		msg.msg_control = &rights;
		msg.msg_controllen = sizeof(rights);
	}
	return sendmsg(fd, &msg, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ? np_errno() : 0;
}

static int check_message(const struct msghdr *msg, size_t length)
{
	u32 version;

	if (!length)
		return -ECONNRESET;
	if (length < sizeof(version))
		return -EBADMSG;
	memcpy(&version, msg->msg_iov->iov_base, sizeof(version));
	if (version != NP_AGENT_VERSION)
		return -EPROTONOSUPPORT;
	if (length != msg->msg_iov->iov_len || msg->msg_flags & (MSG_TRUNC | MSG_CTRUNC))
		return -EBADMSG;
	return 0;
}

int np_agent_receive(int fd, void *message, size_t size, int *passed)
{
	struct iovec iov = { message, size };
	union rights rights = { .space = {} };
	/* Without the padding, in which the kernel would install a second descriptor. */
	struct msghdr msg = { .msg_iov = &iov,
			      .msg_iovlen = 1,
			      .msg_control = &rights,
			      .msg_controllen = CMSG_LEN(sizeof(int)) };
	ssize_t length;
	int ret;

	np_fork_block();
	length = recvmsg(fd, &msg, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
	ret = length < 0 ? np_errno() : check_message(&msg, length);
	*passed = -1;
	if (rights.header.cmsg_type == SCM_RIGHTS &&
	    rights.header.cmsg_len == CMSG_LEN(sizeof(int)))
		memcpy(passed, CMSG_DATA(&rights.header), sizeof(int));
	np_fd_add(*passed);
	np_fork_unblock();
	if (ret && *passed >= 0) {
		np_close(*passed);
		*passed = -1;
	}
	return ret;
}

const char *np_agent_path(void)
{
	const char *path = secure_getenv("NETPATH_AGENT");

	if (!path || !*path)
		return NP_AGENT_SOCKET;
	return strcmp(path, "off") != 0 ? path : NULL;
}

int np_agent_address(struct sockaddr_un *address, const char *path, struct netpath_error *err)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	if (strlen(path) >= sizeof(address->sun_path))
		return np_fail(
			err, -ENAMETOOLONG,
			"the path of the agent's socket is too long; keep NETPATH_AGENT under %zu bytes",
			sizeof(address->sun_path));
	memcpy(address->sun_path, path, strlen(path));
	return 0;
}

/* A late answer would be taken for the next one, so any failure ends the connection. */
static int lose(struct np_agent *agent, int code, struct netpath_error *err)
{
	struct netpath_error *loss = &agent->loss;

	shutdown(agent->fd, SHUT_RDWR);
	if (code == -EINTR)
		np_error_set(loss, code, "a wait for the agent was interrupted");
	else if (code == -ETIMEDOUT)
		np_error_set(loss, code,
			     "the agent did not answer in %d s; resume or restart 'netpath agent'",
			     PATIENCE_S);
	else if (code == -EPROTONOSUPPORT || code == -EBADMSG)
		np_error_set(
			loss, code,
			"the agent speaks another protocol; use the same release of netpath for both");
	else
		np_error_set(
			loss, -ENOLINK,
			"the agent has stopped, and the receive queues went with it; restart 'netpath agent'");
	return np_fail(err, loss->code, "%s", loss->message);
}

static int await_reply(struct np_agent *agent, struct np_agent_reply *reply, int *got)
{
	struct pollfd readable = { .fd = agent->fd, .events = POLLIN };
	u64 deadline = np_now() + PATIENCE_S * NSEC_PER_SEC;

	while (np_now() < deadline) {
		if (poll(&readable, 1, NP_INTERRUPT_SLICE_MS) > 0)
			return np_agent_receive(agent->fd, reply, sizeof(*reply), got);
		if (np_interrupted_for(GRACE_MS, NULL))
			return -EINTR;
	}
	return -ETIMEDOUT;
}

static int take_reply(struct np_agent *agent, struct np_agent_reply *reply, int *got,
		      struct netpath_error *err)
{
	char text[sizeof(reply->message)];
	int passed = -1, ret = await_reply(agent, reply, &passed);

	if (ret)
		return lose(agent, ret, err);
	if (got && !reply->code)
		*got = passed;
	else if (passed >= 0)
		np_close(passed);
	if (!reply->code)
		return 0;
	np_copy_printable(text, sizeof(text), reply->message,
			  strnlen(reply->message, sizeof(text)));
	return np_fail(err, reply->code < 0 && reply->code >= -MAX_ERRNO ? reply->code : -EIO, "%s",
		       text);
}

static int reach(int fd, const char *path, struct netpath_error *err)
{
	struct timeval patience = { .tv_sec = PATIENCE_S };
	struct sockaddr_un address;
	int ret = np_agent_address(&address, path, err);

	if (ret)
		return ret;
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
	do {
		ret = connect(fd, (struct sockaddr *)&address, sizeof(address)) ? np_errno() : 0;
	} while (ret == -EINTR);
	if (ret == -ENOENT || ret == -ECONNREFUSED)
		return np_fail(err, NP_AGENT_ABSENT, "no agent listens at %s", path);
	if (ret)
		return np_fail(
			err, ret,
			"cannot reach the agent at %s: %s; check that path and its permissions",
			path, np_strerror(ret));
	return 0;
}

int np_agent_connect(struct np_agent *agent, const char *path, struct netpath_error *err)
{
	struct np_agent_reply welcome;
	int ret;

	if (!path)
		return np_fail(err, NP_AGENT_ABSENT, "NETPATH_AGENT is off");
	agent->loss.code = 0;
	agent->fd = np_fd_own(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
	if (agent->fd < 0)
		return np_fail_errno(err, "cannot open a socket");
	ret = reach(agent->fd, path, err) ?: take_reply(agent, &welcome, NULL, err);
	if (ret)
		np_close(agent->fd);
	return ret;
}

int np_agent_tell(struct np_agent_request request)
{
	const char *path = np_agent_path();
	int fd;

	if (!path)
		return -1;
	fd = np_fd_own(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (fd < 0)
		return -1;
	request.version = NP_AGENT_VERSION;
	if (!reach(fd, path, NULL) && !np_agent_send(fd, &request, sizeof(request), -1))
		return fd;
	np_close(fd);
	return -1;
}

void np_agent_disconnect(struct np_agent *agent)
{
	np_close(agent->fd);
}

bool np_agent_is_lost(struct np_agent *agent)
{
	/* The agent says nothing unasked, so any event is its end. */
	if (!agent->loss.code &&
	    poll(&(struct pollfd){ .fd = agent->fd, .events = POLLIN }, 1, 0) > 0)
		lose(agent, -ECONNRESET, NULL);
	return agent->loss.code;
}

int np_agent_call(struct np_agent *agent, struct np_agent_request request, int give,
		  struct np_agent_reply *reply, int *got, struct netpath_error *err)
{
	struct np_agent_reply unwanted;
	int ret;

	if (np_agent_is_lost(agent))
		return np_fail(err, agent->loss.code, "%s", agent->loss.message);
	request.version = NP_AGENT_VERSION;
	ret = np_agent_send(agent->fd, &request, sizeof(request), give);
	if (ret == -EPIPE || ret == -ECONNRESET)
		return lose(agent, ret, err);
	if (ret)
		return np_fail(err, ret, "cannot write to the agent: %s", np_strerror(ret));
	return take_reply(agent, reply ?: &unwanted, got, err);
}
