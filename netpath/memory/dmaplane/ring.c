// SPDX-License-Identifier: MIT
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/fork.h"
#include "memory/dmaplane/ring.h"

int np_ring_open(struct np_ring *ring, int device, const struct dmaplane_channel_create *wanted)
{
	char *map;
	int ret;

	*ring = (struct np_ring){ .layout = *wanted };
	ring->fd = np_fd_own(ioctl(device, DMAPLANE_IOC_CHANNEL_CREATE, &ring->layout));
	if (ring->fd < 0)
		return np_errno();
	map = np_mmap(ring->layout.map_size, ring->fd, 0);
	if (!map) {
		ret = np_errno();
		np_close(ring->fd);
		return ret;
	}
	ring->positions = (struct dmaplane_rings *)map;
	ring->sqes = (struct dmaplane_sqe *)(map + ring->layout.sq_offset);
	ring->cqes = (struct dmaplane_cqe *)(map + ring->layout.cq_offset);
	return 0;
}

void np_ring_close(struct np_ring *ring)
{
	munmap(ring->positions, ring->layout.map_size);
	np_close(ring->fd);
}

u32 np_ring_room(const struct np_ring *ring)
{
	/* Acquire: the kernel has read the entries that we are about to reuse. */
	u32 head = __atomic_load_n(&ring->positions->sq_head, __ATOMIC_ACQUIRE);

	return ring->layout.sq_entries - (ring->prepared - head);
}

bool np_ring_add(struct np_ring *ring, const struct dmaplane_sqe *sqe)
{
	if (!np_ring_room(ring))
		return false;
	ring->sqes[ring->prepared++ & (ring->layout.sq_entries - 1)] = *sqe;
	return true;
}

/* Sequential consistency: either the worker sees our store, or we see that it sleeps. */
static void publish(struct np_ring *ring, __u32 *position, u32 value)
{
	struct dmaplane_rings *positions = ring->positions;

	__atomic_store_n(position, value, __ATOMIC_SEQ_CST);
	if (__atomic_load_n(&positions->flags, __ATOMIC_SEQ_CST) & DMAPLANE_RING_NEED_WAKE &&
	    __atomic_load_n(&positions->sq_head, __ATOMIC_RELAXED) !=
		    __atomic_load_n(&positions->sq_tail, __ATOMIC_RELAXED))
		ioctl(ring->fd, DMAPLANE_IOC_CHANNEL_WAKE, 0);
}

void np_ring_submit(struct np_ring *ring)
{
	publish(ring, &ring->positions->sq_tail, ring->prepared);
}

u32 np_ring_reap(struct np_ring *ring, struct dmaplane_cqe *cqes, u32 max)
{
	u32 head = __atomic_load_n(&ring->positions->cq_head, __ATOMIC_RELAXED);
	/* Acquire: the completions, and the bytes that they report, are written. */
	u32 tail = __atomic_load_n(&ring->positions->cq_tail, __ATOMIC_ACQUIRE);
	u32 count = min_u64(tail - head, max);

	for (u32 i = 0; i < count; i++)
		cqes[i] = ring->cqes[(head + i) & (ring->layout.cq_entries - 1)];
	if (count)
		publish(ring, &ring->positions->cq_head, head + count);
	return count;
}
