/* SPDX-License-Identifier: MIT */
/* Watching a standby's primary. The head of watchdog.c has the states. */
#ifndef NP_WATCHDOG_H
#define NP_WATCHDOG_H

#include <pthread.h>

#include "base/error.h"

#define NP_MIN_SILENCE_MS 10
/* What a primary that lives may need to connect again, beyond the silence. */
#define NP_RETURN_MS 2000ULL

/* The time between heartbeats, and between attempts to connect again. */
static inline u32 np_beat_ms(u32 silence_ms)
{
	return min_u64(silence_ms / 5, NP_RETURN_MS / 8);
}

enum np_primary_state {
	NP_NOT_SERVING,
	NP_PRIMARY_VACANT,
	NP_PRIMARY_PRESENT,
	NP_PRIMARY_EXPECTED,
	NP_PRIMARY_GONE,
};

struct np_watchdog {
	u32 silence_ms;
	pthread_t thread;
	/* Guards the rest. Nests inside the checkpointer's lock, and outside the context's. */
	pthread_mutex_t lock;
	pthread_cond_t changed;
	enum np_primary_state state;
	u64 primary; /* the id of the last one */
	struct netpath_peer *peer; /* its connection, whose thread clears this before it ends */
	u64 arrivals;
	u64 quiet_ms;
	struct netpath_error cause;
};

/* @holder is the log's. */
int np_watchdog_start(struct np_watchdog *dog, u64 holder, struct netpath_error *err);
void np_watchdog_stop(struct np_watchdog *dog);

/* Give another primary the time to be found gone, or to come back. */
void np_watchdog_await_turn(struct np_watchdog *dog, u64 primary);
/* Watch @peer if @primary is the last one, or else if it @may_succeed and none is present. */
bool np_watchdog_follow(struct np_watchdog *dog, struct netpath_peer *peer, u64 primary,
			bool may_succeed);
/* The connection that it follows, only to compare; NULL if none. */
const struct netpath_peer *np_watchdog_peer(struct np_watchdog *dog);
/* A connection has ended, which need not be the one that it follows. */
void np_watchdog_lose(struct np_watchdog *dog, const struct netpath_peer *peer,
		      const struct netpath_error *cause, bool may_return);
void np_watchdog_disconnect(struct np_watchdog *dog);

#endif
