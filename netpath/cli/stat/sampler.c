// SPDX-License-Identifier: MIT
#include "cli/stat/objects.h"
#include "cli/stat/sampler.h"
#include "cli/stat/sources.h"

int sampler_open(struct sampler *sampler, bool trace, struct netpath_error *err)
{
	enum np_bpf_level level;
	int ret;

	*sampler = (struct sampler){};
	ret = np_bpf_level(&level, err);
	if (ret)
		return ret;
	if (np_bpf_check_level(NP_BPF_ALL, &sampler->no_iterator) ||
	    socket_iter_open(&sampler->iterator, &sampler->no_iterator))
		return 0;
	if (trace && !objects_check_access(NULL))
		np_tracer_open(&sampler->tracer, true, &sampler->no_tracer);
	return 0;
}

void sampler_close(struct sampler *sampler)
{
	snapshot_free(&sampler->latest);
	np_tracer_close(sampler->tracer);
	np_bpf_close(sampler->iterator);
}

static void take(const struct sampler *sampler, struct snapshot *snapshot)
{
	struct netpath_error *missing = snapshot->missing;

	read_shared_stats(snapshot, &missing[SOURCE_PROCESSES]);
	snapshot->taken_at = np_now();
	if (!np_bpf_check_level(NP_BPF_GUARD, &missing[SOURCE_GUARDS]))
		read_guards(snapshot, &missing[SOURCE_GUARDS]);
	if (sampler->iterator) {
		missing[SOURCE_TRACERS] = sampler->no_tracer;
		read_tracers(snapshot, sampler->iterator, &missing[SOURCE_TRACERS]);
		read_sockets(snapshot, sampler->iterator, &missing[SOURCE_SOCKETS]);
	} else {
		missing[SOURCE_TRACERS] = missing[SOURCE_SOCKETS] = sampler->no_iterator;
	}
	join_flows(snapshot);
	read_queues(snapshot, &missing[SOURCE_QUEUES]);
}

int sampler_sample(struct sampler *sampler, struct netpath_error *err)
{
	struct snapshot snapshot = {};

	take(sampler, &snapshot);
	snapshot_set_rates(&snapshot, &sampler->latest);
	snapshot_free(&sampler->latest);
	sampler->latest = snapshot;
	return snapshot.out_of_memory ? np_fail_nomem(err) : 0;
}
