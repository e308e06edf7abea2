// SPDX-License-Identifier: MIT
/* Host memory that the GPU reaches: the driver's own, and what it shares with another driver. */
#include <unistd.h>

#include "memory/cuda/gpu.h"

/*
 * Freeing waits for the whole GPU, and stores and standbys free when a peer pauses or leaves.
 * So blocks are kept for later, up to twice what a store's pool holds.
 */
#define MAX_KEPT_BLOCK (64 * MiB)
#define MAX_KEPT_BYTES GiB

/* At the start of a block that is kept. */
struct kept_block {
	struct list_head node;
	u64 size;
};

static void *take_kept(struct np_gpu *gpu, u64 *size)
{
	struct kept_block *block, *best = NULL;

	pthread_mutex_lock(&gpu->lock);
	list_for_each_entry(block, &gpu->kept_blocks, node)
		if (block->size >= *size && block->size / 2 < *size &&
		    (!best || block->size < best->size))
			best = block;
	if (best) {
		list_del(&best->node);
		gpu->kept_bytes -= best->size;
		*size = best->size;
	}
	pthread_mutex_unlock(&gpu->lock);
	return best;
}

int np_gpu_get_pinned(struct np_gpu *gpu, struct np_buffer *buffer, struct netpath_error *err)
{
	u64 size = round_up_u64(buffer->size, sysconf(_SC_PAGESIZE));
	void *addr = take_kept(gpu, &size);
	u32 result = addr ? 0 : gpu->cuda.cuMemHostAlloc(&addr, size, NP_CU_MEMHOSTALLOC_DEVICEMAP);

	if (result)
		return np_cuda_check(&gpu->cuda, result, "allocate pinned host memory", err);
	/* Addressing is unified, so the GPU finds it at the same address. */
	buffer->addr = addr;
	buffer->device_address = buffer->allocation = (uintptr_t)addr;
	buffer->size = size;
	buffer->direct = true;
	return 0;
}

void np_gpu_put_pinned(struct np_gpu *gpu, struct np_buffer *buffer)
{
	struct kept_block *block = (struct kept_block *)buffer->addr;
	bool kept;

	pthread_mutex_lock(&gpu->lock);
	kept = buffer->size <= MAX_KEPT_BLOCK && gpu->kept_bytes + buffer->size <= MAX_KEPT_BYTES;
	if (kept) {
		block->size = buffer->size;
		list_add_tail(&block->node, &gpu->kept_blocks);
		gpu->kept_bytes += block->size;
	}
	pthread_mutex_unlock(&gpu->lock);
	if (!kept)
		gpu->cuda.cuMemFreeHost(block);
}

void np_gpu_free_kept(struct np_gpu *gpu)
{
	struct kept_block *block;

	while ((block = list_pop(&gpu->kept_blocks, struct kept_block, node)))
		gpu->cuda.cuMemFreeHost(block);
}

/*
 * It must be ordinary memory: NVIDIA's driver pins with pin_user_pages(), which refuses a
 * mapping of bare frames, such as dmaplane's.
 */
int np_gpu_pin(struct np_device *device, void *addr, u64 size, u64 *device_address,
	       struct netpath_error *err)
{
	struct np_gpu *gpu = device->data;
	const struct np_cuda *cuda = &gpu->cuda;
	int ret = np_gpu_enter(gpu, err);
	u32 result;

	if (ret)
		return ret;
	result = cuda->cuMemHostRegister(addr, size, NP_CU_MEMHOSTREGISTER_DEVICEMAP);
	if (!result) {
		/* Unlike that of cuMemHostAlloc(), it can differ from the CPU's. */
		result = cuda->cuMemHostGetDevicePointer(device_address, addr, 0);
		if (result)
			cuda->cuMemHostUnregister(addr);
	}
	np_gpu_leave(gpu);
	return np_cuda_check(cuda, result, "pin host memory for the GPU", err);
}

void np_gpu_unpin(struct np_device *device, void *addr)
{
	struct np_gpu *gpu = device->data;

	if (np_gpu_enter(gpu, NULL))
		return;
	gpu->cuda.cuMemHostUnregister(addr);
	np_gpu_leave(gpu);
}
