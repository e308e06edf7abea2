// SPDX-License-Identifier: MIT
#include "path/worker.h"

void np_worker_publish(struct np_worker *worker, bool accepted)
{
	if (!worker->published)
		return;
	worker->published->node = worker->node == NP_NO_NODE ? NP_SELECT_NO_NODE : worker->node;
	np_selection_set_load(worker->published, worker->nr_lanes + worker->nr_pending, accepted);
}

void np_worker_add_lane(struct np_worker *worker)
{
	worker->nr_lanes++;
	np_worker_publish(worker, false);
}

void np_worker_remove_lane(struct np_worker *worker)
{
	worker->nr_lanes--;
	np_worker_publish(worker, false);
}

void np_worker_confine(struct np_worker *worker, int node)
{
	if (node == NP_NO_NODE || worker->node != NP_NO_NODE)
		return;
	worker->node = node;
	np_numa_confine(worker->loop.thread, node);
	np_worker_publish(worker, false);
}
