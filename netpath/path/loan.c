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

int np_loan_make(struct np_lane *lane, struct np_bounce *bounce)
{
	size_t fragments_size = bounce->nr_lent * sizeof(*bounce->lent);
	size_t ranges_size = bounce->tokens.nr_ranges * sizeof(*bounce->ranges);
	size_t host_size = 0;
	struct np_loan *loan;
	char *host;

	for (size_t i = 0; i < bounce->nr_lent; i++)
		host_size += bounce->lent[i].pool ? 0 : bounce->lent[i].length;
	loan = malloc(sizeof(*loan) + fragments_size + ranges_size + host_size);
	if (!loan)
		return -ENOMEM;
	*loan = (struct np_loan){
		.lane = lane,
		.tokens = bounce->tokens,
		/* The bookkeeping counts too, or tiny writes could pile it up. */
		.host_bytes = host_size ? host_size + fragments_size + KiB : 0,
		.nr_fragments = bounce->nr_lent,
	};
	memcpy(loan->fragments, bounce->lent, fragments_size);
	loan->tokens.ranges =
		memcpy(loan->fragments + bounce->nr_lent, bounce->ranges, ranges_size);

	/* Bounce buffers are few and shared, so a slow consumer gets a copy of what lies in one. */
	host = (char *)loan->tokens.ranges + ranges_size;
	for (size_t i = 0; i < loan->nr_fragments; i++) {
		struct netpath_fragment *fragment = &loan->fragments[i];

		if (fragment->pool)
			continue;
		fragment->host_address =
			memcpy(host, bounce->buffer.addr + fragment->pool_offset, fragment->length);
		fragment->pool_offset = 0;
		host += fragment->length;
	}

	lane->nr_loans++;
	lane->loaned_host_bytes += loan->host_bytes;
	if (lane->owner.lend(lane, loan)) {
		end_loan(loan);
		return -ENOMEM;
	}
	lane->news |= NP_LANE_PUBLISHED;
	bounce->tokens.count = 0;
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
	struct np_loop *loop = &loan->lane->worker->loop;

	pthread_mutex_lock(&loop->lock);
	loan->call = (struct np_call){ .run = run_return, .done = return_done };
	if (loan->tokens.count)
		np_call_queue(loop, &loan->call);
	else
		end_loan(loan);
	pthread_mutex_unlock(&loop->lock);
}
