// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "nic/pool.h"
#include "nic/pool_size.h"

#define MAX_PAGE_SIZE (64 * KiB)

/*
 * Credit reserves a page for each packet. So a page beyond the MTU is worth its fewer fragments
 * only while the pool still holds this many: at an MTU of 1,500, a millisecond of 300 Gbit/s.
 */
#define AMPLE_PACKETS 32768
#define SOME_PACKETS  2048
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
	int ret = np_bpf_state_init(&pools->bpf_state, log, err);

	if (ret)
		return ret;
	pools->device = device;
	pools->log = log;
	pools->queues = opts->queues ?: opts->nr_pool_fds != 0;
	pools->size = round_up_u64(opts->pool_size, MAX_PAGE_SIZE);
	pools->page_size = opts->rx_page_size;
	pools->consent = (struct np_consent){
		.named = opts->interfaces || opts->path == NETPATH_PATH_DEVMEM,
		.may_restart = !(opts->flags & NETPATH_CTX_NO_NIC_RESTART),
	};
	pthread_mutex_init(&pools->lock, NULL);
	list_init(&pools->nics);

	pools->supplied = calloc(opts->nr_pool_fds + 1, sizeof(void *));
	if (!pools->supplied)
		return np_fail_nomem(err);
	for (u32 i = 0; i < opts->nr_pool_fds && !ret; i++)
		ret = import_supplied(pools, opts->pool_fds[i], err);
	if (ret)
		np_pools_free(pools);
	return ret;
}

static int allocate(struct np_pools *pools, struct np_pool *pool, struct netpath_error *err)
{
	u64 ample = np_pool_default_size(&pool->limits, pool->nic->queue_megabits);

	if (!pools->size && !pools->device->ops->scarce &&
	    !np_region_alloc(&pool->region, pools->device, ample, NP_FOR_POOL, NULL))
		return 0;
	return np_region_alloc(&pool->region, pools->device,
			       pools->size ?: np_pool_modest_size(&pool->limits), NP_FOR_POOL, err);
}

static int get_memory(struct np_pools *pools, struct np_pool *pool, struct netpath_error *err)
{
	if (!pools->nr_supplied)
		return allocate(pools, pool, err);
	pthread_mutex_lock(&pools->lock);
	for (u32 i = 0; i < pools->nr_supplied && !pool->region; i++) {
		pool->region = pools->supplied[i];
		pools->supplied[i] = NULL;
	}
	pthread_mutex_unlock(&pools->lock);
	if (pool->region)
		return 0;
	return np_fail(err, -EINVAL, "the %u supplied pools are too few; supply one for each queue",
		       pools->nr_supplied);
}

static void put_memory(struct np_pools *pools, struct np_pool *pool)
{
	struct netpath_region **slot = pools->supplied;

	if (!pools->nr_supplied) {
		np_region_free(pool->region);
		return;
	}
	pthread_mutex_lock(&pools->lock);
	while (*slot)
		slot++;
	*slot = pool->region;
	pthread_mutex_unlock(&pools->lock);
}

static struct np_pool_fit fit_of(const struct np_pool *pool, u64 page_size, u64 packets)
{
	const struct np_link *link = &pool->nic->link;

	return (struct np_pool_fit){ link, &pool->limits, pool->region->length, page_size,
				     packets * DIV_ROUND_UP(link->mtu, page_size) };
}

static int bind_pages(struct np_pool *pool, u64 page_size, u64 packets, struct netpath_error *err)
{
	/* Older kernels and some drivers refuse to be told even the default size. */
	u32 asked = page_size == (u64)sysconf(_SC_PAGESIZE) ? 0 : page_size;
	struct np_pool_fit fit = fit_of(pool, page_size, packets);
	struct np_nic_control *control = pool->nic->control;
	struct np_bound bound;
	int ret;

	ret = np_pool_room(&fit, 0, err);
	if (ret < 0)
		return ret;
	ret = control->ops->bind(control, pool->queue, pool->region->buffers->dmabuf, asked, &bound,
				 err);
	if (ret)
		return ret;

	fit = fit_of(pool, page_size, MIN_PACKETS);
	ret = np_pool_room(&fit, bound.pages_out, err);
	if (ret < 0) {
		control->ops->unbind(control, pool->queue);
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
		    !bind_pages(pool, size,
				size / 2 < pool->nic->link.mtu ? SOME_PACKETS : AMPLE_PACKETS,
				NULL))
			return 0;
	return bind_pages(pool, base, MIN_PACKETS, err);
}

