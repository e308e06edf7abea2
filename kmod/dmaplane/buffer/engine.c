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

#include "buffer/engine.h"
#include "buffer/memory.h"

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
		crc = crc32_le(crc, (u8 *)bounce, part);
	}
	return crc;
}

/* Starts a run of operations, which share the cost of the barriers. */
void dmaplane_engine_begin(void)
{
	/* Reads of a BAR must not pass whatever said that its data is there. */
	rmb();
}

void dmaplane_engine_end(void)
{
	/* Drain write-combining buffers before anyone hears that we are done. */
	wmb();
}

static int dmaplane_engine_yield(void)
{
	cond_resched();
	if (current->flags & PF_KTHREAD)
		return kthread_should_stop() ? -EINTR : 0;
	return fatal_signal_pending(current) ? -EINTR : 0;
}

/* A copy has both buffers, a fill only @dst, and a checksum only @src. */
struct dmaplane_job {
	struct dmaplane_buffer *dst;
	struct dmaplane_buffer *src;
	u64 dst_offset;
	u64 src_offset;
	u64 length;
	u32 *crc;
	u8 byte;
};

static int dmaplane_job_slice(const struct dmaplane_job *job, u64 done,
			      size_t len)
{
	struct dmaplane_buffer *dst = job->dst, *src = job->src;
	void *from = src ? src->vaddr + job->src_offset + done : NULL;
	void *to = dst ? dst->vaddr + job->dst_offset + done : NULL;

	if ((dst && !dmaplane_buffer_usable(dst)) ||
	    (src && !dmaplane_buffer_usable(src)))
		return -ENODEV;

	if (dst && src)
		dmaplane_move(to, from, len);
	else if (dst)
		dmaplane_set(to, job->byte, len);
	else if (src->io)
		*job->crc = ~dmaplane_crc_io(~*job->crc, from, len);
	else
		*job->crc = ~crc32_le(~*job->crc, from, len);

	if (dst && dst->ops->sync) {
		/* The exporter may hand the memory on once the access ends. */
		wmb();
	}
	return 0;
}

/* Each slice is an access of its own, so revocation waits for only one. */
static int dmaplane_job_slices(const struct dmaplane_job *job)
{
	u64 done = 0;
	int err;

	do {
		size_t len = min_t(u64, job->length - done, DMAPLANE_ENGINE_SLICE);
		int cookie;

		err = dmaplane_engine_yield();
		if (err)
			return err;

		cookie = dmaplane_buffer_access_begin();
		err = dmaplane_job_slice(job, done, len);
		dmaplane_buffer_access_end(cookie);
		done += len;
	} while (done < job->length && !err);
	return err;
}

static int dmaplane_engine_sync(struct dmaplane_buffer *buf, bool begin,
				bool write)
{
	return buf && buf->ops->sync ? buf->ops->sync(buf, begin, write) : 0;
}

static bool dmaplane_range_check(struct dmaplane_buffer *buf, u64 *offset,
				 u64 length)
{
	if (!buf)
		return true;
	if (!dmaplane_buffer_covers(buf, *offset, length))
		return false;
	*offset = array_index_nospec(*offset, buf->size);
	return true;
}

/* Two imports of one dma-buf share its mapping. A revoked one has none. */
static bool dmaplane_job_overlaps(const struct dmaplane_job *job)
{
	struct dmaplane_buffer *dst = job->dst, *src = job->src;

	return dst && src && dst->vaddr == src->vaddr &&
	       abs_diff(job->dst_offset, job->src_offset) < job->length &&
	       !dmaplane_buffer_revoked(dst) && !dmaplane_buffer_revoked(src);
}

static int dmaplane_job_run(struct dmaplane_job *job)
{
	int err, end_err;

	if (!dmaplane_range_check(job->dst, &job->dst_offset, job->length) ||
	    !dmaplane_range_check(job->src, &job->src_offset, job->length))
		return -ERANGE;
	if (job->dst && job->dst->read_only)
		return -EACCES;
	if (dmaplane_job_overlaps(job))
		return -EINVAL;

	err = dmaplane_engine_sync(job->src, true, false);
	if (err)
		return err;

	err = dmaplane_engine_sync(job->dst, true, true);
	if (!err) {
		err = dmaplane_job_slices(job);
		end_err = dmaplane_engine_sync(job->dst, false, true);
		err = err ?: end_err;
	}

	end_err = dmaplane_engine_sync(job->src, false, false);
	return err ?: end_err;
}

/*
 * Call within a run. The ranges may come straight from user space. An import
 * can make it wait for a fence, until a signal or kthread_stop().
 */
int dmaplane_engine_copy(struct dmaplane_buffer *dst, u64 dst_offset,
			 struct dmaplane_buffer *src, u64 src_offset,
			 u64 length)
{
	struct dmaplane_job job = {
		.dst = dst,
		.src = src,
		.dst_offset = dst_offset,
		.src_offset = src_offset,
		.length = length,
	};

	return dmaplane_job_run(&job);
}

/* Call within a run, like dmaplane_engine_copy(). */
int dmaplane_engine_fill(struct dmaplane_buffer *dst, u64 offset, u64 length,
			 u8 byte)
{
	struct dmaplane_job job = {
		.dst = dst,
		.dst_offset = offset,
		.length = length,
		.byte = byte,
	};

	return dmaplane_job_run(&job);
}

/* Call within a run. Continues zlib's CRC-32 from @crc. */
int dmaplane_engine_checksum(struct dmaplane_buffer *src, u64 offset,
			     u64 length, u32 *crc)
{
	struct dmaplane_job job = {
		.src = src,
		.src_offset = offset,
		.length = length,
		.crc = crc,
	};

	return dmaplane_job_run(&job);
}

/* Zeroes a whole buffer, as a run of its own. */
int dmaplane_engine_zero(struct dmaplane_buffer *buf)
{
	int err;

	dmaplane_engine_begin();
	err = dmaplane_engine_fill(buf, 0, buf->size, 0);
	dmaplane_engine_end();
	return err;
}
