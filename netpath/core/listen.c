// SPDX-License-Identifier: MIT
/* Opening the listening sockets. */
#include <unistd.h>

#include "base/fork.h"
#include "base/socket.h"
#include "core/listener.h"
#include "session/blob.h"

static int add_socket(struct np_listener *listener, union np_address *address,
		      struct netpath_error *err)
{
	int fd = address == &listener->address ? np_socket_listen(address, err) :
						 np_socket_listen_early(address, err);

	if (fd < 0)
		return fd;
	listener->fds[listener->nr_sockets++] = fd;
	np_address_local(fd, address);
	return 0;
}

/* The listener's own address if the interface has it, else one of the same family. */
static union np_address pick_address(const struct np_interface *interface,
				     const union np_address *like)
{
	const union np_address *best = interface->nr_subnets ? &interface->subnets[0].address :
							       like;

	for (int i = interface->nr_subnets; i--;) {
		const union np_address *address = &interface->subnets[i].address;

		if (np_address_same_ip(address, like))
			return *address;
		if (address->any.sa_family == like->any.sa_family)
			best = address;
	}
	return *best;
}

static int add_endpoint(struct np_listener *listener, u32 index, struct netpath_error *err)
{
	const union np_address *own = &listener->address;
	union np_address *endpoint = &listener->endpoints[index];

	*endpoint = pick_address(&listener->ctx->transport.interfaces[index], own);
	if (!np_address_same_ip(endpoint, own) &&
	    !(np_address_is_wildcard(own) && endpoint->any.sa_family == own->any.sa_family))
		return add_socket(listener, endpoint, err);
	np_address_set_port(endpoint, np_address_port(own));
	return 0;
}

static int add_sockets(struct np_listener *listener, const union np_address *address,
		       struct netpath_error *err)
{
	int ret;

	listener->address = *address;
	ret = add_socket(listener, &listener->address, err);
	for (u32 i = 0; i < listener->ctx->transport.nr_interfaces && !ret; i++)
		ret = add_endpoint(listener, i, err);
	return ret;
}

static void close_sockets(struct np_listener *listener)
{
	while (listener->nr_sockets) {
		np_close(listener->fds[--listener->nr_sockets]);
		listener->workers[listener->nr_sockets] = NULL;
	}
}

static int check_exposure(const struct netpath_ctx *ctx, const union np_address *address,
			  struct netpath_error *err)
{
	char text[NP_ADDRESS_TEXT];

	if (ctx->secret.present || ctx->no_auth || np_address_is_loopback(address))
		return 0;
	return np_fail(
		err, -EACCES,
		"anyone could connect to %s; give both ends the same NETPATH_SECRET, or opt out with --no-auth (NETPATH_CTX_NO_AUTH)",
		np_address_format(address, text));
}

/* Setting a NIC up can restart it, which is best done before anyone connects. */
static int prepare_interface(struct netpath_ctx *ctx, const union np_address *address,
			     struct netpath_error *err)
{
	struct np_link link;
	int ifindex;

	if (ctx->transport.nr_interfaces || np_address_is_wildcard(address))
		return 0;
	ifindex = np_link_with_address(address);
	if (ifindex < 0 || np_link_by_index(&link, ifindex, NULL))
		return 0;
	return np_path_prepare(&ctx->transport, &link, err);
}

static int open_sockets(struct np_listener *listener, const char *text, struct netpath_error *err)
{
	union np_address addresses[NP_MAX_ADDRESSES];
	struct netpath_ctx *ctx = listener->ctx;
	struct np_host_port name;
	int ret;

	ret = np_host_port_parse(&name, text, err) ?: np_host_port_resolve(&name, addresses, err);
	if (ret < 0)
		return ret;
	ret = check_exposure(ctx, addresses, err);
	if (!ret)
		ret = prepare_interface(ctx, addresses, err);
	if (!ret)
		ret = add_sockets(listener, addresses, err);
	if (ret || np_listener_add_pinned_sockets(listener) || !np_selection_open(listener))
		return ret;
	close_sockets(listener);
	return add_sockets(listener, addresses, err);
}

int netpath_queue_listen(struct netpath_queue *queue, const char *address,
			 struct netpath_error *err)
{
	struct np_listener *listener = calloc(1, sizeof(*listener));
	struct netpath_ctx *ctx = queue->ctx;
	int ret, port;

	if (!listener)
		return np_fail_nomem(err);
	listener->ctx = ctx;
	listener->queue = queue;
	pthread_mutex_lock(&ctx->listen_lock);
	if (ctx->listener && ctx->listener->yields)
		np_listener_close(ctx);
	pthread_mutex_unlock(&ctx->listen_lock);
	ret = open_sockets(listener, address, err);
	port = np_address_port(&listener->address);

	pthread_mutex_lock(&ctx->listen_lock);
	if (ctx->listener)
		ret = np_fail(err, -EALREADY, "this context listens already; create another");
	if (!ret)
		ret = np_listener_start(listener, err);
	if (!ret)
		ctx->listener = listener;
	pthread_mutex_unlock(&ctx->listen_lock);
	if (!ret)
		return port;
	np_listener_free(listener);
	return ret;
}

int netpath_listen(struct netpath_ctx *ctx, const char *address, struct netpath_error *err)
{
	return netpath_queue_listen(&ctx->queue, address, err);
}

void netpath_queue_unlisten(struct netpath_queue *queue, uint32_t flags)
{
	struct netpath_ctx *ctx = queue->ctx;

	pthread_mutex_lock(&ctx->listen_lock);
	if (ctx->listener && ctx->listener->queue == queue) {
		ctx->listener->yields = true;
		if (!(flags & NETPATH_UNLISTEN_LAZY))
			np_listener_close(ctx);
	}
	pthread_mutex_unlock(&ctx->listen_lock);
}

void np_listener_free(struct np_listener *listener)
{
	close_sockets(listener);
	np_selection_close(listener);
	free(listener);
}

static void name_listener(const struct np_listener *listener, struct np_host_port *name)
{
	np_address_name(&listener->address, name);
	if (np_address_is_wildcard(&listener->address) && listener->ctx->transport.nr_interfaces)
		np_address_name(&listener->endpoints[0], name);
	else if (np_address_is_wildcard(&listener->address))
		gethostname(name->host, sizeof(name->host) - 1);
}

int netpath_address_export(struct netpath_ctx *ctx, void *blob, size_t capacity)
{
	struct np_peer_address self = { .instance = ctx->hello.instance };
	const struct np_listener *listener;

	pthread_mutex_lock(&ctx->listen_lock);
	listener = ctx->listener;
	if (listener)
		name_listener(listener, &self.name);
	pthread_mutex_unlock(&ctx->listen_lock);
	return listener ? np_address_blob_write(&self, blob, capacity) : -ENOTCONN;
}