/* Gets a queue and memory, and leaves the NIC alone. */
static int add_pool(struct np_pools *pools, struct np_rx_nic *nic, struct netpath_error *err)
{
	struct np_pool *pool = &nic->pools[nic->nr_pools];
	struct np_pool_fit fit;
	struct np_claim claim;
	int ret;

	ret = nic->control->ops->claim(nic->control, &claim, err);
	if (ret)
		return ret;
	*pool = (struct np_pool){ .nic = nic, .queue = claim.queue, .limits = claim.limits };
	ret = get_memory(pools, pool, err);
	if (ret)
		return ret;
	pool->region->ctx = pools->ctx;

	fit = fit_of(pool, pools->page_size ?: sysconf(_SC_PAGESIZE), MIN_PACKETS);
	ret = np_pool_room(&fit, 0, err);
	if (ret >= 0)
		ret = np_buffer_check_page_size(pool->region->buffers, fit.page_size, err);
	if (ret)
		put_memory(pools, pool);
	else
		nic->nr_pools++;
	return ret;
}

static int bind_pool(struct np_pools *pools, struct np_pool *pool, struct netpath_error *err)
{
	int ret = bind_largest_pages(pools, pool, err);

	if (ret)
		return ret;
	np_log(pools->log, NETPATH_LOG_INFO,
	       "%s queue %u receives into %llu KiB of %s memory in %llu KiB pages, %s",
	       pool->nic->link.name, pool->queue, pool->region->length / KiB,
	       pools->nr_supplied ? "supplied" : pools->device->ops->name,
	       pool->budget.page_size / KiB,
	       pool->region->buffers->addr ? "mapped for the CPU" : "with no CPU mapping");
	return 0;
}

static void close_nic(struct np_pools *pools, struct np_rx_nic *nic)
{
	struct netpath_error err;

	if (nic->control->ops->close(nic->control, &err))
		np_log(pools->log, NETPATH_LOG_WARNING,
		       "%s was not restored (%s); 'netpath doctor --fix' tries again",
		       nic->link.name, err.message);
	while (nic->nr_pools)
		put_memory(pools, &nic->pools[--nic->nr_pools]);
}

/* Beyond the first, default queues are taken only as far as there are queues and memory. */
static int add_pools(struct np_pools *pools, struct np_rx_nic *nic, struct netpath_error *err)
{
	u32 megabits = np_link_megabits(nic->link.ifindex), count = pools->queues;
	struct np_queues queues;
	int ret = 0;

	/* A queue beyond those that were set aside needs a change of RSS. */
	if (!count && (!pools->consent.may_restart || np_driver_of(&nic->link)->rss_interrupts))
		count = 1;
	if (!count)
		count = np_pool_default_count(
			megabits, pools->lanes,
			np_rx_queues(nic->link.ifindex, &queues) ? 0 : queues.count);
	nic->queue_megabits = megabits / count;
	while (!ret && nic->nr_pools < count)
		ret = add_pool(pools, nic, err);
	return !pools->queues && nic->nr_pools ? 0 : ret;
}

static int open_nic(struct np_pools *pools, struct np_rx_nic *nic, const struct np_link *link)
{
	struct netpath_error *err = &nic->failure;
	int ret;

	ret = np_nic_control_open(&nic->control, &pools->bpf_state, link, pools->consent, err);
	if (ret)
		return ret;
	nic->retry_at = np_now() + RETRY_AFTER;
	nic->link = *link;
	ret = add_pools(pools, nic, err);
	for (u32 i = 0; !ret && i < nic->nr_pools; i++)
		ret = bind_pool(pools, &nic->pools[i], err);
	if (ret)
		close_nic(pools, nic);
	return ret;
}

static struct np_rx_nic *find_nic(struct np_pools *pools, int ifindex)
{
	struct np_rx_nic *nic;

	list_for_each_entry(nic, &pools->nics, node)
		if (nic->ifindex == ifindex)
			return nic;
	nic = calloc(1, sizeof(*nic));
	if (nic) {
		nic->ifindex = ifindex;
		pthread_mutex_init(&nic->lock, NULL);
		list_add_tail(&nic->node, &pools->nics);
	}
	return nic;
}

