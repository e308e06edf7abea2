/* SPDX-License-Identifier: MIT */
/*
 * The flows of the host at one moment. Each source adds what it knows of a
 * socket as a flow of its own, and those with one cookie are then joined.
 */
#ifndef NP_STAT_SNAPSHOT_H
#define NP_STAT_SNAPSHOT_H

#include <net/if.h>

#include "bpf/socket_iter.h"
#include "cli/stat/figures.h"
#include "base/address.h"

enum source {
	SOURCE_PROCESSES, /* the shared statistics of the programs that use the library */
	SOURCE_GUARDS,
	SOURCE_TRACERS,
	SOURCE_SOCKETS,
	SOURCE_QUEUES,
	NR_SOURCES
};

extern const char *const source_names[NR_SOURCES];

/* Where payload arrives or leaves. */
struct place {
	u64 netns; /* an inode number, or zero */
	u32 ifindex; /* or zero */
	u32 queue; /* or NP_QUEUE_UNKNOWN */
	char interface[IF_NAMESIZE];
};

/* Names are terminated, but can hold any other byte. What is not known is empty. */
struct flow {
	u64 cookie;
	u32 sources; /* a bit for each that has contributed */
	u32 pid;
	char process[16];
	char peer[NETPATH_MAX_NAME + 1];
	bool sends;
	const char *path; /* or NULL */
	char local[NP_ADDRESS_TEXT];
	char remote[NP_ADDRESS_TEXT];
	struct place place;

	u64 figures[NR_FLOW_FIGURES]; /* or UNKNOWN */
	u64 held_for[NP_HOLD_BUCKETS]; /* if SOURCE_TRACERS has contributed */
	u64 held_us; /* likewise: the sum of those times */
	struct np_stray strays[NP_GUARD_STRAYS]; /* if SOURCE_GUARDS has */
	u64 rate; /* in bytes a second, or UNKNOWN */
};

struct queue {
	struct place place;
	u64 figures[NR_QUEUE_FIGURES];
	char stranger_local[NP_ADDRESS_TEXT]; /* the last one's */
	char stranger_remote[NP_ADDRESS_TEXT];
};

/* Its figures outlast its flows. */
struct context {
	u32 pid;
	u32 id; /* in that process: the descriptor of its shared statistics */
	char process[16];
	u64 figures[NR_CONTEXT_FIGURES];
};

/* Starts out zeroed. */
struct snapshot {
	u64 taken_at;
	struct flow *flows; /* by cookie and pid, once joined */
	size_t nr_flows;
	size_t flows_capacity;
	struct queue *queues;
	size_t nr_queues;
	size_t queues_capacity;
	struct context *contexts;
	size_t nr_contexts;
	size_t contexts_capacity;
	struct netpath_error missing[NR_SOURCES]; /* "cause; fix", if the code is not zero */
	bool out_of_memory;
};

void snapshot_free(struct snapshot *snapshot);

/* A flow of which nothing is known yet. Both last until the next, and are NULL without memory. */
struct flow *snapshot_add_flow(struct snapshot *snapshot, enum source source, u64 cookie);
/* The one at @place, which is added if it is new. */
struct queue *snapshot_queue(struct snapshot *snapshot, const struct place *place);

void snapshot_add_context(struct snapshot *snapshot, const struct context *context);
void snapshot_sort(struct snapshot *snapshot);
/* Among the first @count flows, which are sorted: the first with @cookie, or NULL. */
const struct flow *snapshot_find(const struct snapshot *snapshot, size_t count, u64 cookie);

/* Set the rates of the flows that @before has too. */
void snapshot_set_rates(struct snapshot *snapshot, const struct snapshot *before);

void format_ends(const struct np_flow *ends, char local[NP_ADDRESS_TEXT],
		 char remote[NP_ADDRESS_TEXT]);

static inline bool flow_has(const struct flow *flow, enum source source)
{
	return flow->sources & 1U << source;
}

static inline const char *flow_direction(const struct flow *flow)
{
	return flow->sends ? "send" : "receive";
}

#endif
