// SPDX-License-Identifier: MIT
#include <linux/sockios.h>
#include <pthread.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/kernel_abi.h"
#include "base/netns.h"

struct errand {
	int netns;
	np_netns_fn *fn;
	void *data;
	struct netpath_error *err;
	int result;
};

static void *run_errand(void *data)
{
	struct errand *errand = data;
	int ret = setns(errand->netns, CLONE_NEWNET) ? np_errno() : 0;

	if (ret)
		errand->result = np_fail(errand->err, ret,
					 "cannot enter the network namespace: %s; %s",
					 np_strerror(ret),
					 ret == -EPERM ? "the agent needs CAP_SYS_ADMIN for that" :
							 "name one, such as /proc/PID/ns/net");
	else
		errand->result = errand->fn(errand->data, errand->err);
	return NULL;
}

/* On a thread of its own, since the way back could fail. */
int np_netns_run(int netns, np_netns_fn *fn, void *data, struct netpath_error *err)
{
	struct errand errand = { netns, fn, data, err };
	pthread_t thread;
	int ret = -pthread_create(&thread, NULL, run_errand, &errand);

	if (ret)
		return np_fail(err, ret, "cannot start a thread: %s", np_strerror(ret));
	pthread_join(thread, NULL);
	return errand.result;
}

u64 np_netns_cookie_of_socket(int fd)
{
	socklen_t size = sizeof(u64);
	u64 cookie = 0;

	getsockopt(fd, SOL_SOCKET, NP_SO_NETNS_COOKIE, &cookie, &size);
	return cookie;
}

int np_netns_own_cookie(u64 *cookie, struct netpath_error *err)
{
	int fd = np_fd_own(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));

	if (fd < 0)
		return np_fail_errno(err, "cannot open a socket");
	*cookie = np_netns_cookie_of_socket(fd);
	np_close(fd);
	return 0;
}

static int read_cookie(void *cookie, struct netpath_error *err)
{
	return np_netns_own_cookie(cookie, err);
}

int np_netns_cookie(int netns, u64 *cookie, struct netpath_error *err)
{
	return np_netns_run(netns, read_cookie, cookie, err);
}

int np_netns_of_socket(int fd, struct netpath_error *err)
{
	int netns = np_fd_own(ioctl(fd, SIOCGSKNS));

	return netns < 0 ? np_fail_errno(err, "cannot open a socket's network namespace") : netns;
}
