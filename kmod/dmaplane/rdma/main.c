// SPDX-License-Identifier: GPL-2.0
/*
 * dmaplane_rdma: the RDMA engine behind dmaplane's channels.
 */
#include <linux/module.h>

#include "account.h"
#include "rdma/rdma.h"
#include "ring/rdma_link.h"

static struct dmaplane_rdma *dmaplane_rdma_create(struct dmaplane_channel *channel)
{
	struct dmaplane_rdma *rdma = kzalloc_obj(*rdma, GFP_KERNEL_ACCOUNT);

	if (!rdma)
		return NULL;
	rdma->channel = channel;
	mutex_init(&rdma->lock);
	xa_init_flags(&rdma->endpoints, XA_FLAGS_ALLOC1 | XA_FLAGS_ACCOUNT);
	spin_lock_init(&rdma->ready_lock);
	INIT_LIST_HEAD(&rdma->ready);
	return rdma;
}

/*
 * The completion ring bounds the requests, which exist only while an endpoint
 * does. Charging for all of them then keeps the limit out of the data path.
 */
static u64 dmaplane_rdma_requests_cost(struct dmaplane_rdma *rdma)
{
	size_t size = struct_size_t(struct dmaplane_request, ranges,
				    DMAPLANE_RDMA_MAX_RANGES);

	return (u64)rdma->channel->cq_entries * kmalloc_size_roundup(size);
}

static int dmaplane_rdma_charge_if_empty(struct dmaplane_rdma *rdma)
{
	if (rdma->nr_endpoints)
		return 0;
	return dmaplane_account_charge(rdma->channel->account,
				       dmaplane_rdma_requests_cost(rdma));
}

static void dmaplane_rdma_uncharge_if_empty(struct dmaplane_rdma *rdma)
{
	if (!rdma->nr_endpoints)
		dmaplane_account_uncharge(rdma->channel->account,
					  dmaplane_rdma_requests_cost(rdma));
}

static void dmaplane_rdma_remove(struct dmaplane_rdma *rdma,
				 struct dmaplane_endpoint *ep)
{
	dmaplane_endpoint_destroy(ep);
	rdma->nr_endpoints--;
	dmaplane_rdma_uncharge_if_empty(rdma);
}

static void dmaplane_rdma_destroy(struct dmaplane_rdma *rdma)
{
	struct dmaplane_endpoint *ep;
	unsigned long id;

	scoped_guard(mutex, &rdma->lock)
		xa_for_each(&rdma->endpoints, id, ep)
			dmaplane_rdma_remove(rdma, ep);

	xa_destroy(&rdma->endpoints);
	mutex_destroy(&rdma->lock);
	kfree(rdma);
}

static int dmaplane_rdma_open_endpoint(struct dmaplane_rdma *rdma,
				       struct dmaplane_rdma_open *args)
{
	struct dmaplane_endpoint *ep;
	int err;

	guard(mutex)(&rdma->lock);

	err = dmaplane_rdma_charge_if_empty(rdma);
	if (err)
		return err;

	ep = dmaplane_endpoint_create(rdma, args);
	if (IS_ERR(ep)) {
		dmaplane_rdma_uncharge_if_empty(rdma);
		return PTR_ERR(ep);
	}
	rdma->nr_endpoints++;

	args->endpoint = ep->info.endpoint;
	if (args->role == DMAPLANE_RDMA_LISTEN)
		args->local = ep->info.local;
	return 0;
}

static int dmaplane_rdma_close_endpoint(struct dmaplane_rdma *rdma, u32 id)
{
	struct dmaplane_endpoint *ep;

	guard(mutex)(&rdma->lock);

	ep = xa_load(&rdma->endpoints, id);
	if (!ep)
		return -ENOENT;
	dmaplane_rdma_remove(rdma, ep);
	dmaplane_channel_notify(rdma->channel);
	return 0;
}

static int dmaplane_rdma_describe(struct dmaplane_rdma *rdma,
				  struct dmaplane_rdma_query *query, u32 last)
{
	unsigned long id = query->endpoint;
	struct dmaplane_endpoint *ep;

	guard(mutex)(&rdma->lock);

	ep = xa_find(&rdma->endpoints, &id, last, XA_PRESENT);
	if (!ep)
		return -ENOENT;
	*query = ep->info;
	query->in_flight = ep->send.in_flight;
	return 0;
}

static int dmaplane_rdma_take(struct dmaplane_rdma *rdma,
			      const struct dmaplane_command *command,
			      const struct dmaplane_sqe *entries, u32 count)
{
	struct dmaplane_endpoint *ep;

	guard(mutex)(&rdma->lock);

	ep = xa_load(&rdma->endpoints, entries->endpoint);
	if (!ep)
		return -ENOENT;
	return dmaplane_endpoint_submit(ep, command, entries, count);
}

static struct dmaplane_endpoint *dmaplane_rdma_pop(struct dmaplane_rdma *rdma,
						   struct list_head *list)
{
	struct dmaplane_endpoint *ep;

	guard(spinlock_irq)(&rdma->ready_lock);

	ep = list_first_entry_or_null(list, struct dmaplane_endpoint, ready_link);
	if (ep)
		list_del_init(&ep->ready_link);
	return ep;
}

/* One turn each, so that a busy connection cannot keep the worker here. */
static void dmaplane_rdma_service(struct dmaplane_rdma *rdma)
{
	struct dmaplane_endpoint *ep;
	LIST_HEAD(turn);

	guard(mutex)(&rdma->lock);

	scoped_guard(spinlock_irq, &rdma->ready_lock)
		list_splice_init(&rdma->ready, &turn);

	while ((ep = dmaplane_rdma_pop(rdma, &turn))) {
		dmaplane_endpoint_service(ep);
		cond_resched();
	}
}

static const struct dmaplane_rdma_ops dmaplane_rdma_ops = {
	.owner		= THIS_MODULE,
	.create		= dmaplane_rdma_create,
	.destroy	= dmaplane_rdma_destroy,
	.open		= dmaplane_rdma_open_endpoint,
	.close		= dmaplane_rdma_close_endpoint,
	.query		= dmaplane_rdma_describe,
	.submit		= dmaplane_rdma_take,
	.progress	= dmaplane_rdma_service,
};

static int __init dmaplane_rdma_init(void)
{
	dmaplane_rdma_set_engine(&dmaplane_rdma_ops);
	return 0;
}
module_init(dmaplane_rdma_init);

/* Channels pin the module, so no endpoint is left by now. */
static void __exit dmaplane_rdma_exit(void)
{
	dmaplane_rdma_set_engine(NULL);
}
module_exit(dmaplane_rdma_exit);

MODULE_DESCRIPTION("RDMA commands for dmaplane's channels");
MODULE_IMPORT_NS("DMAPLANE");
MODULE_IMPORT_NS("DMA_BUF");
MODULE_LICENSE("GPL");
