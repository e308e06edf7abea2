// SPDX-License-Identifier: MIT
/* The ways from the connecting end to its peer: one for each named interface of either end. */
#include "base/fork.h"
#include "base/socket.h"
#include "core/listener.h"
#include "core/peer.h"
#include "nic/routing.h"

u32 np_peer_nr_routes(const struct netpath_peer *peer)
{
	return max_u64(peer->theirs.nr_endpoints, peer->ctx->transport.nr_interfaces) ?: 1;
}

static union np_address endpoint_of(const struct netpath_peer *peer, u32 index)
{
	const struct np_hello *theirs = &peer->theirs;
	const union np_address *endpoint;

	if (!theirs->nr_endpoints)
		return peer->address;
	endpoint = &theirs->endpoints[index % theirs->nr_endpoints];
	return np_address_is_wildcard(endpoint) ? peer->address : *endpoint;
}

/* A bit for each named interface that is on the subnet of @endpoint. */
static u32 interfaces_near(const struct np_transport *transport, const union np_address *endpoint)
{
	u32 near = 0;

	for (u32 i = 0; i < transport->nr_interfaces; i++)
		near |= (u32) !!np_interface_subnet(&transport->interfaces[i], endpoint) << i;
	return near;
}

/* An interface that is made anew, as by reloading its driver, has another index. */
static int current_ifindex(const struct np_subnet *subnet)
{
	char name[IF_NAMESIZE];
	int ifindex;

	if (np_without_fork(if_indextoname(subnet->ifindex, name)))
		return subnet->ifindex;
	ifindex = np_link_with_address(&subnet->address);
	return ifindex > 0 ? ifindex : subnet->ifindex;
}

/* The routes to a subnet take its named interfaces in turn, and other routes take them all. */
static int interface_to(const struct netpath_peer *peer, const union np_address *endpoint,
			u32 index)
{
	const struct np_transport *transport = &peer->ctx->transport;
	u32 count = transport->nr_interfaces, near = interfaces_near(transport, endpoint), turn = 0;

	if (np_address_scope(endpoint))
		return np_address_scope(endpoint);
	if (!count || np_address_is_loopback(endpoint))
		return 0;
	if (!near) {
		const struct np_interface *interface = &transport->interfaces[index % count];

		return interface->nr_subnets ? current_ifindex(interface->subnets) :
					       interface->link.ifindex;
	}
	for (u32 i = index % (count * (peer->theirs.nr_endpoints ?: 1)); i--;) {
		union np_address earlier = endpoint_of(peer, i);

		turn += interfaces_near(transport, &earlier) == near;
	}
	for (turn %= __builtin_popcount(near); turn; turn--)
		near &= near - 1;
	return current_ifindex(
		np_interface_subnet(&transport->interfaces[__builtin_ctz(near)], endpoint));
}

struct np_route np_peer_route(const struct netpath_peer *peer, u32 index)
{
	struct np_route route = { endpoint_of(peer, index) };

	route.ifindex = interface_to(peer, &route.address, index);
	return route;
}

static bool listens_on(int fd, const struct np_interface *interface)
{
	union np_address address;

	return !np_address_local(fd, &address) &&
	       (np_address_is_wildcard(&address) ||
		np_link_with_address(&address) == interface->link.ifindex);
}

/*
 * Where NICs share a subnet, every SYN-ACK would leave by the first. So nobody could
 * connect through the others while that one loses its packets.
 */
bool np_listener_add_pinned_sockets(struct np_listener *listener)
{
	const struct np_transport *transport = &listener->ctx->transport;
	u32 nr_unbound = listener->nr_sockets;

	for (u32 i = 0; i < transport->nr_interfaces; i++) {
		const struct np_interface *interface = &transport->interfaces[i];

		if (!np_link_wants_own_listener(&interface->link))
			continue;
		for (u32 j = 0; j < nr_unbound; j++) {
			int fd = -1;

			if (listens_on(listener->fds[j], interface))
				fd = np_socket_listen_beside(listener->fds[j],
							     interface->link.ifindex);
			if (fd >= 0)
				listener->fds[listener->nr_sockets++] = fd;
		}
	}
	return listener->nr_sockets > nr_unbound;
}

union np_address np_listener_late_endpoint(const struct np_listener *listener,
					   const struct np_interface *interface)
{
	const union np_address *own = listener->addresses;
	struct np_subnet subnets[NP_MAX_ADDRESSES];
	int count =
		np_address_is_wildcard(own) ? np_link_subnets(interface->link.ifindex, subnets) : 0;

	for (int i = 0; i < count; i++) {
		if (subnets[i].address.any.sa_family == own->any.sa_family) {
			np_address_set_port(&subnets[i].address, np_address_port(own));
			return subnets[i].address;
		}
	}
	return (union np_address){ .v4.sin_family = AF_INET };
}
