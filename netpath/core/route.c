// SPDX-License-Identifier: MIT
/* The ways from the connecting end to its peer: one for each named interface of either end. */
#include "base/fork.h"
#include "core/peer.h"

u32 np_peer_nr_routes(const struct netpath_peer *peer)
{
	return max_u64(peer->theirs.nr_endpoints, peer->ctx->transport.nr_interfaces) ?: 1;
}

union np_address np_peer_endpoint(const struct netpath_peer *peer, u32 index)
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
		union np_address earlier = np_peer_endpoint(peer, i);

		turn += interfaces_near(transport, &earlier) == near;
	}
	for (turn %= __builtin_popcount(near); turn; turn--)
		near &= near - 1;
	return current_ifindex(
		np_interface_subnet(&transport->interfaces[__builtin_ctz(near)], endpoint));
}

struct np_route np_peer_route(const struct netpath_peer *peer, u32 index)
{
	struct np_route route = { np_peer_endpoint(peer, index) };

	route.ifindex = interface_to(peer, &route.address, index);
	return route;
}
