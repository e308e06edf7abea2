/* SPDX-License-Identifier: MIT */
/*
 * Jobs on dmaplane's engine. Each loop that submits any gets a channel, and with
 * it a kernel thread, so the copies of different workers run side by side.
 *
 * Called without the context's lock.
 */
#ifndef NP_ENGINE_H
#define NP_ENGINE_H

#include <dmaplane_channel.h>

#include "memory/memory.h"

struct np_engine {
	int fd; /* of /dev/dmaplane; borrowed */
	struct llist_head queues; /* each loop adds its own, and none leaves */
};

void np_engine_init(struct np_engine *engine, int fd);
/* The loops must still be running. */
void np_engine_free(struct np_engine *engine);

/* Whether @job comes from a loop, and names only the module's buffers. */
bool np_engine_takes(const struct np_job *job);

/* Start it as one command. @op is DMAPLANE_OP_COPY or DMAPLANE_OP_CHECKSUM. */
void np_engine_start(struct np_engine *engine, struct np_job *job, enum dmaplane_op op);

#endif
