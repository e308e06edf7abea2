/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The interface of /dev/dmaplane. Documentation/modules.rst is its manual.
 *
 * Zero every structure before filling it in. Unknown flags and nonzero
 * reserved fields fail with EINVAL, and unknown ioctls with ENOTTY, so that
 * they can be given a meaning later. Fields marked "out" are ignored on input.
 */
#ifndef _UAPI_DMAPLANE_H
#define _UAPI_DMAPLANE_H

#include <linux/ioctl.h>
#include <linux/types.h>

/* Changes only if the interface breaks. Additions get a feature bit. */
#define DMAPLANE_ABI_VERSION		1

#define DMAPLANE_FEAT_HOST		0x1ULL	/* DMAPLANE_MEM_HOST */
#define DMAPLANE_FEAT_BAR		0x2ULL	/* DMAPLANE_MEM_BAR */
#define DMAPLANE_FEAT_COPY		0x4ULL	/* DMAPLANE_IOC_COPY */
#define DMAPLANE_FEAT_CHANNEL		0x8ULL	/* dmaplane_channel.h */
#define DMAPLANE_FEAT_COHERENT		0x10ULL	/* DMAPLANE_MEM_COHERENT */
#define DMAPLANE_FEAT_IMPORT		0x20ULL	/* DMAPLANE_IOC_BUF_IMPORT */
#define DMAPLANE_FEAT_PIN		0x40ULL	/* DMAPLANE_IOC_BUF_PIN */

/* The alignment that DMA segments have where size and free memory allow. */
#define DMAPLANE_SEGMENT_ALIGN		65536

#define DMAPLANE_NODE_NONE		(-1)

/**
 * struct dmaplane_info - argument of DMAPLANE_IOC_INFO
 * @version: out: DMAPLANE_ABI_VERSION of the module
 * @max_copy_entries: out: most entries in one DMAPLANE_IOC_COPY
 * @features: out: DMAPLANE_FEAT_*
 * @max_buffer_size: out: bound on the size of one buffer
 * @user_limit: out: bytes that the user who opened the descriptor may hold
 * @user_bytes: out: bytes that this user holds, over all descriptors
 * @reserved: zero
 */
struct dmaplane_info {
	__u32 version;
	__u32 max_copy_entries;
	__u64 features;
	__u64 max_buffer_size;
	__u64 user_limit;
	__u64 user_bytes;
	__u64 reserved[11];
};

/**
 * struct dmaplane_provider_info - argument of DMAPLANE_IOC_PROVIDER_NEXT
 * @index: in: lowest index of interest; out: index of the provider found
 * @node: out: NUMA node of the device, or DMAPLANE_NODE_NONE
 * @size: out: bytes in the BAR
 * @free: out: bytes that no buffer occupies
 * @pci_domain: out: PCI address of the device
 * @pci_bus: out: see @pci_domain
 * @pci_device: out: see @pci_domain
 * @pci_function: out: see @pci_domain
 * @bar: out: number of the BAR
 * @user_limit: out: bytes of the BAR that the caller may hold
 * @user_bytes: out: bytes of it that the user who opened the descriptor holds
 * @reserved: zero
 *
 * Indices can have gaps. To list the providers, start at 0 and add one to
 * each result until the call fails with ENOENT.
 */
struct dmaplane_provider_info {
	__u32 index;
	__s32 node;
	__u64 size;
	__u64 free;
	__u32 pci_domain;
	__u8 pci_bus;
	__u8 pci_device;
	__u8 pci_function;
	__u8 bar;
	__u64 user_limit;
	__u64 user_bytes;
	__u64 reserved[2];
};

enum dmaplane_memory {
	DMAPLANE_MEM_HOST = 0,
	DMAPLANE_MEM_BAR = 1,
	DMAPLANE_MEM_COHERENT = 2,
	DMAPLANE_MEM_IMPORTED = 3,	/* only from DMAPLANE_IOC_BUF_IMPORT and _PIN */
};

