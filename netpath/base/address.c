// SPDX-License-Identifier: MIT
#include <netdb.h>
#include <stdio.h>

#include "base/address.h"

static bool parse_port(const char *text, u16 *port)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long value = strtoul(text, NULL, 10);

	*port = value;
	return digits && !text[digits] && value <= UINT16_MAX;
}

int np_host_port_parse(struct np_host_port *parsed, const char *text, struct netpath_error *err)
{
	const char *colon = text ? strrchr(text, ':') : NULL;
	const char *host = text, *end = colon;

	if (colon && *text == '[' && colon[-1] == ']') {
		host++;
		end--;
	} else if (colon && strpbrk(text, ":[]") != colon) {
		colon = NULL;
	}
	if (!colon || end <= host || end - host >= NP_HOST_MAX ||
	    host + strcspn(host, "[]") < end || !parse_port(colon + 1, &parsed->port))
		return np_fail(
			err, -EINVAL,
			"'%.300s' is not an address; write HOST:PORT or [IPv6]:PORT, with a port up to 65535",
			text ?: "");
	memcpy(parsed->host, host, end - host);
	parsed->host[end - host] = '\0';
	return 0;
}

void np_host_port_format(const struct np_host_port *name, char *text, size_t capacity)
{
	snprintf(text, capacity, strchr(name->host, ':') ? "[%s]:%u" : "%s:%u", name->host,
		 name->port);
}

static void unmap_ipv4(union np_address *address)
{
	struct sockaddr_in6 v6 = address->v6;

	if (address->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr))
		np_address_init(address, AF_INET, &v6.sin6_addr.s6_addr[12], ntohs(v6.sin6_port));
}

int np_host_port_resolve(const struct np_host_port *name, union np_address *addresses,
			 struct netpath_error *err)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	int count = 0, ret;

	ret = getaddrinfo(name->host, NULL, &hints, &found);
	if (ret)
		return np_fail(err, -EHOSTUNREACH, "cannot resolve '%s': %s; check the name",
			       name->host, gai_strerror(ret));
	for (struct addrinfo *at = found; at && count < NP_MAX_ADDRESSES; at = at->ai_next) {
		union np_address *address = &addresses[count++];

		memset(address, 0, sizeof(*address));
		memcpy(address, at->ai_addr, min_u64(at->ai_addrlen, sizeof(*address)));
		unmap_ipv4(address);
		np_address_set_port(address, name->port);
	}
	freeaddrinfo(found);
	return count;
}

void np_address_init(union np_address *address, int family, const void *ip, u16 port)
{
	memset(address, 0, sizeof(*address));
	address->any.sa_family = family;
	if (family == AF_INET)
		memcpy(&address->v4.sin_addr, ip, sizeof(address->v4.sin_addr));
	else
		memcpy(&address->v6.sin6_addr, ip, sizeof(address->v6.sin6_addr));
	np_address_set_port(address, port);
}

const void *np_address_ip(const union np_address *address, size_t *length)
{
	if (address->any.sa_family == AF_INET) {
		*length = sizeof(address->v4.sin_addr);
		return &address->v4.sin_addr;
	}
	*length = sizeof(address->v6.sin6_addr);
	return &address->v6.sin6_addr;
}

socklen_t np_address_size(const union np_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

/* Both families keep the port in the same place. */
u16 np_address_port(const union np_address *address)
{
	return ntohs(address->v4.sin_port);
}

void np_address_set_port(union np_address *address, u16 port)
{
	address->v4.sin_port = htons(port);
}

void np_address_name(const union np_address *address, struct np_host_port *name)
{
	size_t length;

	if (!inet_ntop(address->any.sa_family, np_address_ip(address, &length), name->host,
		       sizeof(name->host)))
		snprintf(name->host, sizeof(name->host), "unknown");
	name->port = np_address_port(address);
}

const char *np_address_format(const union np_address *address, char text[NP_ADDRESS_TEXT])
{
	struct np_host_port name;

	np_address_name(address, &name);
	np_host_port_format(&name, text, NP_ADDRESS_TEXT);
	return text;
}

bool np_address_same_ip(const union np_address *a, const union np_address *b)
{
	size_t length;
	const void *ip = np_address_ip(a, &length);
	const void *other = np_address_ip(b, &length);

	return a->any.sa_family == b->any.sa_family && !memcmp(ip, other, length);
}

bool np_address_is_loopback(const union np_address *address)
{
	if (address->any.sa_family == AF_INET)
		return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
	return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool np_address_is_wildcard(const union np_address *address)
{
	if (address->any.sa_family == AF_INET)
		return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
	return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

static int socket_address(int fd, union np_address *address, bool remote)
{
	socklen_t size = sizeof(*address);

	memset(address, 0, sizeof(*address));
	if (remote ? getpeername(fd, &address->any, &size) : getsockname(fd, &address->any, &size))
		return np_errno();
	unmap_ipv4(address);
	return 0;
}

int np_address_local(int fd, union np_address *address)
{
	return socket_address(fd, address, false);
}

int np_address_remote(int fd, union np_address *address)
{
	return socket_address(fd, address, true);
}
