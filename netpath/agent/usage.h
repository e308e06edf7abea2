/* SPDX-License-Identifier: MIT */
/* Who uses a NIC according to its journal, found out without creating or locking anything. */
#ifndef NP_AGENT_USAGE_H
#define NP_AGENT_USAGE_H

#include "nic/journal.h"

#define USAGE_PATH 96

enum usage_state {
	USAGE_NO_JOURNAL,
	USAGE_READ,
	USAGE_UNREADABLE, /* another user's: only its locks are known, if those */
	USAGE_DAMAGED,
	USAGE_CHANGING, /* a live process is at work on it */
};

struct usage {
	char base[64]; /* the path of its files, without the suffix */
	enum usage_state state;
	bool set_up;
	bool locks_known;
	bool live[NP_MAX_QUEUES];
	bool dead[NP_MAX_QUEUES];
	u32 nr_live;
	u32 nr_dead;
	u32 nr_dead_rules;
};

void usage_read(struct usage *usage, u64 cookie, int ifindex);
const char *usage_path(const struct usage *usage, const char *suffix, char path[USAGE_PATH]);

/* Whether the journal certainly holds something that no live process will undo. */
bool usage_is_stale(const struct usage *usage);

#endif
