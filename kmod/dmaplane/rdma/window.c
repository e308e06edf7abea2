// SPDX-License-Identifier: GPL-2.0
/*
 * Windows: ranges that one peer may read or write.
 *
 * Each has a memory region of its own, destroyed with it. Invalidating and
 * reusing regions would be cheaper, but an invalidation waits in the send queue
 * behind work that the peer can stall, and closing a window must not.
 */
#include <linux/random.h>
#include <linux/sizes.h>

#include "account.h"
#include "buffer/buffer.h"
#include "rdma/rdma.h"

/**
 * struct dmaplane_window - a registered range
 * @range: with a reference of its own
 * @sgt: its pages, mapped for DMA
 * @mr: the memory region, whose rkey is the key in the endpoint's windows
 * @open: the registration has completed, and user space knows of it
 */
struct dmaplane_window {
	struct dmaplane_range range;
	struct sg_table sgt;
	struct ib_mr *mr;
	bool open;
};

/* An estimate of the provider's page list and ours. */
static u64 dmaplane_window_cost(const struct dmaplane_range *range)
{
	return SZ_1K + (range->length >> PAGE_SHIFT) * 48;
}

static u64 dmaplane_range_pages(const struct dmaplane_range *range, u64 page_size)
{
	return DIV_ROUND_UP_ULL(range->offset % page_size + range->length, page_size);
}

/* The smallest page size at which the range fits a memory region, or zero. */
static u32 dmaplane_window_page_size(const struct ib_device_attr *limits,
				     const struct dmaplane_range *range)
{
	for (u32 size = PAGE_SIZE; size <= range->buf->min_chunk; size *= 2)
		if (limits->page_size_cap & size &&
		    dmaplane_range_pages(range, size) <= limits->max_fast_reg_page_list_len)
			return size;
	return 0;
}

static int dmaplane_window_map(struct dmaplane_window *window,
			       struct ib_device *device)
{
	const struct dmaplane_range *range = &window->range;
	unsigned int i, nents = 0;
	struct scatterlist *sg;
	u32 offset, length;
	struct page *page;
	u64 within;
	int err;

	for (within = 0; within < range->length; nents++)
		within += dmaplane_range_piece(range, within, &page, &offset);

	err = sg_alloc_table(&window->sgt, nents, GFP_KERNEL_ACCOUNT);
	if (err)
		return err;

	within = 0;
	for_each_sgtable_sg(&window->sgt, sg, i) {
		length = dmaplane_range_piece(range, within, &page, &offset);
		sg_set_page(sg, page, length, offset);
		within += length;
	}

	err = ib_dma_map_sgtable_attrs(device, &window->sgt, DMA_BIDIRECTIONAL, 0);
	if (err)
		sg_free_table(&window->sgt);
	return err;
}

static void dmaplane_window_unmap(struct dmaplane_window *window,
				  struct ib_device *device)
{
	ib_dma_unmap_sgtable_attrs(device, &window->sgt, DMA_BIDIRECTIONAL, 0);
	sg_free_table(&window->sgt);
}

static int dmaplane_window_alloc_mr(struct dmaplane_window *window,
				    struct ib_pd *pd, u32 page_size)
{
	const struct dmaplane_range *range = &window->range;
	struct ib_mr *mr;
	int mapped;

	mr = ib_alloc_mr(pd, IB_MR_TYPE_MEM_REG, dmaplane_range_pages(range, page_size));
	if (IS_ERR(mr))
		return PTR_ERR(mr);

	/* An IOMMU may have broken the alignment that large pages rely on. */
	mapped = ib_map_mr_sg(mr, window->sgt.sgl, window->sgt.nents, NULL, page_size);
	if (mapped != window->sgt.nents || mr->length != range->length ||
	    !IS_ALIGNED(mr->iova - range->offset, page_size)) {
		ib_dereg_mr(mr);
		return mapped < 0 ? mapped : -E2BIG;
	}

