// SPDX-License-Identifier: MIT
#include "core/context.h"
#include "memory/cuda/driver.h"

static int enlist(struct netpath_ctx *ctx, int ret, struct netpath_region **region,
		  struct netpath_error *err)
{
	if (ret)
		return ret;
	if (np_tx_nics_add_region(&ctx->transport.tx_nics, *region)) {
		np_region_free(*region);
		return np_fail_nomem(err);
	}
	(*region)->ctx = ctx;
	np_ctx_lock(ctx);
	list_add_tail(&(*region)->node, &ctx->regions);
	np_ctx_unlock(ctx);
	return 0;
}

/* Receiving needs no binding, so any other end is refused only when it sends. */
static bool must_bind(const struct netpath_ctx *ctx)
{
	return ctx->transport.send_only && ctx->transport.device.export == NP_EXPORT_ALWAYS;
}

int netpath_region_alloc(struct netpath_ctx *ctx, uint64_t length, uint32_t flags,
			 struct netpath_region **region, struct netpath_error *err)
{
	enum np_purpose purpose = flags ? NP_FOR_UNMAPPED_REGION : NP_FOR_REGION;

	if (flags & ~NETPATH_REGION_NO_CPU_MAP)
		return np_fail(err, -EINVAL, "a region flag is unknown to this library");
	if (must_bind(ctx) && !ctx->transport.device.ops->export &&
	    np_check_bind_size(length, 0, err))
		return -E2BIG;
	return enlist(ctx, np_region_alloc(region, &ctx->transport.device, length, purpose, err),
		      region, err);
}

int netpath_region_register(struct netpath_ctx *ctx, void *address, uint64_t length,
			    struct netpath_region **region, struct netpath_error *err)
{
	return enlist(ctx, np_region_wrap(region, address, length, err), region, err);
}

int netpath_region_register_device(struct netpath_ctx *ctx, uint64_t address, uint64_t length,
				   struct netpath_region **region, struct netpath_error *err)
{
	return enlist(ctx, np_region_adopt(region, &ctx->transport.device, address, length, err),
		      region, err);
}

int netpath_gpu_of(uint64_t address, struct netpath_error *err)
{
	struct np_cuda cuda;

	return np_cuda_load(&cuda, err) ?: np_gpu_of(&cuda, address, err);
}

int netpath_region_import(struct netpath_ctx *ctx, const struct netpath_extent *extents,
			  size_t count, struct netpath_region **region, struct netpath_error *err)
{
	struct netpath_region *imported;
	int ret = np_region_import(&imported, extents, count, err);

	if (ret)
		return ret;
	for (u32 i = 0; i < imported->nr_buffers && !ret; i++)
		if (must_bind(ctx) || !np_buffer_is_reachable(&imported->buffers[i]))
			ret = np_check_bind_size(imported->buffers[i].size, 0, err);
	if (!ret && !imported->reachable && !ctx->trust_imports)
		ret = np_fail(
			err, -EOPNOTSUPP,
			"a dma-buf refuses mmap(), so nothing would show if an IOMMU lost the NIC's reads of it; check a transfer's bytes yourself, and set NETPATH_CTX_TRUST_IMPORTS");
	if (ret)
		np_region_free(imported);
	else
		*region = imported;
	return enlist(ctx, ret, region, err);
}

int netpath_region_destroy(struct netpath_region *region, struct netpath_error *err)
{
	bool busy;

	if (!region)
		return 0;
	np_ctx_lock(region->ctx);
	/* A pool is on no list: it is the library's. */
	busy = atomic_load(&region->users) || list_empty(&region->node);
	if (!busy)
		list_del(&region->node);
	np_ctx_unlock(region->ctx);
	if (busy)
		return np_fail(
			err, -EBUSY,
			"the region is in use; revoke its keys and wait for its transfers first");
	np_tx_nics_remove_region(&region->ctx->transport.tx_nics, region);
	np_region_free(region);
	return 0;
}

uint64_t netpath_region_length(const struct netpath_region *region)
{
	return region->length;
}

void *netpath_region_host_address(const struct netpath_region *region)
{
	return region->nr_extents == 1 && region->buffers->addr ? np_region_addr(region) : NULL;
}

uint64_t netpath_region_device_address(const struct netpath_region *region)
{
	u64 start = region->buffers->device_address;

	return start ? start + region->extents->offset : 0;
}

int netpath_region_get_extent(const struct netpath_region *region, uint64_t offset,
			      struct netpath_extent *extent)
{
	struct np_extent found;

	if (offset >= region->length)
		return -ERANGE;
	found = np_region_find(region, offset);
	if (found.buffer->dmabuf < 0)
		return -EOPNOTSUPP;
	*extent = (struct netpath_extent){ .fd = found.buffer->dmabuf,
					   .offset = found.offset,
					   .length = found.length };
	return 0;
}

int netpath_region_put(struct netpath_region *region, uint64_t offset, const void *src,
		       size_t length, struct netpath_error *err)
{
	return np_region_exchange(region, &region->ctx->transport.device, offset, (void *)src,
				  length, true, err);
}

int netpath_region_get(struct netpath_region *region, uint64_t offset, void *dst, size_t length,
		       struct netpath_error *err)
{
	return np_region_exchange(region, &region->ctx->transport.device, offset, dst, length,
				  false, err);
}
