// SPDX-License-Identifier: MIT
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <zlib.h>

#include "base/fork.h"
#include "memory/cpu.h"

#include <linux/dma-buf.h>

/* The buffer that one side of a list is at; the network stack never syncs for us. */
struct cpu_access {
	const struct np_buffer *buffer;
	u64 direction;
};

static int sync_buffer(const struct cpu_access *access, u64 edge)
{
	struct dma_buf_sync sync = { .flags = edge | access->direction };

	if (!access->buffer || !access->buffer->needs_sync)
		return 0;
	while (ioctl(access->buffer->dmabuf, DMA_BUF_IOCTL_SYNC, &sync))
		if (errno != EINTR && errno != EAGAIN)
			return np_errno();
	return 0;
}

static inline int move_to(struct cpu_access *access, const struct np_buffer *buffer)
{
	if (access->buffer == buffer)
		return 0;
	if (buffer && !buffer->addr)
		return -EOPNOTSUPP;
	sync_buffer(access, DMA_BUF_SYNC_END);
	access->buffer = buffer;
	return sync_buffer(access, DMA_BUF_SYNC_START);
}

int np_cpu_copy(const struct np_copy *copies, size_t count)
{
	struct cpu_access src = { .direction = DMA_BUF_SYNC_READ };
	struct cpu_access dst = { .direction = DMA_BUF_SYNC_RW };
	int ret = 0;

	for (const struct np_copy *copy = copies; copy < copies + count; copy++) {
		ret = move_to(&src, copy->src) ?: move_to(&dst, copy->dst);
		if (ret)
			break;
		memcpy(copy->dst->addr + copy->dst_offset, copy->src->addr + copy->src_offset,
		       copy->length);
	}
	move_to(&src, NULL);
	move_to(&dst, NULL);
	return ret;
}

int np_cpu_checksum(const struct np_copy *ranges, size_t count, u32 *crc)
{
	struct cpu_access src = { .direction = DMA_BUF_SYNC_READ };
	int ret = 0;

	for (const struct np_copy *range = ranges; range < ranges + count; range++) {
		ret = move_to(&src, range->src);
		if (ret)
			break;
		*crc = crc32_z(*crc, (const u8 *)range->src->addr + range->src_offset,
			       range->length);
	}
	move_to(&src, NULL);
	return ret;
}

void np_cpu_copy_job(struct np_job *job)
{
	job->finish(job, np_cpu_copy(job->copies, job->count));
}

void np_cpu_checksum_job(struct np_job *job)
{
	job->finish(job, np_cpu_checksum(job->copies, job->count, &job->crc));
}

int np_cpu_alloc(struct np_buffer *buffer, struct netpath_error *err)
{
	void *addr = np_mmap(buffer->size, -1, 0);

	if (!addr)
		return np_fail_errno(err, "cannot allocate %llu bytes of host memory",
				     buffer->size);
	madvise(addr, buffer->size, MADV_HUGEPAGE);
	buffer->addr = addr;
	buffer->direct = true;
	return 0;
}