int np_pools_get(struct np_pools *pools, const struct np_link *link, struct np_rx_nic **found,
		 struct netpath_error *err)
{
	struct np_rx_nic *nic;
	int ret = 0;

	pthread_mutex_lock(&pools->lock);
	nic = find_nic(pools, link->ifindex);
	pthread_mutex_unlock(&pools->lock);
	if (!nic)
		return np_fail_nomem(err);
	pthread_mutex_lock(&nic->lock);
	if (!nic->nr_pools && (np_now() < nic->retry_at || open_nic(pools, nic, link)))
		ret = np_fail(err, nic->failure.code, "%s", nic->failure.message);
	pthread_mutex_unlock(&nic->lock);
	*found = nic;
	return ret;
}

int np_pools_prepare(struct np_pools *pools, const struct np_link *link, struct netpath_error *err)
{
	struct np_rx_nic *nic;

	return np_pools_get(pools, link, &nic, err);
}

int np_rx_nic_revive(struct np_pools *pools, struct np_rx_nic *nic, struct netpath_error *err)
{
	int ret = 0;

	pthread_mutex_lock(&nic->lock);
	if (nic->control->ops->is_lost(nic->control)) {
		close_nic(pools, nic);
		nic->retry_at = 0;
		if (open_nic(pools, nic, &nic->link))
			ret = np_fail(err, nic->failure.code, "%s", nic->failure.message);
	}
	pthread_mutex_unlock(&nic->lock);
	return ret;
}

void np_pools_free(struct np_pools *pools)
{
	struct np_rx_nic *nic;

	while ((nic = list_pop(&pools->nics, struct np_rx_nic, node))) {
		if (nic->nr_pools)
			close_nic(pools, nic);
		free(nic);
	}
	for (u32 i = 0; i < pools->nr_supplied; i++)
		np_region_free(pools->supplied[i]);
	free(pools->supplied);
	np_bpf_state_free(&pools->bpf_state);
}

int np_pool_add_flow(struct np_pool *pool, struct np_nic_flow *lane, int fd,
		     struct netpath_error *err)
{
	struct np_nic_control *control = pool->nic->control;
	int ret;

	pthread_mutex_lock(&pool->nic->lock);
	ret = control->ops->add_lane(control, lane, fd, pool->queue, err);
	pthread_mutex_unlock(&pool->nic->lock);
	return ret;
}

void np_pool_remove_flow(struct np_pool *pool, struct np_nic_flow *lane)
{
	struct np_nic_control *control = pool->nic->control;

	pthread_mutex_lock(&pool->nic->lock);
	control->ops->remove_lane(control, lane);
	pthread_mutex_unlock(&pool->nic->lock);
}

int np_pool_steer(struct np_pool *pool, struct np_nic_flow *lane, struct netpath_error *err)
{
	struct np_nic_control *control = pool->nic->control;
	int ret;

	pthread_mutex_lock(&pool->nic->lock);
	ret = control->ops->steer(control, lane, err);
	pthread_mutex_unlock(&pool->nic->lock);
	return ret;
}

void np_pool_unsteer(struct np_pools *pools, struct np_pool *pool, struct np_nic_flow *lane)
{
	struct np_nic_control *control = pool->nic->control;
	struct netpath_error err;

	pthread_mutex_lock(&pool->nic->lock);
	if (control->ops->unsteer(control, lane, &err))
		np_log(pools->log, NETPATH_LOG_WARNING, "%s", err.message);
	pthread_mutex_unlock(&pool->nic->lock);
}

int np_pool_check(struct np_pool *pool, struct np_nic_flow *lane, struct netpath_error *err)
{
	struct np_nic_control *control = pool->nic->control;
	int ret;

	pthread_mutex_lock(&pool->nic->lock);
	ret = control->ops->check_lane(control, lane, err);
	pthread_mutex_unlock(&pool->nic->lock);
	return ret;
}

int np_pool_alloc_failures(struct np_pool *pool, u64 *count)
{
	struct np_nic_control *control = pool->nic->control;
	int ret;

	pthread_mutex_lock(&pool->nic->lock);
	ret = control->ops->alloc_failures(control, pool->queue, count);
	pthread_mutex_unlock(&pool->nic->lock);
	return ret;
}
