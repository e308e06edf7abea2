// SPDX-License-Identifier: MIT
/* GPU memory, ours or the application's, and its export as a dma-buf. */
#include <fcntl.h>
#include <unistd.h>

#include "base/fork.h"
#include "memory/cuda/gpu.h"

/* The smallest page in which a GPU shows its memory in BAR1. */
#define GPU_PAGE (64 * KiB)

/*
 * The driver maps into a small BAR1 only when a NIC attaches, and then says no more
 * than ENOMEM. So what is exported counts as taken.
 */
static int check_bar1(struct np_gpu *gpu, u64 size, struct netpath_error *err)
{
	struct np_bar1 bar1;
	u64 available;

	if (!gpu->nvml_tried)
		np_nvml_open(&gpu->nvml, &gpu->info);
	gpu->nvml_tried = true;
	if (!np_bar1_read(&gpu->nvml, &bar1) || np_bar1_covers(&bar1, &gpu->info))
		return 0;
	available = min_u64(bar1.free, bar1.total - min_u64(bar1.total, gpu->exported_bytes));
	if (size <= available)
		return 0;
	return np_fail(
		err, -ENOSPC,
		"a NIC needs %llu MiB of BAR1 to reach this memory, but cuda:%d has %llu MiB available of %llu; register less, enable resizable BAR in the firmware, or use the tcp path",
		DIV_ROUND_UP(size, MiB), gpu->info.ordinal, available / MiB, bar1.total / MiB);
}

/* The driver's error does not tell. */
static bool is_out_of_descriptors(void)
{
	int fd = np_fd_own(open("/", O_PATH | O_CLOEXEC));

	if (fd < 0)
		return errno == EMFILE;
	np_close(fd);
	return false;
}

