/* SPDX-License-Identifier: MIT */
/* The fixture "pair": two started sessions with one lane each way and no pools. */
#ifndef SIM_FIXTURE_H
#define SIM_FIXTURE_H

#include "unit/sim_job.h"

#include "kselftest_harness.h"

#define SUBMIT(end, ...) sim_submit(end, (struct sim_job_spec){ __VA_ARGS__ })

FIXTURE(pair)
{
	struct sim_node nodes[2];
	struct sim_link *link;
	struct sim_end *a; /* it connected */
	struct sim_end *b;
};

FIXTURE_SETUP(pair)
{
	sim_seed(1);
	sim_node_init(&self->nodes[0], 0);
	sim_node_init(&self->nodes[1], 0);
	self->link = sim_link_new(&self->nodes[0], &self->nodes[1], 1, 1448);
	self->a = &self->link->ends[0];
	self->b = &self->link->ends[1];
	sim_link_start(self->link);
}

FIXTURE_TEARDOWN(pair)
{
	sim_link_free(self->link);
	sim_node_free(&self->nodes[0]);
	sim_node_free(&self->nodes[1]);
}

/* Even an empty write opens the lanes. */
static inline void bring_lanes_up(struct sim_link *link)
{
	SUBMIT(&link->ends[0], NP_WRITE);
	SUBMIT(&link->ends[1], NP_WRITE);
	sim_link_settle(link);
}

static inline void run_until_complete(struct sim_link *link, const struct sim_job *job)
{
	while (!job->completed)
		sim_check(sim_link_step(link), "transfer %u is stuck", job->id);
}

#endif