/* Refuse mmap() of the buffer and of its dma-buf (EPERM), and vmap. */
#define DMAPLANE_BUF_NO_CPU_MAP		0x1U
/* Host and coherent memory: take every page from the given node, or fail. */
#define DMAPLANE_BUF_NODE_STRICT	0x2U
/* Instead of that: take from other nodes what the given one lacks. */
#define DMAPLANE_BUF_NODE_PREFERRED	0x4U
/* BAR memory: map it uncached, instead of write-combining. */
#define DMAPLANE_BUF_UNCACHED		0x8U

/**
 * struct dmaplane_buf_create - argument of DMAPLANE_IOC_BUF_CREATE
 * @size: in: bytes wanted; out: rounded up to whole pages, and for
 *	DMAPLANE_MEM_COHERENT to a power of two
 * @memory: an enum dmaplane_memory
 * @flags: DMAPLANE_BUF_*
 * @provider: index of the provider for DMAPLANE_MEM_BAR, else zero
 * @node: NUMA node for DMAPLANE_BUF_NODE_*, else zero
 * @handle: out: names the buffer on this descriptor; never zero
 * @placed_node: out: node that holds all of the buffer, or DMAPLANE_NODE_NONE
 * @mmap_offset: out: where the buffer starts for mmap(MAP_SHARED) of this
 *	descriptor
 * @min_chunk: out: a power of two that divides the address and the length of
 *	every contiguous chunk. For host memory it is the smallest chunk. Less
 *	than DMAPLANE_SEGMENT_ALIGN only if @size is no multiple of that, or
 *	host memory is fragmented. Receive pages must not be larger.
 * @node_bytes: out: bytes found to lie on @node; zero if none was asked for
 * @reserved: zero
 *
 * Errors: EDQUOT over one of the user's limits, ENOMEM out of host memory,
 * ENOSPC no room in the BAR, ENODEV no such provider or node, EBUSY something
 * else maps the BAR with another cache mode.
 */
struct dmaplane_buf_create {
	__u64 size;
	__u32 memory;
	__u32 flags;
	__u32 provider;
	__u32 node;
	__u32 handle;
	__s32 placed_node;
	__u64 mmap_offset;
	__u64 min_chunk;
	__u64 node_bytes;
	__u64 reserved[3];
};

/**
 * struct dmaplane_buf_destroy - argument of DMAPLANE_IOC_BUF_DESTROY
 * @handle: handle to drop; ENOENT if this descriptor has none such
 * @reserved: zero
 *
 * The memory stays until its mappings and its dma-buf are gone too.
 */
struct dmaplane_buf_destroy {
	__u32 handle;
	__u32 reserved;
};

/**
 * struct dmaplane_buf_export - argument of DMAPLANE_IOC_BUF_EXPORT
 * @handle: buffer to export
 * @flags: none yet; zero
 * @reserved: zero
 *
 * The ioctl returns a new close-on-exec descriptor for the buffer's dma-buf.
 * It fails with EOPNOTSUPP for an imported buffer.
 */
struct dmaplane_buf_export {
	__u32 handle;
	__u32 flags;
	__u64 reserved;
};

/* Refuse to write to the buffer (EACCES). A read-only dma-buf needs this. */
#define DMAPLANE_IMPORT_READ_ONLY	0x1U

/**
 * struct dmaplane_buf_import - argument of DMAPLANE_IOC_BUF_IMPORT
 * @fd: a dma-buf of any driver; it may be closed afterwards
 * @flags: DMAPLANE_IMPORT_*
 * @size: out: bytes in the dma-buf, all of which count against the user's limit
 * @handle: out: names the buffer on this descriptor; never zero
 * @reserved: zero
 *
 * The handle serves the copy engine, and can be neither mapped nor exported.
 * Once the exporter revokes the dma-buf, every use fails with ENODEV.
 *
 * Errors: EOPNOTSUPP the exporter offers the kernel no CPU access, EACCES @fd
 * lacks a right, EDQUOT over one of the user's limits, EBADF or EINVAL @fd is
 * no dma-buf, and whatever the exporter answers.
 */
