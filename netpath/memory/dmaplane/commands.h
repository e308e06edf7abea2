/* SPDX-License-Identifier: MIT */
/*
 * A dmaplane channel on an event loop. Commands wait here while the ring is
 * full, and their completions wake the loop itself, with no thread in between.
 *
 * Callers hold the loop's lock, except where a comment says otherwise.
 */
#ifndef NP_COMMANDS_H
#define NP_COMMANDS_H

#include "base/loop.h"
#include "memory/dmaplane/ring.h"

struct np_command {
	struct list_head node;
	/* On the loop's thread, once. The command is freed afterwards. */
	void (*done)(void *owner, const struct dmaplane_cqe *cqe);
	void *owner;
	size_t nr_added; /* to the ring */
	size_t nr_entries;
	struct dmaplane_sqe entries[]; /* without their flags and user data */
};

struct np_commands {
	struct np_ring ring;
	struct list_head backlog;
	struct np_work work;
	struct np_watch watch;
	struct np_timer retry;
	bool watched;
	bool closing;
	pthread_cond_t unwatched;
};

/*
 * These two block, without the lock. @device is a descriptor of /dev/dmaplane.
 * The kernel holds up to @depth commands at once. Close from another thread than
 * the loop's, while that still runs, and after the last completion.
 */
int np_commands_open(struct np_commands *commands, struct np_loop *loop, int device, u32 depth);
void np_commands_close(struct np_commands *commands);

/* Needs no lock. NULL without memory; else it has room for @capacity entries, and none. */
struct np_command *np_command_new(size_t capacity,
				  void (*done)(void *owner, const struct dmaplane_cqe *cqe),
				  void *owner);

/* Takes over @command, which has an entry. The kernel sees commands in this order. */
void np_commands_submit(struct np_commands *commands, struct np_command *command);

#endif
