/* SPDX-License-Identifier: MIT */
/*
 * The board, where a context shows its lanes to 'netpath stat'. It is a sealed
 * memfd that readers find in /proc/PID/fd, so it takes no privilege, no thread
 * and no file that a crash could leave behind. The library never acts on it.
 *
 * The caller serialises all writing.
 */
#ifndef NP_BOARD_H
#define NP_BOARD_H

#include <fcntl.h>
#include <net/if.h>

#include "base/address.h"

#define NP_BOARD_NAME  "netpath-board"
#define NP_BOARD_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_FUTURE_WRITE | F_SEAL_SEAL)
#define NP_BOARD_FLOWS 4096

/* Changes whenever the layout does, since the reader may be of another release. */
#define NP_BOARD_VERSION 1

#define NP_BOARD_NONE (~0ULL)

struct np_board_flow {
	/*
	 * Of its socket, and zero unless the entry is on show. No cookie comes
	 * twice, so a reader that finds the same before and after has one flow.
	 */
	u64 cookie;

	/* Fixed while it is on show. */
	u64 netns; /* an inode number */
	u64 queue; /* or NP_BOARD_NONE */
	u32 ifindex;
	u32 sends;
	union np_address local;
	union np_address remote;
	char interface[IF_NAMESIZE];
	char peer[NETPATH_MAX_NAME + 1];

	/* Each is written whole, with np_board_set() or np_board_add(). */
	u64 path;
	u64 credit; /* or NP_BOARD_NONE */
	u64 bytes;
	u64 devmem_bytes;
	u64 bounced_bytes;
	u64 fragments;
	u64 tokens_held;
	u64 credit_stalls;
	u64 unsteers;
	u64 reserved[2];
};

struct np_board_layout {
	u32 version;
	u32 pid; /* in its own namespace; a forked child has the descriptor too */
	u64 nr_used; /* no later entry was ever on show */
	u64 nr_unlisted; /* lanes that found the board full */
	/* Lanes on different CPUs share no cache line. */
	_Alignas(64) struct np_board_flow flows[NP_BOARD_FLOWS];
};

struct np_board {
	int fd;
	struct np_board_layout *layout; /* NULL if it could not be opened */
	bool taken[NP_BOARD_FLOWS];
};

/* The others also work on a board that failed to open. */
int np_board_open(struct np_board *board, struct netpath_error *err);
void np_board_close(struct np_board *board);

/* A blank entry that is not yet on show, or @spare if there is no room. */
struct np_board_flow *np_board_take(struct np_board *board, struct np_board_flow *spare);
void np_board_give_back(struct np_board *board, struct np_board_flow *flow);

static inline void np_board_show(struct np_board_flow *flow, u64 cookie)
{
	/* Whoever sees the cookie sees the fixed fields. */
	__atomic_store_n(&flow->cookie, cookie, __ATOMIC_RELEASE);
}

static inline void np_board_set(u64 *field, u64 value)
{
	__atomic_store_n(field, value, __ATOMIC_RELAXED);
}

static inline void np_board_add(u64 *field, u64 amount)
{
	np_board_set(field, *field + amount);
}

#endif
