// SPDX-License-Identifier: MIT
#include <ifaddrs.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "base/thread.h"
#include "core/resolver.h"

void np_resolver_put(struct np_resolver *resolver)
{
	if (!resolver || --resolver->references)
		return;
	if (resolver->fd >= 0)
		np_close(resolver->fd);
	free(resolver);
}

static bool lacks_scope(const union np_address *address)
{
	return np_address_is_link_local(address) && !np_address_scope(address);
}

static void add_candidate(struct np_resolver *resolver, union np_address address, int scope)
{
	if (scope)
		np_address_set_scope(&address, scope);
	for (int i = 0; i < resolver->count; i++)
		if (!memcmp(&resolver->addresses[i].v6, &address.v6, sizeof(address.v6)))
			return;
	if (resolver->count < NP_MAX_CANDIDATES)
		resolver->addresses[resolver->count++] = address;
}

static void add_for_each_link(struct np_resolver *resolver, const union np_address *address)
{
	struct ifaddrs *all;

	for (u32 i = 0; i < NETPATH_MAX_INTERFACES && resolver->named[i]; i++)
		add_candidate(resolver, *address, resolver->named[i]);
	if (np_without_fork(getifaddrs(&all)))
		return;
	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		union np_address own;

		if (np_address_read(&own, entry->ifa_addr) && np_address_scope(&own))
			add_candidate(resolver, *address, np_address_scope(&own));
	}
	freeifaddrs(all);
}

static void resolve(struct np_resolver *resolver)
{
	const struct np_peer_address *target = &resolver->target;
	const union np_address *found = target->addresses;
	union np_address of_name[NP_MAX_NAME_ADDRESSES];
	int count = (int)target->nr_addresses;
	char text[NP_ADDRESS_TEXT];

	if (!count) {
		found = of_name;
		count = np_host_port_resolve(&target->name, of_name, ARRAY_SIZE(of_name),
					     &resolver->error);
	}
	for (int i = 0; i < count; i++) {
		if (lacks_scope(&found[i]))
			add_for_each_link(resolver, &found[i]);
		else
			add_candidate(resolver, found[i], 0);
	}
	if (count < 0)
		resolver->count = count;
	else if (!resolver->count)
		resolver->count = np_fail(
			&resolver->error, -ENETUNREACH,
			"%s is link-local, but no interface here has such an address; bring one up, with IPv6",
			np_address_format(found, text));
	resolver->resolved = true;
}

static void *resolver_thread(void *data)
{
	struct np_resolver *resolver = data;

	pthread_setname_np(pthread_self(), "netpath-resolve");
	resolve(resolver);
	eventfd_write(resolver->fd, 1);
	np_resolver_put(resolver);
	return NULL;
}

static int start_thread(struct np_resolver *resolver)
{
	pthread_t thread;
	int ret;

	resolver->fd = np_fd_own(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (resolver->fd < 0)
		return np_errno();
	resolver->references = 2;
	ret = np_thread_start(&thread, resolver_thread, resolver, NULL);
	if (ret)
		resolver->references = 1;
	else
		pthread_detach(thread);
	return ret;
}

struct np_resolver *np_resolver_start(const struct np_peer_address *given,
				      const struct np_transport *transport)
{
	struct np_resolver *resolver = malloc(sizeof(*resolver));
	struct np_peer_address *target;
	bool is_quick;
	int ret = 0;

	if (!resolver)
		return NULL;
	*resolver = (struct np_resolver){ .references = 1, .target = *given, .fd = -1 };
	for (u32 i = 0; i < transport->nr_interfaces; i++)
		resolver->named[i] = transport->interfaces[i].link.ifindex;

	target = &resolver->target;
	if (!target->nr_addresses && np_host_port_is_numeric(&target->name, target->addresses))
		target->nr_addresses = 1;
	is_quick = target->nr_addresses;
	for (u32 i = 0; i < target->nr_addresses; i++)
		is_quick &= !lacks_scope(&target->addresses[i]);

	if (is_quick)
		resolve(resolver);
	else
		ret = start_thread(resolver);
	if (ret) {
		resolver->count = np_fail(&resolver->error, ret, "cannot resolve '%s': %s%s",
					  target->name.host, np_strerror(ret),
					  ret == -EMFILE ? "; " NP_MORE_FILES : "");
		resolver->resolved = true;
	}
	return resolver;
}
