/* SPDX-License-Identifier: MIT */
/* What the regions hold. None of this needs a CPU mapping. */
#ifndef NP_BENCH_PAYLOAD_H
#define NP_BENCH_PAYLOAD_H

#include "cli/bench/layout.h"

/* Every byte depends on the seed and its offset, and none is zero. */
int payload_fill(struct netpath_region *source, const struct plan *plan, struct netpath_error *err);

int payload_erase(struct netpath_region *destination, struct netpath_error *err);

/* Each byte is what the timed part put there, or else still zero; -EBADMSG if not. */
int payload_verify(struct netpath_region *destination, const struct plan *plan,
		   const struct layout *layout, struct netpath_error *err);

#endif