static int get_dmabuf(struct np_gpu *gpu, struct np_buffer *buffer, struct netpath_error *err)
{
	int fd = -1;
	u32 result;

	np_fork_block();
	result = gpu->cuda.cuMemGetHandleForAddressRange(&fd, buffer->device_address, buffer->size,
							 NP_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
	if (!result)
		np_fd_add(fd);
	np_fork_unblock();
	if (result && is_out_of_descriptors())
		return np_fail(
			err, -EMFILE,
			"there is no descriptor left for a dma-buf of GPU memory; raise the limit with 'ulimit -n'");
	if (result)
		return np_fail(
			err, np_cuda_errno(result),
			"the driver does not export %llu bytes at %#llx as a dma-buf (%s); register memory of one cudaMalloc(), or of mappings that are all alike and allow GPUDirect RDMA, not of cudaMallocAsync() or cudaMallocManaged(), or use the tcp path",
			buffer->size, buffer->device_address, np_cuda_text(&gpu->cuda, result));
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	buffer->dmabuf = fd;
	return 0;
}

static int export_pieces(struct np_gpu *gpu, struct np_buffer *pieces, u32 count,
			 struct netpath_error *err)
{
	int ret = np_gpu_check_exports(&gpu->info, err);
	u64 size = 0;

	if (ret)
		return ret;
	for (u32 i = 0; i < count; i++)
		size += pieces[i].size;

	pthread_mutex_lock(&gpu->export_lock);
	ret = check_bar1(gpu, size, err);
	for (u32 i = 0; i < count && !ret; i++)
		ret = get_dmabuf(gpu, &pieces[i], err);
	if (!ret)
		gpu->exported_bytes += size;
	pthread_mutex_unlock(&gpu->export_lock);

	for (u32 i = 0; ret && i < count && pieces[i].dmabuf >= 0; i++) {
		np_close(pieces[i].dmabuf);
		pieces[i].dmabuf = -1;
	}
	return ret;
}

int np_gpu_export(struct np_buffer *pieces, u32 count, struct netpath_error *err)
{
	struct np_gpu *gpu = pieces->device->data;
	int ret = np_gpu_enter(gpu, err);

	if (ret)
		return ret;
	ret = export_pieces(gpu, pieces, count, err);
	np_gpu_leave(gpu);
	return ret;
}

static int alloc_on_gpu(struct np_gpu *gpu, struct np_buffer *buffer, enum np_purpose purpose,
			struct netpath_error *err)
{
	const struct np_cuda *cuda = &gpu->cuda;
	size_t free_bytes = 0, total_bytes = 0;
	u64 address;
	u32 result;

	/* The driver aligns to 256 bytes only, and exports whole pages. */
	buffer->size = round_up_u64(buffer->size, GPU_PAGE);
	result = cuda->cuMemAlloc(&address, buffer->size + GPU_PAGE);
	if (result == NP_CUDA_ERROR_OUT_OF_MEMORY && !cuda->cuMemGetInfo(&free_bytes, &total_bytes))
		return np_fail(
			err, -ENOMEM,
			"cuda:%d has no room for %llu MiB (%llu of its %llu MiB are free); use a smaller pool or region",
			gpu->info.ordinal, buffer->size / MiB, free_bytes / MiB, total_bytes / MiB);
	if (result)
		return np_cuda_check(cuda, result, "allocate GPU memory", err);
	buffer->allocation = address;
	buffer->device_address = round_up_u64(address, GPU_PAGE);
	buffer->dma_align = GPU_PAGE;

	result =
		cuda->cuMemsetD8Async(buffer->device_address, 0, buffer->size, gpu->side.kernels) ?:
			cuda->cuStreamSynchronize(gpu->side.kernels);
	if (result)
		return np_cuda_check(cuda, result, "clear GPU memory", err);
	if (purpose == NP_FOR_POOL || purpose == NP_FOR_GATHERING)
		return export_pieces(gpu, buffer, 1, err);
	return 0;
}

int np_gpu_alloc(struct np_buffer *buffer, enum np_purpose purpose, struct netpath_error *err)
{
	struct np_gpu *gpu = buffer->device->data;
	int ret = np_gpu_enter(gpu, err);

	if (ret)
		return ret;
	ret = purpose == NP_FOR_STAGING ? np_gpu_get_pinned(gpu, buffer, err) :
					  alloc_on_gpu(gpu, buffer, purpose, err);
	np_gpu_leave(gpu);
	return ret;
}

/* A kernel that touched anything else would take the application's context down. */
static int check_mapping(struct np_gpu *gpu, u64 address, u64 *end, struct netpath_error *err)
{
	const struct np_cuda *cuda = &gpu->cuda;
	int ordinal = np_gpu_of(cuda, address, err);
	struct CUctx_st *owner = NULL;
	u32 access = 0;
	size_t size;
	u64 base;

	if (ordinal < 0)
		return ordinal;
	if (cuda->cuMemGetAddressRange(&base, &size, address))
		return np_fail(err, -EFAULT, NP_NO_GPU_MEMORY, address);
	*end = base + size;

	if (ordinal != gpu->info.ordinal)
		return np_fail(
			err, -EXDEV,
			"the memory at %#llx is on cuda:%d, but the context is on cuda:%d; create a context for each GPU",
			address, ordinal, gpu->info.ordinal);
	/* Mapped and pooled memory belongs to no context. */
	cuda->cuPointerGetAttribute(&owner, NP_CU_POINTER_ATTRIBUTE_CONTEXT, address);
	if (owner && owner != gpu->context)
		return np_fail(
			err, -EXDEV,
			"the memory at %#llx belongs to another CUDA context; make that one current before creating the netpath context",
			address);
	if (!cuda->cuPointerGetAttribute(&access, NP_CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, address) &&
	    access != NP_CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE)
		return np_fail(
			err, -EACCES,
			"the GPU may not read and write the memory at %#llx; allow both with cuMemSetAccess()",
			address);
	return 0;
}

int np_gpu_adopt(struct np_buffer *buffer, u64 address, u64 length, struct netpath_error *err)
{
	u64 page_size = sysconf(_SC_PAGESIZE), checked = address;
	struct np_gpu *gpu = buffer->device->data;
	int ret = np_gpu_enter(gpu, err);

	if (ret)
		return ret;
	while (!ret && checked < address + length)
		ret = check_mapping(gpu, checked, &checked, err);
	if (!ret) {
		/* Only whole pages can be exported. The region keeps to its part of them. */
		buffer->device_address = address / page_size * page_size;
		buffer->size = round_up_u64(address + length, page_size) - buffer->device_address;
	}
	np_gpu_leave(gpu);
	return ret;
}

void np_gpu_free(struct np_buffer *buffer)
{
	struct np_gpu *gpu = buffer->device->data;

	if (buffer->dmabuf >= 0) {
		pthread_mutex_lock(&gpu->export_lock);
		gpu->exported_bytes -= buffer->size;
		pthread_mutex_unlock(&gpu->export_lock);
	}
	if (!buffer->allocation || np_gpu_enter(gpu, NULL))
		return;
	if (buffer->addr)
		np_gpu_put_pinned(gpu, buffer);
	else
		gpu->cuda.cuMemFree(buffer->allocation);
	np_gpu_leave(gpu);
}
