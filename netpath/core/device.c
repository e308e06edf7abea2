// SPDX-License-Identifier: MIT
/* The calls of netpath_device.h. None takes a lock. */
#include <netpath_device.h>

#include "core/context.h"
#include "memory/scan.h"

#define MIN_SCAN_PAGE 16
#define MAX_SCAN_PAGE (4 * MiB)

struct netpath_scanner {
	struct np_scan scan;
};

static struct np_device *device_of(struct netpath_ctx *ctx)
{
	return &ctx->transport.device;
}

struct netpath_ctx *netpath_region_ctx(const struct netpath_region *region)
{
	return region->ctx;
}

int netpath_region_can_copy(const struct netpath_region *region)
{
	return region->reachable;
}

int netpath_region_is_host(const struct netpath_region *region)
{
	return region->direct;
}

void netpath_region_hold(struct netpath_region *region)
{
	atomic_fetch_add(&region->users, 1);
}

void netpath_region_release(struct netpath_region *region)
{
	atomic_fetch_sub(&region->users, 1);
}

/* It stays off the context's list, so netpath_region_destroy() refuses it. */
int netpath_bounce_alloc(struct netpath_ctx *ctx, uint64_t length, struct netpath_region **bounce,
			 struct netpath_error *err)
{
	int ret = np_region_alloc(bounce, device_of(ctx), length, NP_FOR_STAGING, err);

	if (ret)
		return ret;
	(*bounce)->ctx = ctx;
	if ((*bounce)->buffers->device_address)
		memset((*bounce)->buffers->addr, 0, length);
	return 0;
}

int netpath_bounce_free(struct netpath_region *bounce, struct netpath_error *err)
{
	if (bounce && atomic_load(&bounce->users))
		return np_fail(
			err, -EBUSY,
			"the bounce buffer is in use; revoke its keys and wait for its transfers first");
	np_region_free(bounce);
	return 0;
}

static int check_copy(const struct netpath_region *bounce, const struct netpath_copy *copy,
		      size_t index, struct netpath_error *err)
{
	if (!copy->region || copy->region->ctx != bounce->ctx)
		return np_fail(err, -EINVAL,
			       "copy %zu needs a region of the bounce buffer's context", index);
	if (!np_range_ok(copy->offset, copy->length, copy->region->length))
		return np_fail(err, -ERANGE, "copy %zu ends past the %llu bytes of its region",
			       index, copy->region->length);
	if (!np_range_ok(copy->bounce_offset, copy->length, bounce->length))
		return np_fail(err, -ERANGE,
			       "copy %zu ends past the %llu bytes of the bounce buffer", index,
			       bounce->length);
	if (!copy->region->reachable)
		return np_fail(err, -EOPNOTSUPP,
			       "the region of copy %zu has a dma-buf that refuses mmap()", index);
	return 0;
}

int netpath_bounce_copy(struct netpath_region *bounce, const struct netpath_copy *copies,
			size_t count, uint32_t flags, struct netpath_error *err)
{
	struct np_job job = { .device = device_of(bounce->ctx) };
	const struct np_extent *memory = bounce->extents;
	int ret = 0;

	if (flags & ~NETPATH_COPY_TO_REGIONS || (count && !copies) || !bounce->direct)
		return np_fail(
			err, -EINVAL,
			"a copy needs known flags, its ranges, and memory from netpath_bounce_alloc()");
	if (count > NETPATH_MAX_DESCS)
		return np_fail(err, -E2BIG, "%zu copies exceed the limit of %d; split them", count,
			       NETPATH_MAX_DESCS);
	for (size_t i = 0; i < count && !ret; i++)
		ret = check_copy(bounce, &copies[i], i, err);
	if (ret)
		return ret;

	for (const struct netpath_copy *copy = copies; count-- && !ret; copy++)
		ret = np_region_add_copies(&job, copy->region, copy->offset, memory->buffer,
					   memory->offset + copy->bounce_offset, copy->length,
					   flags);
	if (!ret && job.count)
		ret = np_job_run(&job, job.device->ops->copy);
	np_job_free(&job);
	if (ret)
		return np_fail(err, ret, "cannot copy between a region and host memory: %s",
			       np_device_strerror(job.device, ret));
	return 0;
}

int netpath_checksum(struct netpath_ctx *ctx, const struct netpath_span *spans, size_t count,
		     uint32_t *crc, struct netpath_error *err)
{
	struct np_job job = { .device = device_of(ctx) };
	int ret = 0;

	for (const struct netpath_span *span = spans; span < spans + count; span++) {
		if (!span->region || span->region->ctx != ctx)
			return np_fail(err, -EINVAL, "a span needs a region of the context");
		if (!np_range_ok(span->offset, span->length, span->region->length))
			return np_fail(err, -ERANGE,
				       "a span ends past the %llu bytes of its region",
				       span->region->length);
		if (!span->region->reachable)
			return np_fail(err, -EOPNOTSUPP,
				       "a span has a dma-buf that refuses mmap()");
	}
	for (const struct netpath_span *span = spans; count-- && !ret; span++)
		ret = np_region_add_copies(&job, span->region, span->offset, NULL, 0, span->length,
					   false);
	if (!ret && job.count)
		ret = np_job_run(&job, job.device->ops->checksum);
	np_job_free(&job);
	if (ret)
		return np_fail(err, ret, "cannot checksum a region: %s",
			       np_device_strerror(job.device, ret));
	*crc = job.crc;
	return 0;
}

int netpath_scanner_create(struct netpath_region *region, uint32_t page_size,
			   struct netpath_scanner **made, struct netpath_error *err)
{
	struct netpath_scanner *scanner;
	int ret;

	if (page_size < MIN_SCAN_PAGE || page_size > MAX_SCAN_PAGE)
		return np_fail(err, -EINVAL, "a page has %d to %llu bytes, not %u", MIN_SCAN_PAGE,
			       MAX_SCAN_PAGE, page_size);
	if (!region->reachable)
		return np_fail(err, -EOPNOTSUPP,
			       "the region cannot be copied, since its dma-buf refuses mmap()");
	scanner = malloc(sizeof(*scanner));
	if (!scanner)
		return np_fail_nomem(err);
	ret = np_scan_open(&scanner->scan, region, device_of(region->ctx), page_size, err);
	if (ret) {
		free(scanner);
		return ret;
	}
	netpath_region_hold(region);
	*made = scanner;
	return 0;
}

int netpath_scanner_run(struct netpath_scanner *scanner, uint8_t **changed,
			struct netpath_error *err)
{
	*changed = scanner->scan.changed;
	if (!scanner->scan.region)
		return np_fail(err, -EINVAL, "the scanner has no region; set one");
	return np_scan_run(&scanner->scan, err);
}

int netpath_scanner_set_region(struct netpath_scanner *scanner, struct netpath_region *region)
{
	struct np_scan *scan = &scanner->scan;

	if (region && (device_of(region->ctx) != scan->device || !np_scan_suits(scan, region)))
		return -EXDEV;
	if (region)
		netpath_region_hold(region);
	if (scan->region)
		netpath_region_release(scan->region);
	scan->region = region;
	return 0;
}

void netpath_scanner_destroy(struct netpath_scanner *scanner)
{
	if (!scanner)
		return;
	netpath_scanner_set_region(scanner, NULL);
	np_scan_close(&scanner->scan);
	free(scanner);
}
