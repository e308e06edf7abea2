// SPDX-License-Identifier: MIT
#include "store/buffer_pool.h"

void np_buffer_pool_init(struct np_buffer_pool *pool, struct netpath_ctx *ctx)
{
	*pool = (struct np_buffer_pool){ .ctx = ctx, .lock = PTHREAD_MUTEX_INITIALIZER };
	list_init(&pool->idle);
}

static struct np_pooled_buffer *new_buffer(struct netpath_ctx *ctx)
{
	struct np_pooled_buffer *pooled = calloc(1, sizeof(*pooled));

	if (!pooled || netpath_bounce_alloc(ctx, NP_MAX_BUFFER, &pooled->region, NULL)) {
		free(pooled);
		return NULL;
	}
	pooled->buffer.bytes = netpath_region_host_address(pooled->region);
	pooled->buffer.size = NP_MAX_BUFFER;
	list_init(&pooled->buffer.node);
	return pooled;
}

struct np_pooled_buffer *np_buffer_pool_get(struct np_buffer_pool *pool, bool vital)
{
	struct np_pooled_buffer *pooled = NULL;
	bool grows;

	pthread_mutex_lock(&pool->lock);
	if (!list_empty(&pool->idle)) {
		pooled = container_of(pool->idle.prev, struct np_pooled_buffer, buffer.node);
		list_del(&pooled->buffer.node);
	}
	grows = !pooled && (vital || pool->count < NP_POOL_BUFFERS);
	pool->count += grows;
	pthread_mutex_unlock(&pool->lock);
	if (!grows)
		return pooled;

	pooled = new_buffer(pool->ctx);
	pthread_mutex_lock(&pool->lock);
	pool->count -= !pooled;
	pthread_mutex_unlock(&pool->lock);
	return pooled;
}

void np_buffer_pool_put(struct np_buffer_pool *pool, struct np_pooled_buffer *pooled)
{
	pooled->idle_since = np_now();
	pthread_mutex_lock(&pool->lock);
	list_add_tail(&pooled->buffer.node, &pool->idle);
	pthread_mutex_unlock(&pool->lock);
}

void np_buffer_pool_trim(struct np_buffer_pool *pool, u32 idle_ms)
{
	struct np_pooled_buffer *pooled;
	struct list_head unused;

	list_init(&unused);
	pthread_mutex_lock(&pool->lock);
	while ((pooled = list_first(&pool->idle, struct np_pooled_buffer, buffer.node)) &&
	       np_now() - pooled->idle_since >= idle_ms * NSEC_PER_MSEC) {
		list_move_tail(&pooled->buffer.node, &unused);
		pool->count--;
	}
	pthread_mutex_unlock(&pool->lock);
	while ((pooled = list_pop(&unused, struct np_pooled_buffer, buffer.node))) {
		netpath_bounce_free(pooled->region, NULL);
		free(pooled);
	}
}
