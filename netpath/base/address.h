/* SPDX-License-Identifier: MIT */
/* Socket addresses and their text. IPv4-mapped addresses always become IPv4. */
#ifndef NP_ADDRESS_H
#define NP_ADDRESS_H

#include <arpa/inet.h>
#include <net/if.h>
#include <netinet/in.h>

#include "base/error.h"

#define NP_HOST_MAX	      256
#define NP_ADDRESS_TEXT	      (INET6_ADDRSTRLEN + IF_NAMESIZE + 8)
#define NP_MAX_ADDRESSES      8 /* of an interface */
#define NP_MAX_NAME_ADDRESSES 32

union np_address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

/* An address as a user writes it, not yet resolved. */
struct np_host_port {
	char host[NP_HOST_MAX];
	u16 port;
};

int np_host_port_parse(struct np_host_port *parsed, const char *given, struct netpath_error *err);
/* The same, but the port may be left out, and is then 0. */
bool np_host_port_parse_loosely(struct np_host_port *parsed, const char *given);
/* A loose address for others, which is no wildcard. It loses its scope. */
int np_host_port_parse_advertised(struct np_host_port *parsed, const char *given,
				  struct netpath_error *err);
void np_host_port_format(const struct np_host_port *name, char *text, size_t capacity);

/* Fills in @address if the host is one, without a scope. */
bool np_host_port_is_numeric(const struct np_host_port *name, union np_address *address);

/*
 * Blocks. Returns how many of @capacity it filled in, at least one. They are in the
 * system's order, except that the families take turns.
 */
int np_host_port_resolve(const struct np_host_port *name, union np_address *addresses, int capacity,
			 struct netpath_error *err);

/* @ip has 4 or 16 bytes, as @family says. */
void np_address_init(union np_address *address, int family, const void *ip, u16 port);
/* False if @given is NULL, or of neither family. */
bool np_address_read(union np_address *address, const struct sockaddr *given);
const void *np_address_ip(const union np_address *address, size_t *length);
socklen_t np_address_size(const union np_address *address);
u16 np_address_port(const union np_address *address);
void np_address_set_port(union np_address *address, u16 port);
/* The interface of a link-local IPv6 address, or 0. No other address has one. */
int np_address_scope(const union np_address *address);
void np_address_set_scope(union np_address *address, int ifindex);
void np_address_name(const union np_address *address, struct np_host_port *name);
const char *np_address_format(const union np_address *address, char text[NP_ADDRESS_TEXT]);

bool np_address_same_ip(const union np_address *a, const union np_address *b);
bool np_address_is_loopback(const union np_address *address);
bool np_address_is_link_local(const union np_address *address); /* and IPv6 */
bool np_address_is_wildcard(const union np_address *address);

int np_address_local(int fd, union np_address *address);
int np_address_remote(int fd, union np_address *address);

#endif
