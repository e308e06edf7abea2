// SPDX-License-Identifier: MIT
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/netns.h"
#include "base/socket.h"

#define SOCKET_FLAGS	 (SOCK_NONBLOCK | SOCK_CLOEXEC)
#define KEEPALIVE_PROBES 4
/* Seconds; well below what firewalls and NATs allow an idle connection. */
#define KEEPALIVE_IDLE 10

int np_socket_set(int fd, int level, int option, int value)
{
	return setsockopt(fd, level, option, &value, sizeof(value)) ? np_errno() : 0;
}

int np_socket_get(int fd, int level, int option)
{
	socklen_t size = sizeof(int);
	int value;

	return getsockopt(fd, level, option, &value, &size) ? np_errno() : value;
}

/* Every kernel has Reno, and lets anyone choose it. */
void np_socket_stop_pacing(int fd)
{
	setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
}

/* Accepted sockets inherit the option from their listener. */
static int new_socket(const union np_address *address)
{
	int fd = np_fd_own(socket(address->any.sa_family, SOCK_STREAM | SOCKET_FLAGS, IPPROTO_TCP));

	if (fd < 0)
		return np_errno();
	np_socket_set(fd, IPPROTO_TCP, TCP_NODELAY, 1);
	return fd;
}

static int bind_patiently(int fd, const union np_address *address)
{
	/* A killed process's io_uring holds on to its listener for a moment. */
	u64 deadline = np_now() + NSEC_PER_SEC;
	int ret;

	np_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	do {
		ret = bind(fd, &address->any, np_address_size(address)) ? np_errno() : 0;
	} while (ret == -EADDRINUSE && !np_interrupted(NULL) && np_retry_until(deadline));
	return ret;
}

static const char *bind_advice(int code)
{
	switch (code) {
	case -EADDRINUSE:
		return "; choose another port, or stop the program that has it";
	case -EADDRNOTAVAIL:
		return "; use an address of this host";
	case -EACCES:
		return "; choose a port above 1023";
	default:
		return "";
	}
}

static int explain_bind(const union np_address *address, const char *purpose, int code,
			struct netpath_error *err)
{
	char text[NP_ADDRESS_TEXT];

	return np_fail(err, code, "cannot %s %s: %s%s", purpose, np_address_format(address, text),
		       np_strerror(code), bind_advice(code));
}

static int take_address(int fd, const union np_address *address, const char *purpose,
			struct netpath_error *err)
{
	int ret = fd < 0 ? fd : bind_patiently(fd, address);

	if (!ret)
		return fd;
	if (fd >= 0)
		np_close(fd);
	return explain_bind(address, purpose, ret, err);
}

int np_socket_bind(const union np_address *address, const char *purpose, struct netpath_error *err)
{
	return take_address(new_socket(address), address, purpose, err);
}

static int listen_on(int fd, const union np_address *address, struct netpath_error *err)
{
	int ret;

	fd = take_address(fd, address, "listen on", err);
	if (fd < 0 || !listen(fd, SOMAXCONN))
		return fd;
	ret = np_errno();
	np_close(fd);
	return explain_bind(address, "listen on", ret, err);
}

int np_socket_listen(const union np_address *address, struct netpath_error *err)
{
	return listen_on(new_socket(address), address, err);
}

int np_socket_listen_early(const union np_address *address, struct netpath_error *err)
{
	int fd = new_socket(address);

	if (fd >= 0)
		np_socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1);
	return listen_on(fd, address, err);
}

/* Unlike np_address_local(), this leaves an IPv4-mapped address as it was bound. */
static int new_socket_like(int listener, union np_address *address)
{
	socklen_t size = sizeof(*address);

	*address = (union np_address){};
	return getsockname(listener, &address->any, &size) ? np_errno() : new_socket(address);
}

/* @listener took the port without SO_REUSEPORT, so it cannot be in another's group. */
int np_socket_listen_beside(int listener)
{
	union np_address address;
	int fd = new_socket_like(listener, &address), ret;

	if (fd < 0)
		return fd;
	np_socket_set(listener, SOL_SOCKET, SO_REUSEPORT, 1);
	np_socket_set(fd, SOL_SOCKET, SO_REUSEPORT, 1);
	np_socket_set(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	/* The address may still be tentative, as it was for @listener. */
	np_socket_set(fd, IPPROTO_IP, IP_FREEBIND, 1);
	if (!bind(fd, &address.any, np_address_size(&address)) && !listen(fd, SOMAXCONN))
		return fd;
	ret = np_errno();
	np_close(fd);
	return ret;
}

/*
 * Repair mode can bind to a port that is taken. Once it is left, the socket shares
 * with nobody. Its bind() also ends the shortcut by which the kernel admits
 * SO_REUSEPORT sockets without looking at the port's other owners.
 */
static int force_bind(int fd, const union np_address *address)
{
	int ret = np_socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_ON);

	if (!ret && bind(fd, &address->any, np_address_size(address)))
		ret = np_errno();
	return ret ?: np_socket_set(fd, IPPROTO_TCP, TCP_REPAIR, TCP_REPAIR_OFF_NO_WP);
}

