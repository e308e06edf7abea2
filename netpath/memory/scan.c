// SPDX-License-Identifier: MIT
/* The scan on the host. glibc's memcmp() uses the widest vectors that the CPU has. */
#include "base/interrupt.h"
#include "memory/scan.h"

/* Small pages are compared in groups of about this size first. */
#define GROUP_BYTES (16 * KiB)
/* Memory that the CPU cannot read well is fetched in pieces of about this size. */
#define PIECE_BYTES MiB
/* Other memory is compared in steps of about this size, between which a scan can be interrupted. */
#define STEP_BYTES (64 * MiB)

static struct np_device host = { .ops = &np_memory_host, .dmaplane = -1 };

static u64 piece_size(const struct np_scan *scan)
{
	return scan->direct ? 0 : round_up_u64(PIECE_BYTES, scan->page_size);
}

static u32 skew_of(const struct netpath_region *region)
{
	const struct np_extent *extent = region->extents;

	return (extent->buffer->device_address + extent->offset) % NP_SCAN_ALIGNMENT;
}

static bool device_can_scan(const struct np_scan *scan, const struct netpath_region *region)
{
	const struct np_buffer *buffer = region->extents->buffer;

	/* A device's region is one range there, however many pieces it is exported in. */
	return scan->device->ops->scan && buffer->device == scan->device && !buffer->addr;
}

int np_scan_open(struct np_scan *scan, struct netpath_region *region, struct np_device *device,
		 u32 page_size, struct netpath_error *err)
{
	int ret;

	*scan = (struct np_scan){ .region = region,
				  .length = region->length,
				  .direct = region->direct,
				  .skew = skew_of(region),
				  .device = device,
				  .page_size = page_size,
				  .nr_pages = DIV_ROUND_UP(region->length, page_size) };
	if (device_can_scan(scan, region)) {
		ret = device->ops->open_scan(scan, err);
	} else {
		scan->changed = calloc(scan->nr_pages, 1);
		ret = scan->changed ?
			      np_region_alloc(&scan->copy, &host, region->length + piece_size(scan),
					      NP_FOR_REGION, err) :
			      np_fail_nomem(err);
	}
	if (ret)
		np_scan_close(scan);
	return ret;
}

bool np_scan_suits(const struct np_scan *scan, const struct netpath_region *region)
{
	if (region->length != scan->length || !region->reachable)
		return false;
	if (scan->on_device)
		return device_can_scan(scan, region) && skew_of(region) == scan->skew;
	return region->direct == scan->direct && !device_can_scan(scan, region);
}

void np_scan_close(struct np_scan *scan)
{
	if (scan->on_device)
		scan->device->ops->close_scan(scan);
	else
		free(scan->changed);
	np_region_free(scan->copy);
	*scan = (struct np_scan){};
}

static void compare_pages(struct np_scan *scan, const char *now, u64 offset, u64 length)
{
	char *before = np_region_addr(scan->copy) + offset;

	for (u64 at = 0; at < length; at += scan->page_size) {
		u64 size = min_u64(length - at, scan->page_size);

		if (!memcmp(now + at, before + at, size))
			continue;
		memcpy(before + at, now + at, size);
		scan->changed[(offset + at) / scan->page_size] = 1;
	}
}

/* @now holds the region's bytes from @offset on, which is the start of a page. */
static void compare(struct np_scan *scan, const char *now, u64 offset, u64 length)
{
	const char *before = np_region_addr(scan->copy) + offset;
	u64 group = round_up_u64(GROUP_BYTES, scan->page_size);

	for (u64 at = 0; at < length; at += group) {
		u64 size = min_u64(length - at, group);

		if (group == scan->page_size || memcmp(now + at, before + at, size) != 0)
			compare_pages(scan, now + at, offset + at, size);
	}
}

int np_scan_run(struct np_scan *scan, struct netpath_error *err)
{
	struct netpath_region *region = scan->region;
	u64 step = piece_size(scan) ?: round_up_u64(STEP_BYTES, scan->page_size);

	if (scan->on_device)
		return scan->device->ops->scan(scan, err);
	for (u64 at = 0; at < region->length; at += step) {
		char *now = region->direct ? np_region_addr(region) + at :
					     np_region_addr(scan->copy) + region->length;
		u64 size = min_u64(region->length - at, step);
		int ret = np_interrupted(err);

		if (!ret && !region->direct)
			ret = np_region_exchange(region, scan->device, at, now, size, false, err);
		if (ret)
			return ret;
		compare(scan, now, at, size);
	}
	return 0;
}
