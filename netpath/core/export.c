// SPDX-License-Identifier: MIT
/* The addresses that a listener hands out. They have no scope, which only this host would know. */
#include <ifaddrs.h>

#include "base/fork.h"
#include "core/listener.h"
#include "session/blob.h"

/* The order of the host's addresses. The last two are used only if there is no better one. */
enum rank {
	FIRST_OF_LINK,
	FURTHER,
	LINK_LOCAL,
	LOOPBACK,
	NR_RANKS
};

struct export
{
	const struct np_listener *listener;
	struct np_peer_address *self;
};

static void add_address(struct np_peer_address *self, union np_address address)
{
	np_address_set_scope(&address, 0);
	for (u32 i = 0; i < self->nr_addresses; i++)
		if (np_address_same_ip(&self->addresses[i], &address))
			return;
	if (self->nr_addresses < NP_MAX_EXPORTED)
		self->addresses[self->nr_addresses++] = address;
}

/* The addresses of one family on one interface are listed together. */
static enum rank rank_of(const union np_address *address, const struct ifaddrs *entry,
			 const struct ifaddrs *previous)
{
	if (np_address_is_loopback(address))
		return LOOPBACK;
	if (np_address_is_link_local(address))
		return LINK_LOCAL;
	if (previous && previous->ifa_addr->sa_family == address->any.sa_family &&
	    !strcmp(previous->ifa_name, entry->ifa_name))
		return FURTHER;
	return FIRST_OF_LINK;
}

static void add_rank(const struct export *export, const struct ifaddrs *all, enum rank rank)
{
	const struct ifaddrs *previous = NULL;

	for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
		union np_address address;

		if (!(entry->ifa_flags & IFF_RUNNING) ||
		    !np_address_read(&address, entry->ifa_addr) ||
		    !np_listener_takes(export->listener, &address))
			continue;
		np_address_set_port(&address, np_address_port(export->listener->addresses));
		if (rank_of(&address, entry, previous) == rank)
			add_address(export->self, address);
		if (!np_address_is_loopback(&address) && !np_address_is_link_local(&address))
			previous = entry;
	}
}

/* On the listener's thread, which is in the right network namespace. */
static void add_host_addresses(void *data)
{
	const struct export *export = data;
	struct ifaddrs *all;

	if (np_without_fork(getifaddrs(&all)))
		return;
	for (enum rank rank = 0; rank < NR_RANKS; rank++)
		if (rank < LINK_LOCAL || !export->self->nr_addresses)
			add_rank(export, all, rank);
	freeifaddrs(all);
}

static void describe_listener(struct np_listener *listener, struct np_peer_address *self)
{
	const struct netpath_ctx *ctx = listener->ctx;

	if (*ctx->advertised.host) {
		self->name = ctx->advertised;
		self->name.port = self->name.port ?: np_address_port(listener->addresses);
	} else if (np_address_is_wildcard(listener->addresses)) {
		for (u32 i = 0; i < ctx->transport.nr_interfaces; i++)
			if (ctx->transport.interfaces[i].link.running)
				add_address(self, listener->endpoints[i]);
		np_loop_run(&listener->loop, add_host_addresses,
			    &(struct export){ listener, self });
	} else {
		for (int loopback = 0; loopback < 2; loopback++)
			for (u32 i = 0; i < listener->nr_addresses; i++)
				if (np_address_is_loopback(&listener->addresses[i]) == loopback)
					add_address(self, listener->addresses[i]);
	}
}

static int describe_self(struct netpath_ctx *ctx, struct np_peer_address *self)
{
	int ret = -ENOTCONN;

	*self = (struct np_peer_address){ .instance = ctx->hello.instance };
	pthread_mutex_lock(&ctx->listen_lock);
	if (ctx->listener) {
		describe_listener(ctx->listener, self);
		ret = self->nr_addresses || *self->name.host ? 0 : -EADDRNOTAVAIL;
	}
	pthread_mutex_unlock(&ctx->listen_lock);
	return ret;
}

int netpath_address_export(struct netpath_ctx *ctx, void *blob, size_t capacity)
{
	struct np_peer_address self;

	return describe_self(ctx, &self) ?: np_address_blob_write(&self, blob, capacity);
}

int netpath_address_text(struct netpath_ctx *ctx, uint32_t index, char *text, size_t capacity)
{
	char draft[NETPATH_MAX_BLOB];
	struct np_peer_address self;
	int ret = describe_self(ctx, &self);
	size_t length;

	if (ret)
		return ret;
	if (index >= (self.nr_addresses ?: 1))
		return -ENOENT;
	if (self.nr_addresses)
		np_address_name(&self.addresses[index], &self.name);
	np_host_port_format(&self.name, draft, sizeof(draft));
	length = strlen(draft);
	if (length >= capacity)
		return -ENOSPC;
	memcpy(text, draft, length + 1);
	return (int)length;
}
