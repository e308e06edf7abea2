/* SPDX-License-Identifier: MIT */
/*
 * libnetpath's memory device, for a service that works on its caller's regions, as the
 * store and checkpoints do: copies through host memory, checksums, and finding changed pages.
 *
 * The conventions of netpath.h hold.
 */
#ifndef NETPATH_DEVICE_H
#define NETPATH_DEVICE_H

#include <netpath.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define NETPATH_MAX_REGION_LIST (1 << 20) /* regions in one call of a service */

struct netpath_scanner;

/* Borrowed regions */

/**
 * netpath_region_ctx() - the context that a region belongs to
 * @region: the region
 *
 * Context: Any thread; does not block.
 * Return: The context.
 */
struct netpath_ctx *netpath_region_ctx(const struct netpath_region *region);

/**
 * netpath_region_can_copy() - whether the device can copy to and from all of a region
 * @region: the region
 *
 * Context: Any thread; does not block.
 * Return: 1, or 0 if it has an imported dma-buf that refuses mmap().
 */
int netpath_region_can_copy(const struct netpath_region *region);

/**
 * netpath_region_is_host() - whether a region is ordinary host memory
 * @region: the region
 *
 * Context: Any thread; does not block.
 * Return: 1 if the CPU and system calls can use netpath_region_host_address() as it is, else 0.
 */
int netpath_region_is_host(const struct netpath_region *region);

/**
 * netpath_region_hold() - make netpath_region_destroy() refuse a region
 * @region: the region, which stays until each hold has had its netpath_region_release()
 *
 * Context: Any thread; does not block.
 */
void netpath_region_hold(struct netpath_region *region);

/**
 * netpath_region_release() - end one netpath_region_hold()
 * @region: the region
 *
 * Context: Any thread; does not block.
 */
void netpath_region_release(struct netpath_region *region);

/**
 * struct netpath_pick - one range that a service is to fetch into one of a list of regions
 * @source: the index of what it comes from: a publisher's region, or a directory's file
 * @source_offset: first byte in that
 * @region: the index of the region
 * @offset: first byte in that
 * @length: bytes; may be zero
 */
struct netpath_pick {
	uint64_t source;
	uint64_t source_offset;
	uint64_t region;
	uint64_t offset;
	uint64_t length;
};

/* Bounce buffers */

/**
 * netpath_bounce_alloc() - allocate the host memory that the device copies to and from best
 * @ctx: the context
 * @length: bytes
 * @bounce: receives a region, which the caller frees with netpath_bounce_free() before it
 *	destroys the context
 * @err: receives the reason for a failure
 *
 * The memory is zeroed, and netpath_region_host_address() is aligned to a page. Keys and
 * transfers take it like any region.
 *
 * Context: Any thread; blocks while a GPU's driver pins the memory.
 * Return: 0; -EINVAL; or -ENOMEM, -ENOSPC or -EDQUOT if there is no room.
 */
int netpath_bounce_alloc(struct netpath_ctx *ctx, uint64_t length, struct netpath_region **bounce,
			 struct netpath_error *err);

/**
 * netpath_bounce_free() - free a bounce buffer
 * @bounce: from netpath_bounce_alloc(), or NULL
 * @err: receives the reason for a failure
 *
 * Unpinning waits for the whole GPU. So a cuda context keeps buffers of up to 64 MiB for
 * reuse, up to 1 GiB in all, until it is destroyed.
 *
 * Context: Any thread; may block while a GPU's driver unpins the memory.
 * Return: 0, or -EBUSY while it has a key, an unfinished transfer or a hold.
 */
int netpath_bounce_free(struct netpath_region *bounce, struct netpath_error *err);

/**
 * struct netpath_copy - one range to copy between a region and a bounce buffer
 * @region: the region
 * @offset: first byte in @region
 * @bounce_offset: first byte in the bounce buffer
 * @length: bytes; may be zero
 */
struct netpath_copy {
	struct netpath_region *region;
	uint64_t offset;
	uint64_t bounce_offset;
	uint64_t length;
};

