// SPDX-License-Identifier: MIT
/* Opening the listening sockets. */
#include <poll.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/socket.h"
#include "core/listener.h"
#include "core/resolver.h"

/* For a free port that all addresses of a name have. */
#define PORT_TRIES 8

/* Takes the result of opening one, and puts its port in @address. */
static int add_socket(struct np_listener *listener, int fd, union np_address *address)
{
	if (fd < 0)
		return fd;
	listener->fds[listener->nr_sockets++] = fd;
	np_address_local(fd, address);
	return 0;
}

bool np_listener_takes(const struct np_listener *listener, const union np_address *address)
{
	for (u32 i = 0; i < listener->nr_addresses; i++) {
		const union np_address *own = &listener->addresses[i];

		if (np_address_is_wildcard(own))
			return listener->dual_stack || own->any.sa_family == address->any.sa_family;
		if (np_address_same_ip(own, address) &&
		    np_address_scope(own) == np_address_scope(address))
			return true;
	}
	return false;
}

/* One that the listener takes already is best, and then one of its family. */
static union np_address pick_address(const struct np_listener *listener,
				     const struct np_interface *interface)
{
	const union np_address *best = interface->nr_subnets ? &interface->subnets[0].address :
							       listener->addresses;
	int best_score = 0;

	for (int i = 0; i < interface->nr_subnets; i++) {
		const union np_address *address = &interface->subnets[i].address;
		int score = 2 * np_listener_takes(listener, address) +
			    (address->any.sa_family == listener->addresses[0].any.sa_family);

		if (score > best_score) {
			best = address;
			best_score = score;
		}
	}
	return *best;
}

static int add_endpoint(struct np_listener *listener, u32 index, struct netpath_error *err)
{
	union np_address *endpoint = &listener->endpoints[index];

	*endpoint = pick_address(listener, &listener->ctx->transport.interfaces[index]);
	if (!np_listener_takes(listener, endpoint))
		return add_socket(listener, np_socket_listen_early(endpoint, err), endpoint);
	np_address_set_port(endpoint, np_address_port(listener->addresses));
	return 0;
}

/* A name may also have addresses of other hosts, or of a family that is turned off here. */
static int add_addresses(struct np_listener *listener, const struct np_resolver *found,
			 struct netpath_error *err)
{
	struct netpath_error why;
	int ret = 0;

	for (int i = 0; i < found->count && listener->nr_addresses < NP_MAX_NAME_ADDRESSES; i++) {
		union np_address address = found->addresses[i];

		if (listener->nr_addresses && np_address_is_wildcard(&address))
			continue;
		if (listener->nr_addresses)
			np_address_set_port(&address, np_address_port(listener->addresses));
		ret = add_socket(listener, np_socket_listen(&address, &why), &address);
		if (ret == -EADDRNOTAVAIL || ret == -EAFNOSUPPORT)
			continue;
		if (ret)
			return np_fail(err, ret, "%s", why.message);
		listener->addresses[listener->nr_addresses++] = address;
		if (np_address_is_wildcard(&address)) {
			listener->dual_stack =
				!np_socket_get(listener->fds[0], IPPROTO_IPV6, IPV6_V6ONLY);
			break;
		}
	}
	return ret && !listener->nr_addresses ? np_fail(err, ret, "%s", why.message) : 0;
}

static void close_sockets(struct np_listener *listener)
{
	listener->nr_addresses = 0;
	while (listener->nr_sockets) {
		np_close(listener->fds[--listener->nr_sockets]);
		listener->workers[listener->nr_sockets] = NULL;
	}
}

static int add_sockets(struct np_listener *listener, const struct np_resolver *found,
		       struct netpath_error *err)
{
	int tries = np_address_port(found->addresses) ? 1 : PORT_TRIES, ret;

	do {
		close_sockets(listener);
		ret = add_addresses(listener, found, err);
	} while (ret == -EADDRINUSE && --tries);
	for (u32 i = 0; i < listener->ctx->transport.nr_interfaces && !ret; i++)
		ret = add_endpoint(listener, i, err);
	return ret;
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
	if (ifindex < 0 || (np_address_scope(address) ?: ifindex) != ifindex ||
	    np_link_by_index(&link, ifindex, NULL))
		return 0;
	return np_path_prepare(&ctx->transport, &link, err);
}

static int open_addresses(struct np_listener *listener, const struct np_resolver *found,
			  struct netpath_error *err)
{
	int ret = 0;

	if (found->count < 0)
		return np_fail(err, found->count, "%s", found->error.message);
	for (int i = 0; i < found->count && !ret; i++)
		ret = check_exposure(listener->ctx, &found->addresses[i], err);
	for (int i = 0; i < found->count && !ret; i++)
		ret = prepare_interface(listener->ctx, &found->addresses[i], err);
	if (!ret)
		ret = add_sockets(listener, found, err);
	if (ret || np_pinning_open(listener) || !np_selection_open(listener))
		return ret;
	return add_sockets(listener, found, err);
}

static int open_sockets(struct np_listener *listener, const char *text, struct netpath_error *err)
{
	struct np_peer_address target = {};
	struct np_resolver *resolver;
	int ret = np_host_port_parse(&target.name, text, err);

	if (ret)
		return ret;
	resolver = np_resolver_start(&target, &listener->ctx->transport);
	if (!resolver)
		return np_fail_nomem(err);
	while (!resolver->resolved && !ret) {
		poll(&(struct pollfd){ resolver->fd, POLLIN }, 1, NP_INTERRUPT_SLICE_MS);
		ret = np_interrupted(err);
	}
	ret = ret ?: open_addresses(listener, resolver, err);
	np_resolver_put(resolver);
	return ret;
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
	port = np_address_port(listener->addresses);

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
	np_pinning_close(listener);
	np_selection_close(listener);
	free(listener);
}