struct dmaplane_buf_import {
	__s32 fd;
	__u32 flags;
	__u64 size;
	__u32 handle;
	__u32 reserved[7];
};

/**
 * struct dmaplane_buf_pin - argument of DMAPLANE_IOC_BUF_PIN
 * @address: of the caller's own writable memory; a multiple of the page size
 * @size: bytes; likewise. They count against the user's limit, and so does the
 *	rest of any huge page that they lie in.
 * @flags: none yet; zero
 * @handle: out: names the buffer on this descriptor; never zero
 * @reserved: zero
 *
 * The handle serves the copy engine and the RDMA engine, and can be neither
 * mapped nor exported. It keeps the pages, whatever becomes of their mapping.
 *
 * Errors: EFAULT the range is not all writable memory that can be pinned,
 * EDQUOT over one of the user's limits, ENOMEM out of memory.
 */
struct dmaplane_buf_pin {
	__u64 address;
	__u64 size;
	__u32 flags;
	__u32 handle;
	__u64 reserved[3];
};

/**
 * struct dmaplane_copy_entry - one range to copy, at any alignment
 * @src_handle: buffer to read
 * @dst_handle: buffer to write; may be the same if the ranges do not overlap
 * @src_offset: first byte to read
 * @dst_offset: first byte to write
 * @length: bytes to copy; may be zero
 */
struct dmaplane_copy_entry {
	__u32 src_handle;
	__u32 dst_handle;
	__u64 src_offset;
	__u64 dst_offset;
	__u64 length;
};

/**
 * struct dmaplane_copy - argument of DMAPLANE_IOC_COPY
 * @entries: address of an array of struct dmaplane_copy_entry
 * @count: entries in the array
 * @flags: none yet; zero
 * @done: out: entries completed, also when the ioctl fails
 * @reserved: zero
 *
 * Entries run in order, and their bytes are visible when the ioctl returns.
 * It stops at the first bad one: ENOENT unknown handle, ERANGE outside a
 * buffer, EINVAL overlap, ENODEV buffer revoked, EACCES read-only destination.
 * E2BIG: @count is too large.
 */
struct dmaplane_copy {
	__u64 entries;
	__u32 count;
	__u32 flags;
	__u32 done;
	__u32 reserved[3];
};

#define DMAPLANE_IOC_TYPE		0xD9

#define DMAPLANE_IOC_INFO \
	_IOWR(DMAPLANE_IOC_TYPE, 0, struct dmaplane_info)
#define DMAPLANE_IOC_PROVIDER_NEXT \
	_IOWR(DMAPLANE_IOC_TYPE, 1, struct dmaplane_provider_info)
#define DMAPLANE_IOC_BUF_CREATE \
	_IOWR(DMAPLANE_IOC_TYPE, 2, struct dmaplane_buf_create)
#define DMAPLANE_IOC_BUF_DESTROY \
	_IOW(DMAPLANE_IOC_TYPE, 3, struct dmaplane_buf_destroy)
#define DMAPLANE_IOC_BUF_EXPORT \
	_IOW(DMAPLANE_IOC_TYPE, 4, struct dmaplane_buf_export)
#define DMAPLANE_IOC_COPY \
	_IOWR(DMAPLANE_IOC_TYPE, 5, struct dmaplane_copy)
#define DMAPLANE_IOC_BUF_IMPORT \
	_IOWR(DMAPLANE_IOC_TYPE, 6, struct dmaplane_buf_import)
#define DMAPLANE_IOC_BUF_PIN \
	_IOWR(DMAPLANE_IOC_TYPE, 7, struct dmaplane_buf_pin)

#endif /* _UAPI_DMAPLANE_H */