int np_socket_seal(int listener)
{
	union np_address address;
	int fd, ret;

	/* Only a TCP listener shows that the port is its owner's. */
	if (np_socket_get(listener, IPPROTO_TCP, TCP_NODELAY) < 0 ||
	    np_socket_get(listener, SOL_SOCKET, SO_ACCEPTCONN) != 1)
		return -EINVAL;
	fd = new_socket_like(listener, &address);
	if (fd < 0)
		return fd;
	ret = np_netns_cookie_of_socket(fd) == np_netns_cookie_of_socket(listener) ?
		      force_bind(fd, &address) :
		      -EXDEV;
	if (!ret)
		return fd;
	np_close(fd);
	return ret;
}

int np_socket_accept(int listener)
{
	int fd = np_fd_own(accept4(listener, NULL, NULL, SOCKET_FLAGS));

	return fd < 0 ? np_errno() : fd;
}

/* The kernel keeps it where a datagram socket has its interface for multicast. */
int np_socket_arrival(int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in_pktinfo))] = {};
	socklen_t size = sizeof(control);
	struct in_pktinfo info;

	if (np_socket_get(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6)
		return np_socket_get(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF);
	if (np_socket_set(fd, IPPROTO_IP, IP_PKTINFO, 1) ||
	    getsockopt(fd, IPPROTO_IP, IP_PKTOPTIONS, control, &size))
		return np_errno();
	memcpy(&info, CMSG_DATA((struct cmsghdr *)control), sizeof(info));
	return info.ipi_ifindex;
}

int np_socket_connect(const union np_address *address, int ifindex)
{
	int fd = new_socket(address), ret = 0;

	if (fd < 0)
		return fd;
	if (ifindex)
		ret = np_socket_set(fd, SOL_SOCKET, SO_BINDTOIFINDEX, ifindex);
	if (!ret && connect(fd, &address->any, np_address_size(address)) && errno != EINPROGRESS)
		ret = np_errno();
	if (!ret)
		return fd;
	np_close(fd);
	return ret;
}

void np_socket_keep_alive(int fd, u32 timeout_ms)
{
	/* Up to half the time idle and the rest probing, in the whole seconds that TCP takes. */
	u32 seconds = max_u64(timeout_ms / 1000, 2);
	u32 idle = min_u64(seconds / 2, KEEPALIVE_IDLE);
	u32 probes = min_u64(seconds - idle, KEEPALIVE_PROBES);

	np_socket_set(fd, IPPROTO_TCP, TCP_KEEPIDLE, (int)idle);
	np_socket_set(fd, IPPROTO_TCP, TCP_KEEPINTVL,
		      (int)min_u64((seconds - idle) / probes, INT16_MAX));
	np_socket_set(fd, IPPROTO_TCP, TCP_KEEPCNT, (int)probes);
	np_socket_set(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void np_socket_tcp_info(int fd, struct tcp_info *info)
{
	socklen_t length = sizeof(*info);

	*info = (struct tcp_info){};
	getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &length);
}

bool np_socket_is_empty(int fd, bool output)
{
	int bytes = 0;

	ioctl(fd, output ? SIOCOUTQ : SIOCINQ, &bytes);
	return !bytes;
}

void np_socket_reroute(int fd)
{
	/* Setting this does it, even to what it was. */
	np_socket_set(fd, SOL_SOCKET, SO_DONTROUTE, 0);
}

void np_socket_poll_nic(int fd)
{
	int usecs = np_socket_get(fd, SOL_SOCKET, SO_BUSY_POLL);

	if (usecs < 0 || np_socket_set(fd, SOL_SOCKET, SO_BUSY_POLL, usecs ?: 1))
		return;
	recv(fd, NULL, 0, MSG_PEEK | MSG_DONTWAIT);
	np_socket_set(fd, SOL_SOCKET, SO_BUSY_POLL, usecs);
}

void np_socket_abort(int fd)
{
	const struct sockaddr nowhere = { .sa_family = AF_UNSPEC };

	/* This fails only on a socket that is already disconnected. */
	(void)!connect(fd, &nowhere, sizeof(nowhere));
}

void np_socket_reset_on_close(int fd, bool reset)
{
	struct linger linger = { .l_onoff = reset };

	setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

u64 np_socket_cookie(int fd)
{
	socklen_t size = sizeof(u64);
	u64 cookie = 0;

	getsockopt(fd, SOL_SOCKET, SO_COOKIE, &cookie, &size);
	return cookie;
}
