// SPDX-License-Identifier: GPL-2.0
/*
 * The PCI driver that lends out a device's BAR. It matches no device by
 * itself: only an administrator can know that a BAR is plain memory.
 */
#include <linux/genalloc.h>
#include <linux/kref.h>
#include <linux/pci.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "buffer/buffer.h"
#include "buffer/iomap.h"
#include "buffer/provider.h"
#include "buffer/share.h"

/**
 * struct dmaplane_provider - a BAR from which buffers are carved
 * @ref: one while bound, and one for each extent
 * @pdev: the device, held for as long as @region may be a child of its BAR
 * @bar: number of the BAR
 * @index: key in dmaplane_providers while bound
 * @pool: the free space, by physical address
 * @region: our claim on the BAR, which keeps every driver off it
 * @lock: guards the fields below. It nests inside a dma-buf's reservation
 *	lock, and is never taken during a buffer access.
 * @bound: extents may be allocated and pins taken
 * @pins: one while bound, and one for each importer's DMA mapping. Those
 *	cannot be revoked, so @region stays claimed until the last is gone.
 * @extents: all extents, revoked ones included
 * @shares: what each user holds of them
 */
struct dmaplane_provider {
	struct kref ref;
	struct pci_dev *pdev;
	int bar;
	u32 index;
	struct gen_pool *pool;
	struct resource region;
	struct mutex lock; /* bound, pins, extents, shares */
	bool bound;
	unsigned int pins;
	struct list_head extents;
	struct list_head shares;
};

/* The bound providers. Take a reference before dropping the array's lock. */
static DEFINE_XARRAY_ALLOC(dmaplane_providers);

static void dmaplane_provider_release(struct kref *ref)
{
	struct dmaplane_provider *provider =
		container_of(ref, struct dmaplane_provider, ref);

	if (provider->pool)
		gen_pool_destroy(provider->pool);
	pci_dev_put(provider->pdev);
	mutex_destroy(&provider->lock);
	kfree(provider);
}

static void dmaplane_provider_put(struct dmaplane_provider *provider)
{
	kref_put(&provider->ref, dmaplane_provider_release);
}

/* Returns the first provider from @index to @last, with a reference. */
static struct dmaplane_provider *dmaplane_provider_find(unsigned long index,
							unsigned long last)
{
	struct dmaplane_provider *provider;

	xa_lock(&dmaplane_providers);
	provider = xa_find(&dmaplane_providers, &index, last, XA_PRESENT);
	if (provider)
		kref_get(&provider->ref);
	xa_unlock(&dmaplane_providers);
	return provider;
}

int dmaplane_provider_next(struct dmaplane_account *account,
			   struct dmaplane_provider_info *info)
{
	struct dmaplane_provider *provider;
	struct pci_dev *pdev;

	provider = dmaplane_provider_find(info->index, U32_MAX);
	if (!provider)
		return -ENOENT;

	pdev = provider->pdev;
	info->index = provider->index;
	info->node = dev_to_node(&pdev->dev);
	info->size = gen_pool_size(provider->pool);
	info->free = gen_pool_avail(provider->pool);
	info->pci_domain = pci_domain_nr(pdev->bus);
	info->pci_bus = pdev->bus->number;
	info->pci_device = PCI_SLOT(pdev->devfn);
	info->pci_function = PCI_FUNC(pdev->devfn);
	info->bar = provider->bar;
	info->user_limit = dmaplane_share_limit(info->size);
	scoped_guard(mutex, &provider->lock)
		info->user_bytes = dmaplane_share_bytes(&provider->shares, account);

	dmaplane_provider_put(provider);
	return 0;
}

int dmaplane_provider_pin(struct dmaplane_provider *provider)
{
	guard(mutex)(&provider->lock);

	if (!provider->bound)
		return -ENODEV;
	provider->pins++;
	return 0;
}

