/* SPDX-License-Identifier: MIT */
/* The steps that make a snapshot. Those that can fail leave in it what they did find. */
#ifndef NP_STAT_SOURCES_H
#define NP_STAT_SOURCES_H

#include "cli/stat/snapshot.h"

/* shared statistics.c */
int read_shared_stats(struct snapshot *snapshot, struct netpath_error *err);

/* guards.c */
int read_guards(struct snapshot *snapshot, struct netpath_error *err);

/* socket_iter.c */
struct socket_iter_bpf;
int socket_iter_open(struct socket_iter_bpf **iterator, struct netpath_error *err);
void socket_iter_close(struct socket_iter_bpf *iterator);
int read_tracers(struct snapshot *snapshot, struct socket_iter_bpf *iterator,
		 struct netpath_error *err);
/* Adds the sockets that hold tokens, and those that the snapshot already has. */
int read_sockets(struct snapshot *snapshot, struct socket_iter_bpf *iterator,
		 struct netpath_error *err);

/* join.c */
void join_flows(struct snapshot *snapshot);

/* queues.c: for joined flows */
int read_queues(struct snapshot *snapshot, struct netpath_error *err);

#endif
