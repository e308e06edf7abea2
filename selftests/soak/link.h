/* SPDX-License-Identifier: MIT */
/*
 * One connection of a soak node. Each end runs rounds, one at a time, and serves the other's:
 *
 *	initiator			target
 *	REQUEST, with a seed	-->	fills its window, and makes a key
 *				<--	KEY
 *	the transfer, with DONE	-->	checks its window, if it was written
 *	checks its own, if it read
 */
#ifndef SOAK_LINK_H
#define SOAK_LINK_H

#include "plan.h"
#include "process.h"

struct tally {
	u64 rounds[NR_KINDS];
	u64 checked_bytes;
	/* Transfers that ended because their peer was lost. */
	u64 interrupted;
	u64 losses;
};

extern struct tally tally;

struct link {
	struct netpath_peer *peer;
	/* Submissions of any kind that have not completed. */
	u32 outstanding;
	u64 next_ping;

	/* As the initiator. @started is zero between rounds. */
	struct plan own;
	struct netpath_region *local;
	u64 started, next_round;
	int64_t transfer;
	/* A bit for each kind of round that has succeeded. */
	u32 kinds_done;

	/* As the target. */
	struct plan served;
	struct netpath_region *window;
	struct netpath_key *key;
	u64 lent_bytes;
};

/* Lanes open, and regions are bound, on first use. Every rest must find the same ones. */
static inline bool link_is_warm(const struct link *link)
{
	return link->kinds_done == (1U << NR_KINDS) - 1;
}

void link_open(struct link *link, struct netpath_peer *peer);
/* After NETPATH_EVENT_PEER_LOST the link is closed, and its peer is NULL. */
void link_handle(struct link *link, const struct netpath_event *event);
/* Do what is due. Returns when to call again. */
u64 link_tick(struct link *link, u64 now);

#endif
