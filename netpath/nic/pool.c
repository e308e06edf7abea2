// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "nic/pool.h"
#include "nic/pool_size.h"

#define MAX_PAGE_SIZE (64 * KiB)

/* A larger page is worth it only while the pool holds this many lone packets. */
#define AMPLE_PACKETS 2048
#define MIN_PACKETS   32

/* Setting up can restart the NIC, so a failure is not repeated for every lane. */
#define RETRY_AFTER (60 * NSEC_PER_SEC)

static int import_supplied(struct np_pools *pools, int fd, struct netpath_error *err)
{
	struct netpath_extent whole = { .fd = fd, .length = lseek(fd, 0, SEEK_END) };
	struct netpath_region **region = &pools->supplied[pools->nr_supplied];
	int ret = np_region_import(region, &whole, 1, err);

	if (ret)
		return ret;
	pools->nr_supplied++;
	if (!(*region)->reachable)
		return np_fail(
			err, -EOPNOTSUPP,
			"dma-buf %d cannot be a pool, since it refuses mmap(); let the library allocate the pool",
			fd);
	return 0;
}

int np_pools_init(struct np_pools *pools, struct np_device *device, const struct np_log *log,
		  const struct netpath_ctx_opts *opts, struct netpath_error *err)
{
	int ret = np_overseer_init(&pools->overseer, log, err);

	if (ret)
		return ret;
	pools->device = device;
	pools->log = log;
	pools->queues = opts->queues;
	pools->size = round_up_u64(opts->pool_size, MAX_PAGE_SIZE);
	pools->page_size = opts->rx_page_size;
	pools->consent = (struct np_consent){
		.named = opts->interfaces || opts->path == NETPATH_PATH_DEVMEM,
		.may_restart = !(opts->flags & NETPATH_CTX_NO_NIC_RESTART),
	};
	pthread_mutex_init(&pools->lock, NULL);
	list_init(&pools->ports);

	pools->supplied = calloc(opts->nr_pool_fds + 1, sizeof(void *));
	if (!pools->supplied)
		return np_fail_nomem(err);
	for (u32 i = 0; i < opts->nr_pool_fds && !ret; i++)
		ret = import_supplied(pools, opts->pool_fds[i], err);
	if (ret)
		np_pools_free(pools);
	return ret;
}

static int get_memory(struct np_pools *pools, struct np_pool *pool, struct netpath_error *err)
{
	if (!pools->nr_supplied)
		return np_region_alloc(&pool->region, pools->device,
				       pools->size ?: np_pool_default_size(&pool->limits),
				       NP_FOR_POOL, err);
	for (u32 i = 0; i < pools->nr_supplied; i++) {
		pool->region = pools->supplied[i];
		pools->supplied[i] = NULL;
		if (pool->region)
			return 0;
	}
	return np_fail(err, -EINVAL, "the %u supplied pools are too few; supply one for each queue",
		       pools->nr_supplied);
}

static void put_memory(struct np_pools *pools, struct np_pool *pool)
{
	for (u32 i = 0; i < pools->nr_supplied; i++) {
		if (!pools->supplied[i]) {
			pools->supplied[i] = pool->region;
			return;
		}
	}
	np_region_free(pool->region);
}

static struct np_pool_fit fit_of(const struct np_pool *pool, u64 page_size, u64 packets)
{
	const struct np_link *link = &pool->port->link;

	return (struct np_pool_fit){ link, &pool->limits, pool->region->length, page_size,
				     packets * DIV_ROUND_UP(link->mtu, page_size) };
}

static int bind_pages(struct np_pool *pool, u64 page_size, u64 packets, struct netpath_error *err)
{
	/* Older kernels and some drivers refuse to be told even the default size. */
	u32 asked = page_size == (u64)sysconf(_SC_PAGESIZE) ? 0 : page_size;
	struct np_pool_fit fit = fit_of(pool, page_size, packets);
	struct np_steward *steward = pool->port->steward;
	struct np_bound bound;
	int ret;

	ret = np_pool_room(&fit, 0, err);
	if (ret < 0)
		return ret;
	ret = steward->ops->bind(steward, pool->queue, pool->region->buffers->dmabuf, asked, &bound,
				 err);
	if (ret)
		return ret;

	fit = fit_of(pool, page_size, MIN_PACKETS);
	ret = np_pool_room(&fit, bound.pages_out, err);
	if (ret < 0) {
		steward->ops->unbind(steward, pool->queue);
		return ret;
	}
	pool->binding_id = bound.id;
	pool->budget.page_size = page_size;
	pool->budget.pages = ret;
	return 0;
}

