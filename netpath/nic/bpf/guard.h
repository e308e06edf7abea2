/* SPDX-License-Identifier: MIT */
/*
 * The guard of one process's queues on one NIC; see bpf/guard.bpf.c. It stays
 * attached only while it is open. All but the grants block, and the caller
 * serialises them.
 */
#ifndef NP_GUARD_H
#define NP_GUARD_H

#include "bpf/guard.h"
#include "nic/diag.h"
#include "base/error.h"

struct np_guard;

/* What a lane's owner keeps, to take it off the guard again. */
struct np_guarded {
	struct np_flow flow;
	u32 slot;
};

int np_guard_open(struct np_guard **guard, int ifindex, struct netpath_error *err);
/* Takes NULL. */
void np_guard_close(struct np_guard *guard);

/* From now on, count strangers on @queue. */
int np_guard_add_queue(struct np_guard *guard, u32 queue, struct netpath_error *err);

/*
 * Guard @connection, with nothing granted. Its payload starts at the next unread
 * byte of its socket @fd, which is only looked at. Whoever uses the socket
 * meanwhile gets a wrong start, and so harms only this connection.
 */
int np_guard_add_lane(struct np_guard *guard, int fd, const struct np_connection *connection,
		      u32 queue, struct np_guarded *lane, struct netpath_error *err);
void np_guard_remove_lane(struct np_guard *guard, const struct np_guarded *lane);

/* The map of grants, which the guard owns. Mapping it takes no privilege. */
int np_guard_grants_fd(const struct np_guard *guard);
/* Returns NP_GUARD_LANES grants, by slot, or NULL. */
struct np_guard_grant *np_grants_map(int fd);
void np_grants_unmap(struct np_guard_grant *grants);

#endif
