// SPDX-License-Identifier: MIT
#include <netinet/tcp.h>

#include "base/socket.h"
#include "nic/diag.h"

#include <linux/inet_diag.h>
#include <linux/sock_diag.h>

#define LOOPBACK_IFINDEX 1
#define ANY_COOKIE	 UINT64_MAX /* INET_DIAG_NOCOOKIE, twice */

int np_connection_of(struct np_connection *connection, int fd)
{
	int bound = np_socket_get(fd, SOL_SOCKET, SO_BINDTOIFINDEX);

	connection->bound_ifindex = bound > 0 ? bound : 0;
	connection->cookie = np_socket_cookie(fd);
	return np_address_local(fd, &connection->local) ?:
							  np_address_remote(fd, &connection->remote);
}

int np_diag_open(struct np_netlink *diag)
{
	return np_netlink_open_bus(diag, NETLINK_SOCK_DIAG);
}

static void on_socket(const void *header, const struct np_attrs *attrs, void *data)
{
	const struct inet_diag_msg *info = header;
	struct np_connection_state *found = data;

	*found = (struct np_connection_state){ info->idiag_state, info->idiag_uid };
}

static void set_end(__be32 *ip, __be16 *port, const union np_address *address)
{
	size_t length;
	const void *bytes = np_address_ip(address, &length);

	memcpy(ip, bytes, length);
	*port = htons(np_address_port(address));
}

int np_diag_find(struct np_netlink *diag, const struct np_connection *connection,
		 struct np_connection_state *found)
{
	struct inet_diag_req_v2 request = {
		.sdiag_family = connection->local.any.sa_family,
		.sdiag_protocol = IPPROTO_TCP,
		.id.idiag_if = connection->bound_ifindex,
		.id.idiag_cookie = { (u32)connection->cookie, connection->cookie >> 32 },
	};
	int ret;

	set_end(request.id.idiag_src, &request.id.idiag_sport, &connection->local);
	set_end(request.id.idiag_dst, &request.id.idiag_dport, &connection->remote);
	*found = (struct np_connection_state){};
	np_netlink_request(diag, SOCK_DIAG_BY_FAMILY, 0, &request, sizeof(request));
	ret = np_netlink_run(diag, sizeof(struct inet_diag_msg), on_socket, found);
	/* Some kernels say this if another socket has the addresses. */
	return ret == -ESTALE ? -ENOENT : ret;
}

int np_diag_peer_uid(int fd, u32 *uid)
{
	struct np_connection theirs = { .bound_ifindex = LOOPBACK_IFINDEX, .cookie = ANY_COOKIE };
	struct np_connection_state found;
	struct np_netlink diag;
	int ret;

	ret = np_address_remote(fd, &theirs.local) ?: np_address_local(fd, &theirs.remote);
	if (!ret)
		ret = np_diag_open(&diag);
	if (ret)
		return ret;
	ret = np_diag_find(&diag, &theirs, &found);
	np_netlink_close(&diag);
	/* The look-up also finds listeners, and closed sockets, which seem to be root's. */
	if (!ret && found.state != TCP_ESTABLISHED)
		return -ENOENT;
	*uid = found.uid;
	return ret;
}