static int bind_largest_pages(struct np_pools *pools, struct np_pool *pool,
			      struct netpath_error *err)
{
	u64 base = sysconf(_SC_PAGESIZE);

	if (pools->page_size)
		return bind_pages(pool, pools->page_size, MIN_PACKETS, err);
	for (u64 size = min_u64(pool->limits.auto_page_size, MAX_PAGE_SIZE); size > base; size /= 2)
		if (size <= pool->region->buffers->dma_align &&
		    !bind_pages(pool, size, AMPLE_PACKETS, NULL))
			return 0;
	return bind_pages(pool, base, MIN_PACKETS, err);
}

/* Gets a queue and memory, and leaves the NIC alone. */
static int add_pool(struct np_pools *pools, struct np_port *port, struct netpath_error *err)
{
	struct np_pool *pool = &port->pools[port->nr_pools];
	struct np_pool_fit fit;
	struct np_claim claim;
	int ret;

	ret = port->steward->ops->claim(port->steward, &claim, err);
	if (ret)
		return ret;
	*pool = (struct np_pool){ .port = port, .queue = claim.queue, .limits = claim.limits };
	ret = get_memory(pools, pool, err);
	if (ret)
		return ret;
	pool->region->ctx = pools->ctx;
	port->nr_pools++;

	fit = fit_of(pool, pools->page_size ?: sysconf(_SC_PAGESIZE), MIN_PACKETS);
	ret = np_pool_room(&fit, 0, err);
	return ret < 0 ? ret : np_buffer_check_page_size(pool->region->buffers, fit.page_size, err);
}

static int bind_pool(struct np_pools *pools, struct np_pool *pool, struct netpath_error *err)
{
	int ret = bind_largest_pages(pools, pool, err);

	if (ret)
		return ret;
	np_log(pools->log, NETPATH_LOG_INFO,
	       "%s queue %u receives into %llu KiB of %s memory in %llu KiB pages, %s",
	       pool->port->link.name, pool->queue, pool->region->length / KiB,
	       pools->nr_supplied ? "supplied" : pools->device->ops->name,
	       pool->budget.page_size / KiB,
	       pool->region->buffers->addr ? "mapped for the CPU" : "with no CPU mapping");
	return 0;
}

static void close_port(struct np_pools *pools, struct np_port *port)
{
	struct netpath_error err;

	if (port->steward->ops->close(port->steward, &err))
		np_log(pools->log, NETPATH_LOG_WARNING,
		       "%s was not restored (%s); 'netpath doctor --fix' tries again",
		       port->link.name, err.message);
	while (port->nr_pools)
		put_memory(pools, &port->pools[--port->nr_pools]);
}

static int open_port(struct np_pools *pools, struct np_port *port, const struct np_link *link)
{
	struct netpath_error *err = &port->failure;
	int ret;

	ret = np_steward_open(&port->steward, &pools->overseer, link, pools->consent, err);
	if (ret)
		return ret;
	port->retry_at = np_now() + RETRY_AFTER;
	port->link = *link;
	while (!ret && port->nr_pools < pools->queues)
		ret = add_pool(pools, port, err);
	for (u32 i = 0; !ret && i < port->nr_pools; i++)
		ret = bind_pool(pools, &port->pools[i], err);
	if (ret)
		close_port(pools, port);
	return ret;
}

static struct np_port *find_port(struct np_pools *pools, int ifindex)
{
	struct np_port *port;

	list_for_each_entry(port, &pools->ports, node)
		if (port->ifindex == ifindex)
			return port;
	port = calloc(1, sizeof(*port));
	if (port) {
		port->ifindex = ifindex;
		list_add_tail(&port->node, &pools->ports);
	}
	return port;
}

