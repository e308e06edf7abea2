// SPDX-License-Identifier: MIT
#include <netdb.h>
#include <stdio.h>

#include "base/address.h"
#include "base/fork.h"
#include "base/parse.h"

#define HOST_PORT_TEXT (NP_HOST_MAX + sizeof("[]:65535"))

static bool parse_port(const char *text, u16 *port)
{
	size_t digits = strspn(text, "0123456789");
	unsigned long value = strtoul(text, NULL, 10);

	*port = value;
	return digits && !text[digits] && value <= UINT16_MAX;
}

static bool is_trimmed(const char *host, int length)
{
	char given[NP_HOST_MAX], trimmed[NP_HOST_MAX];

	snprintf(given, sizeof(given), "%.*s", length, host);
	return np_trim_copy(trimmed, sizeof(trimmed), given) && !strcmp(given, trimmed);
}

int np_host_port_parse(struct np_host_port *parsed, const char *given, struct netpath_error *err)
{
	char text[HOST_PORT_TEXT];
	const char *colon = np_trim_copy(text, sizeof(text), given ?: "") ? strrchr(text, ':') :
									    NULL;
	const char *host = text, *end = colon;

	if (colon && *text == '[' && colon[-1] == ']') {
		host++;
		end--;
	} else if (colon && strpbrk(text, ":[]") != colon) {
		colon = NULL;
	}
	if (!colon || end <= host || end - host >= NP_HOST_MAX ||
	    host + strcspn(host, "[] \t\r\n") < end || !is_trimmed(host, (int)(end - host)) ||
	    !parse_port(colon + 1, &parsed->port))
		return np_fail(
			err, -EINVAL,
			"'%.300s' is not an address; write HOST:PORT or [IPv6]:PORT, with a port up to 65535",
			text);
	memcpy(parsed->host, host, end - host);
	parsed->host[end - host] = '\0';
	return 0;
}

static bool is_name(const char *host)
{
	static const char letters[] =
		"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";

	return host[strspn(host, "0123456789.")] && !host[strspn(host, letters)];
}

bool np_host_port_parse_loosely(struct np_host_port *parsed, const char *given)
{
	char text[HOST_PORT_TEXT], with_port[sizeof(text) + sizeof("[]:0")];
	bool fits = np_trim_copy(text, sizeof(text), given);
	bool is_bare_ipv6 = *text != '[' && strchr(text, ':') != strrchr(text, ':');

	snprintf(with_port, sizeof(with_port), is_bare_ipv6 ? "[%s]:0" : "%s:0", text);
	return fits && (!np_host_port_parse(parsed, text, NULL) ||
			!np_host_port_parse(parsed, with_port, NULL));
}

int np_host_port_parse_advertised(struct np_host_port *parsed, const char *given,
				  struct netpath_error *err)
{
	char text[HOST_PORT_TEXT];
	union np_address address;

	np_trim_copy(text, sizeof(text), given);
	if (!np_host_port_parse_loosely(parsed, given))
		*parsed->host = '\0';
	if (strchr(parsed->host, ':'))
		*strchrnul(parsed->host, '%') = '\0';
	if (np_host_port_is_numeric(parsed, &address) ? !np_address_is_wildcard(&address) :
							is_name(parsed->host))
		return 0;
	return np_fail(
		err, -EINVAL,
		"cannot advertise '%.300s'; write the HOST, HOST:PORT or [IPv6]:PORT that peers connect to",
		text);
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

bool np_host_port_is_numeric(const struct np_host_port *name, union np_address *address)
{
	int family = strchr(name->host, ':') ? AF_INET6 : AF_INET;
	struct in6_addr ip;

	if (inet_pton(family, name->host, &ip) != 1)
		return false;
	np_address_init(address, family, &ip, name->port);
	unmap_ipv4(address);
	return true;
}

/* The next address from @at on that is of @family, or else that is not. */
static const struct addrinfo *next_of(const struct addrinfo *at, int family, bool same)
{
	while (at && (at->ai_family == family) != same)
		at = at->ai_next;
	return at;
}

int np_host_port_resolve(const struct np_host_port *name, union np_address *addresses, int capacity,
			 struct netpath_error *err)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *found;
	const struct addrinfo *next[2];
	int count = 0, ret;

	ret = getaddrinfo(name->host, NULL, &hints, &found);
	if (ret)
		return np_fail(
			err, -EHOSTUNREACH, "cannot resolve '%s': %s; %s", name->host,
			gai_strerror(ret),
			strchr(name->host, '%') ?
				"after a link-local address, name an interface of this host, or none" :
				"check the name");
	next[0] = found;
	next[1] = next_of(found, found->ai_family, false);
	for (int turn = 0; (next[0] || next[1]) && count < capacity; turn = !turn) {
		if (!next[turn])
			continue;
		np_address_read(&addresses[count], next[turn]->ai_addr);
		np_address_set_port(&addresses[count++], name->port);
		next[turn] = next_of(next[turn]->ai_next, found->ai_family, !turn);
	}
	freeaddrinfo(found);
	return count;
}

bool np_address_read(union np_address *address, const struct sockaddr *given)
{
	memset(address, 0, sizeof(*address));
	if (!given || (given->sa_family != AF_INET && given->sa_family != AF_INET6))
		return false;
	memcpy(address, given,
	       given->sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6));
	unmap_ipv4(address);
	return true;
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

int np_address_scope(const union np_address *address)
{
	return np_address_is_link_local(address) ? (int)address->v6.sin6_scope_id : 0;
}

void np_address_set_scope(union np_address *address, int ifindex)
{
	if (np_address_is_link_local(address))
		address->v6.sin6_scope_id = ifindex;
}

void np_address_name(const union np_address *address, struct np_host_port *name)
{
	int scope = np_address_scope(address);
	char interface[IF_NAMESIZE];
	size_t length;

	if (!inet_ntop(address->any.sa_family, np_address_ip(address, &length), name->host,
		       sizeof(name->host)))
		snprintf(name->host, sizeof(name->host), "unknown");
	name->port = np_address_port(address);
	if (!scope)
		return;
	if (!np_without_fork(if_indextoname(scope, interface)))
		snprintf(interface, sizeof(interface), "%d", scope);
	length = strlen(name->host);
	snprintf(name->host + length, sizeof(name->host) - length, "%%%s", interface);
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

bool np_address_is_link_local(const union np_address *address)
{
	return address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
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
