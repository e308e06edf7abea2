/* SPDX-License-Identifier: MIT */
/* A decoder's state, with a region for each kind of tracking, which a number of steps determines. */
#ifndef MODEL_H
#define MODEL_H

#include <netpath_checkpoint.h>

#include "scratch.h"

#define NR_TRACKINGS 3
#define PAGED_PAGE   1000
/* Each step changes a page of the paged region, and one or two of the opaque one. */
#define MAX_STEP_BYTES (PAGED_PAGE + 2 * 4096)

struct model {
	struct netpath_checkpointer *checkpointer;
	struct area areas[NR_TRACKINGS]; /* by enum netpath_checkpoint_tracking */
	u64 steps;
};

#define CHECKPOINT_OPTS(...)                                                                \
	(&(struct netpath_checkpoint_opts){ .size = sizeof(struct netpath_checkpoint_opts), \
					    __VA_ARGS__ })

/* Zeroed regions of about @length bytes, added to @checkpointer, which the model then owns. */
struct model model_new(struct end *end, struct netpath_checkpointer *checkpointer, u64 length);
struct model model_open(struct end *end, const char *path,
			const struct netpath_checkpoint_opts *opts, u64 length);
void model_free(struct model *model);

/* The first step fills the regions. */
void model_step(struct model *model);
/* Take a step and commit it, with the steps as the epoch. */
struct netpath_checkpoint_info model_commit(struct model *model);
int model_try_commit(struct model *model);

/* Returns the status. On success it checks every byte, and goes on from there. */
int model_restore(struct model *model, u64 epoch);

#endif
