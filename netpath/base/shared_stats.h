/* SPDX-License-Identifier: MIT */
/*
 * Shared statistics, where a context shows its lanes to 'netpath stat'. They are a sealed
 * memfd that readers find in /proc/PID/fd, so it takes no privilege, no thread
 * and no file that a crash could leave behind. The library never acts on it.
 *
 * The caller serialises taking and giving back. An entry is written by its lane's worker.
 */
#ifndef NP_SHARED_STATS_H
#define NP_SHARED_STATS_H

#include <fcntl.h>
#include <net/if.h>

#include "base/address.h"

#define NP_STATS_NAME  "netpath-board"
#define NP_STATS_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)
#define NP_STATS_FLOWS 4096

/* Changes whenever the layout does, since the reader may be of another release. */
#define NP_STATS_VERSION 2

#define NP_STAT_NONE (~0ULL)

struct np_flow_stats {
	/*
	 * Of its socket, and zero unless the entry is on show. No cookie comes
	 * twice, so a reader that finds the same before and after has one flow.
	 */
	u64 cookie;

	/* Fixed while it is on show. */
	u64 netns; /* an inode number */
	u64 queue; /* or NP_STAT_NONE */
	u32 ifindex;
	u32 sends;
	union np_address local;
	union np_address remote;
	char interface[IF_NAMESIZE];
	char peer[NETPATH_MAX_NAME + 1];

	/* Each is written whole, with np_stat_set() or np_stat_add(). */
	u64 path;
	u64 credit; /* or NP_STAT_NONE */
	u64 bytes;
	u64 devmem_bytes;
	u64 bounced_bytes;
	u64 fragments;
	u64 tokens_held;
	u64 credit_stalls;
	u64 unsteers;
	u64 reserved[2];
};

/* As in struct netpath_ctx_stats. */
struct np_failover_stats {
	u64 failovers;
	u64 resent_bytes;
	u64 resumptions;
	u64 lanes_down;
};

struct np_shared_stats_layout {
	u32 version;
	u32 pid; /* in its own namespace; a child of a raw clone() has the descriptor too */
	u64 nr_used; /* no later entry was ever on show */
	u64 nr_unlisted; /* lanes that found the shared statistics full */
	struct np_failover_stats failover;
	/* Lanes on different CPUs share no cache line. */
	_Alignas(64) struct np_flow_stats flows[NP_STATS_FLOWS];
};

struct np_shared_stats {
	int fd;
	struct np_shared_stats_layout *layout; /* NULL if it could not be opened */
	bool taken[NP_STATS_FLOWS];
};

/* The others also work on shared statistics that failed to open. */
int np_shared_stats_open(struct np_shared_stats *shared_stats, struct netpath_error *err);
void np_shared_stats_close(struct np_shared_stats *shared_stats);

/* A blank entry that is not yet on show, or @spare if there is no room. */
struct np_flow_stats *np_shared_stats_take(struct np_shared_stats *shared_stats,
					   struct np_flow_stats *spare);
void np_shared_stats_give_back(struct np_shared_stats *shared_stats, struct np_flow_stats *flow);

static inline void np_shared_stats_show(struct np_flow_stats *flow, u64 cookie)
{
	/* Whoever sees the cookie sees the fixed fields. */
	__atomic_store_n(&flow->cookie, cookie, __ATOMIC_RELEASE);
}

static inline void np_stat_set(u64 *field, u64 value)
{
	__atomic_store_n(field, value, __ATOMIC_RELAXED);
}

static inline void np_stat_add(u64 *field, u64 amount)
{
	np_stat_set(field, *field + amount);
}

#endif
