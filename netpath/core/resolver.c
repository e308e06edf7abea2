// SPDX-License-Identifier: MIT
#include <arpa/inet.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "base/thread.h"
#include "core/resolver.h"

static void resolver_put(struct np_resolver *resolver)
{
	if (--resolver->references)
		return;
	if (resolver->watch.fd >= 0)
		np_close(resolver->watch.fd);
	free(resolver);
}

static void resolve(struct np_resolver *resolver)
{
	resolver->count =
		np_host_port_resolve(&resolver->name, resolver->addresses, &resolver->error);
	resolver->resolved = true;
}

static void *resolver_thread(void *data)
{
	struct np_resolver *resolver = data;

	pthread_setname_np(pthread_self(), "netpath-resolve");
	resolve(resolver);
	eventfd_write(resolver->watch.fd, 1);
	resolver_put(resolver);
	return NULL;
}

static bool is_numeric(const char *host)
{
	struct in6_addr ip;

	return inet_pton(AF_INET, host, &ip) == 1 || inet_pton(AF_INET6, host, &ip) == 1;
}

static int start_thread(struct np_resolver *resolver, struct np_work *work)
{
	int fd = np_fd_own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	int ret = fd < 0 ? np_errno() : np_watch_add(&resolver->watch, fd, work);
	pthread_t thread;

	if (ret) {
		resolver->watch.work = NULL;
		return ret;
	}
	resolver->references = 2;
	ret = np_thread_start(&thread, resolver_thread, resolver, NULL);
	if (ret)
		resolver->references = 1;
	else
		pthread_detach(thread);
	return ret;
}

struct np_resolver *np_resolver_start(const struct np_host_port *name, struct np_work *work)
{
	struct np_resolver *resolver = malloc(sizeof(*resolver));
	int ret = 0;

	if (!resolver)
		return NULL;
	*resolver = (struct np_resolver){ .references = 1, .name = *name, .watch.fd = -1 };
	if (is_numeric(name->host))
		resolve(resolver);
	else
		ret = start_thread(resolver, work);
	if (ret) {
		resolver->count = np_fail(&resolver->error, ret, "cannot resolve '%s': %s%s",
					  name->host, np_strerror(ret),
					  ret == -EMFILE ? "; " NP_MORE_FILES : "");
		resolver->resolved = true;
	}
	return resolver;
}

void np_resolver_drop(struct np_resolver *resolver)
{
	if (resolver->watch.work)
		np_watch_remove(&resolver->watch);
	resolver_put(resolver);
}
