/* SPDX-License-Identifier: MIT */
/* The bounce buffers that a server's connections share. Any thread may call these. */
#ifndef NP_BUFFER_POOL_H
#define NP_BUFFER_POOL_H

#include <pthread.h>

#include "rpc/window.h"
#include "store/buffer.h"

#define NP_POOL_BUFFERS (2 * NP_WINDOW_MAX / NP_MAX_BUFFER)

struct np_pooled_buffer {
	struct np_store_buffer buffer;
	struct netpath_region *region;
	u64 idle_since;

	/* The connection's. */
	const struct np_store_request *put; /* that it fetches for; NULL for a get */
	u32 request_id;
	bool moving; /* its transfer has not completed */
	struct netpath_error failure; /* of a read */
};

struct np_buffer_pool {
	struct netpath_ctx *ctx;
	pthread_mutex_t lock; /* guards the rest */
	struct list_head idle; /* the one used last comes last */
	u32 count; /* idle or not */
};

void np_buffer_pool_init(struct np_buffer_pool *pool, struct netpath_ctx *ctx);

/* NULL if there is no memory, or if NP_POOL_BUFFERS are in use and it is not @vital. */
struct np_pooled_buffer *np_buffer_pool_get(struct np_buffer_pool *pool, bool vital);
void np_buffer_pool_put(struct np_buffer_pool *pool, struct np_pooled_buffer *buffer);

/* Free those that have been idle for @idle_ms. */
void np_buffer_pool_trim(struct np_buffer_pool *pool, u32 idle_ms);

#endif
