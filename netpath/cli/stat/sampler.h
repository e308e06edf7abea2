/* SPDX-License-Identifier: MIT */
/* Takes snapshots from whichever sources this process may use. */
#ifndef NP_STAT_SAMPLER_H
#define NP_STAT_SAMPLER_H

#include "cli/stat/snapshot.h"
#include "nic/bpf/support.h"
#include "nic/bpf/tracer.h"

struct sampler {
	struct np_bpf *iterator; /* or NULL, because of @no_iterator */
	struct netpath_error no_iterator;
	struct np_tracer *tracer; /* its own, or NULL */
	struct netpath_error no_tracer;
	struct snapshot latest;
};

/* With @trace, every socket of the host is traced until it is closed, where that is possible. */
int sampler_open(struct sampler *sampler, bool trace, struct netpath_error *err);
void sampler_close(struct sampler *sampler);

/* Replace sampler->latest, with the rates since then. Fails only without memory. */
int sampler_sample(struct sampler *sampler, struct netpath_error *err);

#endif