	/* The default is the DMA address, which can be a kernel address. */
	mr->iova = range->offset;
	ib_update_fast_reg_key(mr, get_random_u8());
	window->mr = mr;
	return 0;
}

static int dmaplane_window_access(u32 rights)
{
	int access = 0;

	if (rights & DMAPLANE_RDMA_REMOTE_WRITE)
		access |= IB_ACCESS_REMOTE_WRITE | IB_ACCESS_LOCAL_WRITE;
	if (rights & DMAPLANE_RDMA_REMOTE_READ)
		access |= IB_ACCESS_REMOTE_READ;
	return access;
}

/* Gives @ep the window that @request asks for; posting @wr opens it. */
int dmaplane_window_prepare(struct dmaplane_endpoint *ep,
			    struct dmaplane_request *request,
			    struct ib_reg_wr *wr)
{
	struct dmaplane_account *account = ep->rdma->channel->account;
	const struct dmaplane_range *range = request->ranges;
	struct ib_device *device = ep->pd->device;
	struct dmaplane_window *window;
	u32 page_size;
	int err;

	if (ep->info.windows == DMAPLANE_RDMA_MAX_WINDOWS)
		return -EMFILE;
	page_size = dmaplane_window_page_size(&device->attrs, range);
	if (!page_size)
		return -E2BIG;

	window = kzalloc_obj(*window, GFP_KERNEL_ACCOUNT);
	if (!window)
		return -ENOMEM;
	window->range = *range;

	err = dmaplane_account_charge(account, dmaplane_window_cost(range));
	if (err)
		goto err_free;

	err = dmaplane_window_map(window, device);
	if (err)
		goto err_uncharge;

	err = dmaplane_window_alloc_mr(window, ep->pd, page_size);
	if (err)
		goto err_unmap;

	err = xa_insert(&ep->windows, window->mr->rkey, window, GFP_KERNEL_ACCOUNT);
	if (err)
		goto err_dereg;

	dmaplane_buffer_get(range->buf);
	ep->info.windows++;
	request->window = window;
	*wr = (struct ib_reg_wr){
		.wr.opcode = IB_WR_REG_MR,
		.mr = window->mr,
		.key = window->mr->rkey,
		.access = dmaplane_window_access(request->value),
	};
	return 0;

err_dereg:
	ib_dereg_mr(window->mr);
err_unmap:
	dmaplane_window_unmap(window, device);
err_uncharge:
	dmaplane_account_uncharge(account, dmaplane_window_cost(range));
err_free:
	kfree(window);
	return err;
}

/* Returns its rkey. */
u32 dmaplane_window_opened(struct dmaplane_window *window)
{
	window->open = true;
	return window->mr->rkey;
}

static void dmaplane_window_destroy(struct dmaplane_endpoint *ep,
				    struct dmaplane_window *window)
{
	xa_erase(&ep->windows, window->mr->rkey);
	ep->info.windows--;

	ib_dereg_mr(window->mr);
	dmaplane_window_unmap(window, ep->pd->device);
	dmaplane_account_uncharge(ep->rdma->channel->account,
				  dmaplane_window_cost(&window->range));
	dmaplane_buffer_put(window->range.buf);
	kfree(window);
}

int dmaplane_window_close(struct dmaplane_endpoint *ep, u32 rkey)
{
	struct dmaplane_window *window = xa_load(&ep->windows, rkey);

	if (!window || !window->open)
		return -ENOENT;
	dmaplane_window_destroy(ep, window);
	return 0;
}

/* For when the queue pair is gone, and with it any registration under way. */
void dmaplane_window_close_all(struct dmaplane_endpoint *ep)
{
	struct dmaplane_window *window;
	unsigned long rkey;

	xa_for_each(&ep->windows, rkey, window)
		dmaplane_window_destroy(ep, window);
	xa_destroy(&ep->windows);
}