void dmaplane_provider_unpin(struct dmaplane_provider *provider)
{
	guard(mutex)(&provider->lock);

	if (!--provider->pins)
		release_resource(&provider->region);
}

static int dmaplane_extent_place(struct dmaplane_extent *extent, size_t align)
{
	struct dmaplane_provider *provider = extent->provider;
	struct genpool_data_align data = { .align = align };
	struct dmaplane_buffer *buf = extent->buf;
	int err;

	guard(mutex)(&provider->lock);

	if (!provider->bound)
		return -ENODEV;

	err = dmaplane_share_charge(&provider->shares,
				    resource_size(&provider->region),
				    buf->account, buf->size);
	if (err)
		return err;

	extent->phys = gen_pool_alloc_algo(provider->pool, buf->size,
					   gen_pool_first_fit_align, &data);
	if (!extent->phys) {
		err = -ENOSPC;
		goto err_uncharge;
	}

	extent->vaddr = dmaplane_io_map(extent->phys, buf->size,
					buf->flags & DMAPLANE_BUF_UNCACHED);
	if (IS_ERR(extent->vaddr)) {
		err = PTR_ERR(extent->vaddr);
		goto err_free_range;
	}

	extent->node = dev_to_node(&provider->pdev->dev);
	list_add(&extent->link, &provider->extents);
	return 0;

err_free_range:
	gen_pool_free(provider->pool, extent->phys, buf->size);
err_uncharge:
	dmaplane_share_uncharge(&provider->shares, buf->account, buf->size);
	return err;
}

/* From here until dmaplane_extent_free(), @buf can be revoked at any time. */
struct dmaplane_extent *dmaplane_extent_alloc(u32 index,
					      struct dmaplane_buffer *buf,
					      size_t align)
{
	struct dmaplane_extent *extent;
	int err;

	extent = kzalloc_obj(*extent, GFP_KERNEL_ACCOUNT);
	if (!extent)
		return ERR_PTR(-ENOMEM);
	extent->buf = buf;

	extent->provider = dmaplane_provider_find(index, index);
	if (!extent->provider) {
		err = -ENODEV;
		goto err_free;
	}

	err = dmaplane_extent_place(extent, align);
	if (err)
		goto err_put;
	return extent;

err_put:
	dmaplane_provider_put(extent->provider);
err_free:
	kfree(extent);
	return ERR_PTR(err);
}

void dmaplane_extent_free(struct dmaplane_extent *extent)
{
	struct dmaplane_provider *provider = extent->provider;
	struct dmaplane_buffer *buf = extent->buf;

	scoped_guard(mutex, &provider->lock) {
		list_del(&extent->link);
		/* Before the range is reused, perhaps with another cache mode. */
		if (provider->bound)
			dmaplane_io_unmap(extent->vaddr);
		gen_pool_free(provider->pool, extent->phys, buf->size);
		dmaplane_share_uncharge(&provider->shares, buf->account, buf->size);
	}
	dmaplane_provider_put(provider);
	kfree(extent);
}

/* Afterwards no CPU touches the BAR, from the kernel or from user space. */
static void dmaplane_provider_revoke(struct dmaplane_provider *provider)
{
	struct dmaplane_extent *extent;

	guard(mutex)(&provider->lock);

	provider->bound = false;
	list_for_each_entry(extent, &provider->extents, link)
		dmaplane_buffer_revoke(extent->buf);
	dmaplane_buffer_wait_for_access();
	list_for_each_entry(extent, &provider->extents, link) {
		dmaplane_buffer_unmap_user(extent->buf);
		dmaplane_io_unmap(extent->vaddr);
	}
}

/* Only a prefetchable BAR promises that reads and merged writes are harmless. */
static int dmaplane_provider_pick_bar(struct pci_dev *pdev)
{
	const unsigned long flags = IORESOURCE_MEM | IORESOURCE_PREFETCH;
	resource_size_t largest = DMAPLANE_SEGMENT_ALIGN - 1;
	int best = -ENODEV;

	for (int bar = 0; bar < PCI_STD_NUM_BARS; bar++) {
		const struct resource *res = pci_resource_n(pdev, bar);

		if ((res->flags & flags) == flags && res->parent &&
		    resource_size(res) > largest) {
			largest = resource_size(res);
			best = bar;
		}
	}
	return best;
}

