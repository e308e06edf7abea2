/* SPDX-License-Identifier: MIT */
/* A channel that fails the test unless each command completes exactly once. */
#ifndef DEBUG_LEDGER_H
#define DEBUG_LEDGER_H

#include "memory/dmaplane/ring.h"

#define LEDGER_SLOTS 256

struct ledger {
	struct np_ring ring;
	u32 outstanding;
	u64 serial;
	/* The first entry of each unfinished command. A free slot has no user_data. */
	struct dmaplane_sqe commands[LEDGER_SLOTS];
};

struct completion {
	struct dmaplane_sqe command;
	struct dmaplane_cqe cqe;
};

int ledger_open(struct ledger *ledger, int device, const struct dmaplane_channel_create *wanted);
/* Submit one command, setting user_data and DMAPLANE_SQE_MORE. False if there is no room. */
bool ledger_submit(struct ledger *ledger, const struct dmaplane_sqe *entries, u32 count);
/* False if nothing completes within @ms. */
bool ledger_reap(struct ledger *ledger, struct completion *done, int ms);
/* The next completion, which must come. */
struct completion ledger_await(struct ledger *ledger);
/* Run a command on a channel that has no other. */
struct dmaplane_cqe ledger_run(struct ledger *ledger, struct dmaplane_sqe sqe);

#endif
