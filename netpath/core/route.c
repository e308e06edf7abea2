// SPDX-License-Identifier: MIT
/* The ways from the connecting end to its peer: one for each named interface of either end. */
#include "core/peer.h"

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

/* Routes take the named interfaces in turn, preferring one on the endpoint's subnet. */
static int interface_to(const struct np_transport *transport, const union np_address *endpoint,
			u32 index)
{
	u32 count = transport->nr_interfaces;

	if (!count || np_address_is_loopback(endpoint))
		return 0;
	for (u32 i = 0; i < count; i++) {
		const struct np_interface *interface = &transport->interfaces[(index + i) % count];

		for (int subnet = 0; subnet < interface->nr_subnets; subnet++)
			if (np_subnet_contains(&interface->subnets[subnet], endpoint))
				return interface->link.ifindex;
	}
	return transport->interfaces[index % count].link.ifindex;
}

struct np_route np_peer_route(const struct netpath_peer *peer, u32 index)
{
	struct np_route route = { endpoint_of(peer, index) };

	route.ifindex = interface_to(&peer->ctx->transport, &route.address, index);
	return route;
}