static struct dmaplane_provider *dmaplane_provider_create(struct pci_dev *pdev,
							  int bar)
{
	resource_size_t start = pci_resource_start(pdev, bar);
	resource_size_t size = pci_resource_len(pdev, bar);
	struct dmaplane_provider *provider;
	int node = dev_to_node(&pdev->dev);

	provider = kzalloc_obj(*provider);
	if (!provider)
		return NULL;
	kref_init(&provider->ref);
	provider->pdev = pci_dev_get(pdev);
	provider->bar = bar;
	provider->region = DEFINE_RES_MEM_NAMED(start, size, KBUILD_MODNAME);
	provider->region.flags |= IORESOURCE_BUSY;
	mutex_init(&provider->lock);
	provider->bound = true;
	provider->pins = 1;
	INIT_LIST_HEAD(&provider->extents);
	INIT_LIST_HEAD(&provider->shares);

	provider->pool = gen_pool_create(PAGE_SHIFT, node);
	if (!provider->pool || gen_pool_add(provider->pool, start, size, node)) {
		dmaplane_provider_put(provider);
		return NULL;
	}
	return provider;
}

static int dmaplane_provider_probe(struct pci_dev *pdev,
				   const struct pci_device_id *id)
{
	struct dmaplane_provider *provider;
	struct resource *region;
	int bar, err;

	bar = dmaplane_provider_pick_bar(pdev);
	if (bar < 0) {
		pci_info(pdev, "no prefetchable memory BAR of 64 KiB or more\n");
		return bar;
	}

	provider = dmaplane_provider_create(pdev, bar);
	if (!provider)
		return -ENOMEM;
	region = &provider->region;

	/*
	 * Not pci_request_region(): the claim can outlast the device, and such
	 * a region cannot be released once its BAR has left the resource tree.
	 */
	if (request_resource(pci_resource_n(pdev, bar), region)) {
		/* Expected after an unbind, so decline rather than fail. */
		pci_info(pdev, "BAR %d is in use; does a NIC still map it?\n", bar);
		err = -ENXIO;
		goto err_put;
	}

	err = pci_enable_device_mem(pdev);
	if (err)
		goto err_release_region;

	err = xa_alloc(&dmaplane_providers, &provider->index, provider,
		       xa_limit_31b, GFP_KERNEL);
	if (err)
		goto err_disable;

	pci_set_drvdata(pdev, provider);
	pci_info(pdev, "provider %u: BAR %d %pR\n", provider->index, bar, region);
	return 0;

err_disable:
	pci_disable_device(pdev);
err_release_region:
	release_resource(region);
err_put:
	dmaplane_provider_put(provider);
	return err;
}

/* Never waits for user space. Buffers stay behind, revoked. */
static void dmaplane_provider_remove(struct pci_dev *pdev)
{
	struct dmaplane_provider *provider = pci_get_drvdata(pdev);

	xa_erase(&dmaplane_providers, provider->index);
	dmaplane_provider_revoke(provider);
	/* This leaves the BAR decoding, for importers that still write to it. */
	pci_disable_device(pdev);
	dmaplane_provider_unpin(provider);
	dmaplane_provider_put(provider);
}

static struct pci_driver dmaplane_provider_driver = {
	.name	= KBUILD_MODNAME,
	.probe	= dmaplane_provider_probe,
	.remove	= dmaplane_provider_remove,
};

int dmaplane_provider_register(void)
{
	return pci_register_driver(&dmaplane_provider_driver);
}

void dmaplane_provider_unregister(void)
{
	pci_unregister_driver(&dmaplane_provider_driver);
}
