/* SPDX-License-Identifier: MIT */
/* Blocking netlink requests, on libmnl, that keep the kernel's explanation. */
#ifndef NP_NETLINK_H
#define NP_NETLINK_H

#include <libmnl/libmnl.h>

#include "base/error.h"

#define NP_NETLINK_MAX_ATTR 72

struct np_netlink {
	struct mnl_socket *socket;
	u16 family; /* generic netlink only */
	u32 sequence;
	char extack[160]; /* why the last request failed, or empty */
	_Alignas(struct nlmsghdr) char request[256];
};

/* The attributes of a reply, by type. Those past our knowledge are skipped. */
struct np_attrs {
	const struct nlattr *at[NP_NETLINK_MAX_ATTR];
};

/* @header is the reply's fixed part, such as a struct ifinfomsg. */
typedef void np_reply_fn(const void *header, const struct np_attrs *attrs, void *data);

/* Opens the generic family @name, or rtnetlink if @name is NULL. */
int np_netlink_open(struct np_netlink *nl, const char *name);
/* Opens any other protocol, such as NETLINK_SOCK_DIAG. */
int np_netlink_open_bus(struct np_netlink *nl, int bus);
/* Opens rtnetlink for the events of these RTNLGRP_ groups. */
int np_rtnl_subscribe(struct np_netlink *nl, const int *groups, size_t count);
void np_netlink_close(struct np_netlink *nl);

/* Start a request in @nl, whose fixed part is a copy of @header. */
struct nlmsghdr *np_netlink_request(struct np_netlink *nl, u16 type, u16 flags, const void *header,
				    size_t size);
struct nlmsghdr *np_genl_request(struct np_netlink *nl, u8 command, u16 flags);

/* Send it, and give each reply, whose fixed part has @header_size bytes, to @fn. */
int np_netlink_run(struct np_netlink *nl, size_t header_size, np_reply_fn *fn, void *data);
int np_genl_run(struct np_netlink *nl, np_reply_fn *fn, void *data);

/* One rtnetlink request without attributes, on a socket of its own. */
int np_rtnl_query(u16 type, u16 flags, const void *header, size_t size, np_reply_fn *fn,
		  void *data);

/* The kernel's explanation of the failure @code, or else the text of the errno. */
const char *np_netlink_reason(const struct np_netlink *nl, int code);

void np_attrs_nested(const struct nlattr *nest, struct np_attrs *attrs);

/* An unsigned attribute of any width, or 0 if it is absent. */
u64 np_attr_uint(const struct np_attrs *attrs, int type);

#endif