int np_pools_get(struct np_pools *pools, const struct np_link *link, struct np_port **found,
		 struct netpath_error *err)
{
	struct np_port *port;
	int ret = 0;

	pthread_mutex_lock(&pools->lock);
	port = find_port(pools, link->ifindex);
	if (!port)
		ret = np_fail_nomem(err);
	else if (!port->nr_pools && (np_now() < port->retry_at || open_port(pools, port, link)))
		ret = np_fail(err, port->failure.code, "%s", port->failure.message);
	pthread_mutex_unlock(&pools->lock);
	*found = port;
	return ret;
}

int np_pools_prepare(struct np_pools *pools, const struct np_link *link, struct netpath_error *err)
{
	struct np_port *port;

	return np_pools_get(pools, link, &port, err);
}

int np_port_revive(struct np_pools *pools, struct np_port *port, struct netpath_error *err)
{
	int ret = 0;

	pthread_mutex_lock(&pools->lock);
	if (port->steward->ops->is_lost(port->steward)) {
		close_port(pools, port);
		port->retry_at = 0;
		if (open_port(pools, port, &port->link))
			ret = np_fail(err, port->failure.code, "%s", port->failure.message);
	}
	pthread_mutex_unlock(&pools->lock);
	return ret;
}

void np_pools_free(struct np_pools *pools)
{
	struct np_port *port;

	while ((port = list_pop(&pools->ports, struct np_port, node))) {
		if (port->nr_pools)
			close_port(pools, port);
		free(port);
	}
	for (u32 i = 0; i < pools->nr_supplied; i++)
		np_region_free(pools->supplied[i]);
	free(pools->supplied);
	np_overseer_free(&pools->overseer);
}

int np_pool_oversee(struct np_pools *pools, struct np_pool *pool, struct np_ward *lane, int fd,
		    struct netpath_error *err)
{
	struct np_steward *steward = pool->port->steward;
	int ret;

	pthread_mutex_lock(&pools->lock);
	ret = steward->ops->add_lane(steward, lane, fd, pool->queue, err);
	pthread_mutex_unlock(&pools->lock);
	return ret;
}

void np_pool_forget(struct np_pools *pools, struct np_pool *pool, struct np_ward *lane)
{
	struct np_steward *steward = pool->port->steward;

	pthread_mutex_lock(&pools->lock);
	steward->ops->remove_lane(steward, lane);
	pthread_mutex_unlock(&pools->lock);
}

int np_pool_steer(struct np_pools *pools, struct np_pool *pool, struct np_ward *lane,
		  struct netpath_error *err)
{
	struct np_steward *steward = pool->port->steward;
	int ret;

	pthread_mutex_lock(&pools->lock);
	ret = steward->ops->steer(steward, lane, err);
	pthread_mutex_unlock(&pools->lock);
	return ret;
}

void np_pool_unsteer(struct np_pools *pools, struct np_pool *pool, struct np_ward *lane)
{
	struct np_steward *steward = pool->port->steward;
	struct netpath_error err;

	pthread_mutex_lock(&pools->lock);
	if (steward->ops->unsteer(steward, lane, &err))
		np_log(pools->log, NETPATH_LOG_WARNING, "%s", err.message);
	pthread_mutex_unlock(&pools->lock);
}

int np_pool_check(struct np_pools *pools, struct np_pool *pool, struct np_ward *lane,
		  struct netpath_error *err)
{
	struct np_steward *steward = pool->port->steward;
	int ret;

	pthread_mutex_lock(&pools->lock);
	ret = steward->ops->check_lane(steward, lane, err);
	pthread_mutex_unlock(&pools->lock);
	return ret;
}

int np_pool_alloc_failures(struct np_pools *pools, struct np_pool *pool, u64 *count)
{
	struct np_steward *steward = pool->port->steward;
	int ret;

	pthread_mutex_lock(&pools->lock);
	ret = steward->ops->alloc_failures(steward, pool->queue, count);
	pthread_mutex_unlock(&pools->lock);
	return ret;
}
