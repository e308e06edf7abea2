// SPDX-License-Identifier: MIT
/* Lent fragments. A loan keeps its lane's socket open, since closing frees the pages. */
#include "path/place.h"

static void end_loan(struct np_loan *loan)
{
	struct np_lane *lane = loan->lane;

	lane->loaned_host_bytes -= loan->host_bytes;
	lane->nr_loans--;
	np_lane_kick(lane);
	free(loan);
}

int np_loan_make(struct np_lane *lane, struct np_stage *stage)
{
	size_t fragments_size = stage->nr_lent * sizeof(*stage->lent);
	size_t ranges_size = stage->tokens.nr_ranges * sizeof(*stage->ranges);
	size_t host_size = 0;
	struct np_loan *loan;
	char *host;

	for (size_t i = 0; i < stage->nr_lent; i++)
		host_size += stage->lent[i].pool ? 0 : stage->lent[i].length;
	loan = malloc(sizeof(*loan) + fragments_size + ranges_size + host_size);
	if (!loan)
		return -ENOMEM;
	*loan = (struct np_loan){
		.lane = lane,
		.tokens = stage->tokens,
		/* The bookkeeping counts too, or tiny writes could pile it up. */
		.host_bytes = host_size ? host_size + fragments_size + KiB : 0,
		.nr_fragments = stage->nr_lent,
	};
	memcpy(loan->fragments, stage->lent, fragments_size);
	loan->tokens.ranges = memcpy(loan->fragments + stage->nr_lent, stage->ranges, ranges_size);

	/* Stages are few and shared, so a slow consumer gets a copy of what lies in one. */
	host = (char *)loan->tokens.ranges + ranges_size;
	for (size_t i = 0; i < loan->nr_fragments; i++) {
		struct netpath_fragment *fragment = &loan->fragments[i];

		if (fragment->pool)
			continue;
		fragment->host_address =
			memcpy(host, stage->buffer.addr + fragment->pool_offset, fragment->length);
		fragment->pool_offset = 0;
		host += fragment->length;
	}

	lane->nr_loans++;
	lane->loaned_host_bytes += loan->host_bytes;
	if (lane->ops->lend(lane, loan)) {
		end_loan(loan);
		return -ENOMEM;
	}
	stage->tokens.count = 0;
	return 0;
}

static void run_return(struct np_call *call)
{
	struct np_loan *loan = container_of(call, struct np_loan, call);

	loan->freed = np_tokens_give_back(loan->lane, &loan->tokens);
}

static void return_done(struct np_call *call)
{
	struct np_loan *loan = container_of(call, struct np_loan, call);

	np_tokens_returned(loan->lane, &loan->tokens, loan->freed);
	end_loan(loan);
}

void np_loan_return(struct np_loan *loan)
{
	if (!loan->tokens.count) {
		end_loan(loan);
		return;
	}
	loan->call = (struct np_call){ .run = run_return, .done = return_done };
	np_call_queue(&loan->lane->worker->loop, &loan->call);
}
