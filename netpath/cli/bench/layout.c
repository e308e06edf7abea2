// SPDX-License-Identifier: MIT
#include "cli/bench/layout.h"

static void shuffle(u32 *order, u64 count, u64 seed)
{
	for (u64 i = 0; i < count; i++) {
		u64 other = random_at(seed, i) % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
}

int layout_init(struct layout *layout, const struct plan *plan, struct netpath_error *err)
{
	u64 slots = plan_slots(plan);

	*layout = (struct layout){};
	if (!plan->scatter)
		return 0;
	layout->source_of_step = calloc(slots, sizeof(u32));
	layout->destination_of_step = calloc(slots, sizeof(u32));
	layout->step_of_destination = calloc(slots, sizeof(u32));
	if (!layout->source_of_step || !layout->destination_of_step || !layout->step_of_destination)
		return np_fail_nomem(err);

	shuffle(layout->source_of_step, slots, plan->seed + 1);
	shuffle(layout->destination_of_step, slots, plan->seed + 2);
	for (u64 step = 0; step < slots; step++)
		layout->step_of_destination[layout->destination_of_step[step]] = step;
	return 0;
}

void layout_free(struct layout *layout)
{
	free(layout->source_of_step);
	free(layout->destination_of_step);
	free(layout->step_of_destination);
}