/* Copy from the bounce buffer to the regions, and not the other way. */
#define NETPATH_COPY_TO_REGIONS (1U << 0)

/**
 * netpath_bounce_copy() - copy many ranges as one job of the device
 * @bounce: from netpath_bounce_alloc()
 * @copies: the ranges, which are copied in no particular order
 * @count: entries in @copies, at most NETPATH_MAX_DESCS
 * @flags: NETPATH_COPY_*
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks until all have been copied.
 * Return: 0; -ERANGE; -EOPNOTSUPP if a region cannot be copied; -E2BIG; -EINVAL; -ENOMEM;
 * or the memory device's error, after which any part may have been copied.
 */
int netpath_bounce_copy(struct netpath_region *bounce, const struct netpath_copy *copies,
			size_t count, uint32_t flags, struct netpath_error *err);

/* Checksums */

/**
 * struct netpath_span - a range of a region
 * @region: the region
 * @offset: first byte in @region
 * @length: bytes; may be zero
 */
struct netpath_span {
	struct netpath_region *region;
	uint64_t offset;
	uint64_t length;
};

/**
 * netpath_checksum() - compute the CRC-32 of many ranges where they lie, as one job of the device
 * @ctx: the context of their regions
 * @spans: the ranges, in order
 * @count: entries in @spans
 * @crc: receives what zlib's crc32() would give
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks until all have been read.
 * Return: 0; -ERANGE; -EOPNOTSUPP if a region cannot be copied; -EINVAL; -ENOMEM; or the
 * memory device's error.
 */
int netpath_checksum(struct netpath_ctx *ctx, const struct netpath_span *spans, size_t count,
		     uint32_t *crc, struct netpath_error *err);

/* Changed pages */

/**
 * netpath_scanner_create() - start finding a region's changed pages
 * @region: the region, which cannot be destroyed until the scanner is
 * @page_size: bytes in the unit of change, any number from 16 to 4 MiB
 * @scanner: receives the scanner, which the caller frees with netpath_scanner_destroy()
 *	before it destroys the context
 * @err: receives the reason for a failure
 *
 * It keeps a copy of the region, which takes as much memory again: on the GPU for a GPU's
 * region, and else on the host.
 *
 * Context: Any thread; blocks while it allocates the copy and compiles a GPU's kernel.
 * Return: 0; -EOPNOTSUPP if the region cannot be copied; -EINVAL; -ENOMEM.
 */
int netpath_scanner_create(struct netpath_region *region, uint32_t page_size,
			   struct netpath_scanner **scanner, struct netpath_error *err);

/**
 * netpath_scanner_run() - compare the region with the copy, and bring that up to date
 * @scanner: the scanner
 * @changed: receives a byte for each page, which the scanner keeps. A run sets those of the
 *	pages that differ to 1, and only the caller clears any. What the first run sets
 *	means nothing
 * @err: receives the reason for a failure
 *
 * Context: Any thread, one at a time, while the region does not change; blocks.
 * Return: 0, or the memory device's error.
 */
int netpath_scanner_run(struct netpath_scanner *scanner, uint8_t **changed,
			struct netpath_error *err);

/**
 * netpath_scanner_set_region() - keep a scanner's copy, and compare another region with it
 * @scanner: the scanner
 * @region: of the same context; or NULL, which only lets go of the last. It cannot run then
 *
 * Context: Any thread, while no other uses the scanner; does not block.
 * Return: 0, or -EXDEV unless the region has the length and the kind of memory of the first,
 * and on a GPU the same address modulo 16.
 */
int netpath_scanner_set_region(struct netpath_scanner *scanner, struct netpath_region *region);

/**
 * netpath_scanner_destroy() - free a scanner and its copy
 * @scanner: the scanner, or NULL
 *
 * Context: Any thread, while no other uses the scanner; may block.
 */
void netpath_scanner_destroy(struct netpath_scanner *scanner);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* NETPATH_DEVICE_H */
