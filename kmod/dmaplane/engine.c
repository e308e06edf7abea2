// SPDX-License-Identifier: GPL-2.0
/*
 * The CPU standing in for a device's copy engine.
 *
 * memcpy(), memset() and their I/O variants are string instructions on x86.
 * Those are fast only on cacheable memory, and an emulator runs them element
 * by element. Unrolled loops of words are good everywhere. WRITE_ONCE() keeps
 * the compiler from turning them back into calls.
 */
#include <linux/crc32.h>
#include <linux/kthread.h>
#include <linux/nospec.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>
#include <linux/unaligned.h>
#include <linux/unroll.h>

#include "engine.h"
#include "memory.h"

/* Work between checks for revocation, a fatal signal and other tasks. */
#define DMAPLANE_ENGINE_SLICE	SZ_256K

/* A step of the loops, and what a write-combining buffer holds. */
#define DMAPLANE_LINE_WORDS	8
#define DMAPLANE_LINE		(DMAPLANE_LINE_WORDS * sizeof(u64))

/* All loads come first, so that neither stream interrupts the other. */
static __always_inline void dmaplane_move_words(u64 *dst, u64 *src,
						const unsigned int count)
{
	u64 words[DMAPLANE_LINE_WORDS];

	unrolled_full
	for (unsigned int i = 0; i < count; i++)
		words[i] = get_unaligned(src + i);

	unrolled_full
	for (unsigned int i = 0; i < count; i++)
		WRITE_ONCE(dst[i], words[i]);
}

static void dmaplane_move(void *dst, void *src, size_t len)
{
	const void *end = src + len;

	while (src < end && !IS_ALIGNED((unsigned long)dst, sizeof(u64)))
		WRITE_ONCE(*(u8 *)dst++, *(u8 *)src++);

	while (end - src >= DMAPLANE_LINE) {
		dmaplane_move_words(dst, src, DMAPLANE_LINE_WORDS);
		dst += DMAPLANE_LINE;
		src += DMAPLANE_LINE;
	}
	while (end - src >= sizeof(u64)) {
		dmaplane_move_words(dst, src, 1);
		dst += sizeof(u64);
		src += sizeof(u64);
	}
	while (src < end)
		WRITE_ONCE(*(u8 *)dst++, *(u8 *)src++);
}

static void dmaplane_set(void *dst, u8 byte, size_t len)
{
	u64 word = REPEAT_BYTE(byte);
	const void *end = dst + len;
	size_t words;

	while (dst < end && !IS_ALIGNED((unsigned long)dst, sizeof(u64)))
		WRITE_ONCE(*(u8 *)dst++, byte);

	words = (end - dst) / sizeof(u64);
	unrolled_count(8)
	for (size_t i = 0; i < words; i++)
		WRITE_ONCE(((u64 *)dst)[i], word);

	for (dst += words * sizeof(u64); dst < end; dst++)
		WRITE_ONCE(*(u8 *)dst, byte);
}

/* crc32_le() may read in any width, so it gets device memory from a copy. */
static u32 dmaplane_crc_io(u32 crc, void *src, size_t len)
{
	u64 bounce[8 * DMAPLANE_LINE_WORDS];

	for (size_t done = 0; done < len; done += sizeof(bounce)) {
		size_t part = min(len - done, sizeof(bounce));

		dmaplane_move(bounce, src + done, part);
		crc = crc32_le(crc, bounce, part);
	}
	return crc;
}

/*
 * Starts a run of operations, which share the cost of the barriers. It is a
 * buffer access, so it must not wait for user space.
 */
int dmaplane_engine_begin(void)
{
	/* Reads of a BAR must not pass whatever said that its data is there. */
	rmb();
	return dmaplane_buffer_access_begin();
}

void dmaplane_engine_end(int cookie)
{
	/* Drain write-combining buffers before anyone hears that we are done. */
	wmb();
	dmaplane_buffer_access_end(cookie);
}

static int dmaplane_engine_yield(void)
{
	cond_resched();
	if (current->flags & PF_KTHREAD)
		return kthread_should_stop() ? -EINTR : 0;
	return fatal_signal_pending(current) ? -EINTR : 0;
}

/* Call within a run. The ranges may come straight from user space. */
int dmaplane_engine_copy(struct dmaplane_buffer *dst, u64 dst_offset,
			 struct dmaplane_buffer *src, u64 src_offset,
			 u64 length)
{
	u64 done = 0;
	int err;

	if (!dmaplane_buffer_covers(dst, dst_offset, length) ||
	    !dmaplane_buffer_covers(src, src_offset, length))
		return -ERANGE;
	if (dst == src && abs_diff(dst_offset, src_offset) < length)
		return -EINVAL;

	dst_offset = array_index_nospec(dst_offset, dst->size);
	src_offset = array_index_nospec(src_offset, src->size);

	do {
		size_t len = min_t(u64, length - done, DMAPLANE_ENGINE_SLICE);

		err = dmaplane_engine_yield();
		if (err)
			return err;
		if (!dmaplane_buffer_usable(dst) || !dmaplane_buffer_usable(src))
			return -ENODEV;

		dmaplane_move(dst->vaddr + dst_offset + done,
			      src->vaddr + src_offset + done, len);
		done += len;
	} while (done < length);
	return 0;
}

/* Call within a run, like dmaplane_engine_copy(). */
int dmaplane_engine_fill(struct dmaplane_buffer *dst, u64 offset, u64 length,
			 u8 byte)
{
	int err;

	if (!dmaplane_buffer_covers(dst, offset, length))
		return -ERANGE;
	offset = array_index_nospec(offset, dst->size);

	do {
		size_t len = min_t(u64, length, DMAPLANE_ENGINE_SLICE);

		err = dmaplane_engine_yield();
		if (err)
			return err;
		if (!dmaplane_buffer_usable(dst))
			return -ENODEV;

		dmaplane_set(dst->vaddr + offset, byte, len);
		offset += len;
		length -= len;
	} while (length);
	return 0;
}

/* Call within a run. Continues zlib's CRC-32 from @crc. */
int dmaplane_engine_checksum(struct dmaplane_buffer *src, u64 offset,
			     u64 length, u32 *crc)
{
	int err;

	if (!dmaplane_buffer_covers(src, offset, length))
		return -ERANGE;
	offset = array_index_nospec(offset, src->size);

	do {
		size_t len = min_t(u64, length, DMAPLANE_ENGINE_SLICE);

		err = dmaplane_engine_yield();
		if (err)
			return err;
		if (!dmaplane_buffer_usable(src))
			return -ENODEV;

		if (src->ops->io)
			*crc = ~dmaplane_crc_io(~*crc, src->vaddr + offset, len);
		else
			*crc = ~crc32_le(~*crc, src->vaddr + offset, len);
		offset += len;
		length -= len;
	} while (length);
	return 0;
}

/* Zeroes a whole buffer, as a run of its own. */
int dmaplane_engine_zero(struct dmaplane_buffer *buf)
{
	int cookie = dmaplane_engine_begin();
	int err = dmaplane_engine_fill(buf, 0, buf->size, 0);

	dmaplane_engine_end(cookie);
	return err;
}
