/* SPDX-License-Identifier: MIT */
/* Non-blocking TCP sockets. Those that make one return it, or a negative errno. */
#ifndef NP_SOCKET_H
#define NP_SOCKET_H

#include "base/address.h"

/* Only take the address. @purpose completes "cannot ... ADDRESS". */
int np_socket_bind(const union np_address *address, const char *purpose, struct netpath_error *err);

int np_socket_listen(const union np_address *address, struct netpath_error *err);
/* Also if @address is not valid yet, as an IPv6 one is until its link has a carrier. */
int np_socket_listen_early(const union np_address *address, struct netpath_error *err);
#define NP_MORE_FILES "raise the limit with 'ulimit -n', or use fewer lanes"

/* One more socket on the address of @listener, in one SO_REUSEPORT group with it. */
int np_socket_listen_beside(int listener);

/*
 * Any process of the same user could join such a group. Returns a socket that
 * prevents this while it is open. Needs CAP_NET_ADMIN, and must be called in the
 * network namespace of @listener.
 */
int np_socket_seal(int listener);

int np_socket_accept(int listener);

/* The ifindex on which an accepted connection came in; 0 for one that this end made. */
int np_socket_arrival(int fd);

/* Start connecting, through the interface @ifindex unless that is 0. */
int np_socket_connect(const union np_address *address, int ifindex);

int np_socket_set(int fd, int level, int option, int value);
int np_socket_get(int fd, int level, int option);

/* Replace the congestion control with one that sets no timers. */
void np_socket_stop_pacing(int fd);

/* The kernel's name for the socket, which is never reused; zero if there is none. */
u64 np_socket_cookie(int fd);

/* Keep firewalls open, and notice within @timeout_ms, or 2 s, that an idle peer's host is gone. */
void np_socket_keep_alive(int fd, u32 timeout_ms);
/* That of <linux/tcp.h>. What the kernel does not tell is zero. */
struct tcp_info;
void np_socket_tcp_info(int fd, struct tcp_info *info);
/* Whether all output is acknowledged, or else whether there is nothing to read. */
bool np_socket_is_empty(int fd, bool output);
/* Whether @code says that the other host could not be reached, and not that it answered. */
static inline bool np_error_is_silence(int code)
{
	return code == -ETIMEDOUT || code == -EHOSTUNREACH || code == -ENETUNREACH ||
	       code == -ENETDOWN || code == -EHOSTDOWN || code == -ENODEV || code == -EADDRNOTAVAIL;
}

/* Drop the socket's cached route. */
void np_socket_reroute(int fd);

/* Have the driver poll, once, the queue on which the socket last received. */
void np_socket_poll_nic(int fd);

/* Reset the connection and drop unsent data, but keep the error queue. */
void np_socket_abort(int fd);

/* Whether closing, also by the death of the process, resets it and drops unsent data. */
void np_socket_reset_on_close(int fd, bool reset);

#endif
