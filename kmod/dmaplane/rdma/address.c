// SPDX-License-Identifier: GPL-2.0
/*
 * Addresses, between the interface's form and the connection manager's.
 */
#include "rdma/rdma.h"

/* No address gives AF_UNSPEC. */
int dmaplane_addr_import(struct sockaddr_storage *to,
			 const struct dmaplane_rdma_addr *from)
{
	struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)to;
	struct sockaddr_in *v4 = (struct sockaddr_in *)to;
	const size_t v4_len = sizeof(v4->sin_addr);

	*to = (struct sockaddr_storage){ .ss_family = from->family };

	switch (from->family) {
	case AF_UNSPEC:
		return mem_is_zero(from, sizeof(*from)) ? 0 : -EINVAL;
	case AF_INET:
		if (from->scope_id ||
		    !mem_is_zero(from->addr + v4_len, sizeof(from->addr) - v4_len))
			return -EINVAL;
		v4->sin_port = htons(from->port);
		memcpy(&v4->sin_addr, from->addr, v4_len);
		return 0;
	case AF_INET6:
		v6->sin6_port = htons(from->port);
		v6->sin6_scope_id = from->scope_id;
		memcpy(&v6->sin6_addr, from->addr, sizeof(v6->sin6_addr));
		return 0;
	default:
		return -EAFNOSUPPORT;
	}
}

static void dmaplane_addr_export(struct dmaplane_rdma_addr *to,
				 const struct sockaddr_storage *from)
{
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)from;
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)from;

	*to = (struct dmaplane_rdma_addr){ .family = from->ss_family };

	if (from->ss_family == AF_INET) {
		to->port = ntohs(v4->sin_port);
		memcpy(to->addr, &v4->sin_addr, sizeof(v4->sin_addr));
	} else if (from->ss_family == AF_INET6) {
		to->port = ntohs(v6->sin6_port);
		to->scope_id = v6->sin6_scope_id;
		memcpy(to->addr, &v6->sin6_addr, sizeof(v6->sin6_addr));
	}
}

/* Keeps the names, so that they can still be shown after the endpoint closes. */
void dmaplane_addr_note(struct dmaplane_endpoint *ep)
{
	struct rdma_cm_id *cm_id = ep->cm_id;

	dmaplane_addr_export(&ep->info.local, &cm_id->route.addr.src_addr);
	/* Binding gives a listener's destination a family, but it has no peer. */
	if (ep->args.role != DMAPLANE_RDMA_LISTEN)
		dmaplane_addr_export(&ep->info.remote, &cm_id->route.addr.dst_addr);
	if (cm_id->device)
		strscpy_pad(ep->info.device, cm_id->device->name);
}
