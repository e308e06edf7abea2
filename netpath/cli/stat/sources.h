/* SPDX-License-Identifier: MIT */
/* The steps that make a snapshot. Those that can fail leave in it what they did find. */
#ifndef NP_STAT_SOURCES_H
#define NP_STAT_SOURCES_H

#include "cli/stat/snapshot.h"
#include "nic/bpf/object.h"

/* shared_stats.c */
int read_shared_stats(struct snapshot *snapshot, struct netpath_error *err);

/* guards.c */
int read_guards(struct snapshot *snapshot, struct netpath_error *err);

/* socket_iter.c */
int socket_iter_open(struct np_bpf **iterator, struct netpath_error *err);
int read_tracers(struct snapshot *snapshot, struct np_bpf *iterator, struct netpath_error *err);
/* Adds the sockets that hold tokens, and those that the snapshot already has. */
int read_sockets(struct snapshot *snapshot, struct np_bpf *iterator, struct netpath_error *err);

/* join.c */
void join_flows(struct snapshot *snapshot);

/* queues.c: for joined flows */
int read_queues(struct snapshot *snapshot, struct netpath_error *err);

#endif
