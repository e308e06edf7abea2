/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * /dev/dmaplane_test, shared with the selftests. This is not a stable ABI.
 */
#ifndef DMAPLANE_TEST_IMPORTER_H
#define DMAPLANE_TEST_IMPORTER_H

#include <linux/ioctl.h>
#include <linux/types.h>

/**
 * struct dmaplane_test_map - map a dma-buf until this descriptor is closed
 * @fd: the dma-buf
 * @max_segment: the longest segment that the pretend device takes
 * @total: out: sum of the segments' lengths
 * @longest: out: length of the longest segment
 * @address_bits: out: all addresses, ORed together
 * @length_bits: out: all lengths but the last, ORed together
 */
struct dmaplane_test_map {
	__s32 fd;
	__u32 max_segment;
	__u64 total;
	__u64 longest;
	__u64 address_bits;
	__u64 length_bits;
};

/**
 * struct dmaplane_test_peek - read one word of a dma-buf
 * @fd: the dma-buf, for DMAPLANE_TEST_PEEK_VMAP
 * @offset: a multiple of eight
 * @value: out: the word
 */
struct dmaplane_test_peek {
	__s32 fd;
	__u32 offset;
	__u64 value;
};

#define DMAPLANE_TEST_MAP	_IOWR(0xD9, 0xf0, struct dmaplane_test_map)
#define DMAPLANE_TEST_PEEK_DMA	_IOWR(0xD9, 0xf1, struct dmaplane_test_peek)
#define DMAPLANE_TEST_PEEK_VMAP	_IOWR(0xD9, 0xf2, struct dmaplane_test_peek)

#endif
