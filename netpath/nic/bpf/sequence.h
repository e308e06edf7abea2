/* SPDX-License-Identifier: MIT */
/* Reading a connection's sequence number without changing its socket; see bpf/sequence.bpf.c. */
#ifndef NP_SEQUENCE_H
#define NP_SEQUENCE_H

#include "bpf/guard.h"
#include "nic/bpf/object.h"

/* np_bpf_close() ends it. */
int np_sequence_open(struct np_bpf **reader, struct netpath_error *err);

/*
 * The number of the next unread byte of @fd, which has the addresses @flow and
 * is bound to @bound_ifindex, or 0. Fails with -ENOENT if no connection has them.
 * A socket of another network namespace needs CAP_SYS_ADMIN. It blocks.
 */
int np_sequence_next_unread(struct np_bpf *reader, int fd, const struct np_flow *flow,
			    int bound_ifindex, u32 *seq);

#endif
