// SPDX-License-Identifier: MIT
/*
 * A loop that fills one page at each step and checkpoints it. Each run goes on
 * from the last step that an earlier one committed, however that ended.
 *
 *	resume host /var/tmp/example.log 10
 *	resume host /var/tmp/example.log 25
 */
#include <errno.h>

#include <netpath_checkpoint.h>

#include "example.h"

#define PAGE_BYTES (4 * KiB)
#define MAX_STEPS  1024

/* Each epoch is the number of steps that were done. */
static uint64_t restore(struct netpath_checkpointer *log)
{
	struct netpath_checkpoint_info info = { .size = sizeof(info) };
	int ret = netpath_checkpoint_restore(log, NETPATH_CHECKPOINT_LATEST, &info, &error);

	if (ret == -ENOENT)
		return 0;
	check(ret);
	return info.epoch;
}

int main(int argc, char **argv)
{
	uint64_t steps = open_local_context(argc, argv, "FILE STEPS", MAX_STEPS);
	struct netpath_checkpointer *log;
	struct netpath_region *cache;
	uint64_t first, step;
	uint32_t number;

	check(netpath_region_alloc(ctx, MAX_STEPS * PAGE_BYTES, 0, &cache, &error));
	check(netpath_checkpoint_open(ctx, argv[2], NULL, &log, &error));
	number = check(netpath_checkpoint_add(log, "cache", cache, NETPATH_CHECKPOINT_PAGED,
					      PAGE_BYTES, &error));

	first = restore(log);
	for (step = first; step < steps; step++) {
		fill(cache, step * PAGE_BYTES, PAGE_BYTES, step * PAGE_BYTES);
		check(netpath_checkpoint_mark(log, number, &step, 1, &error));
		check(netpath_checkpoint_commit(log, step + 1, NULL, &error));
	}
	netpath_checkpoint_close(log);

	verify(cache, 0, step * PAGE_BYTES, 0);
	printf("restored %" PRIu64 " steps, and did %" PRIu64 "\n", first, step - first);
	return 0;
}
