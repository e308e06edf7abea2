// SPDX-License-Identifier: MIT
/* The scan on a GPU. The copy lies there too, and only a byte for each changed page leaves. */
#include <stdio.h>

#include "memory/cuda/gpu.h"
#include "memory/cuda/nvrtc.h"
#include "memory/cuda/scan_kernel.h"
#include "memory/scan.h"
#include "scan_kernel.txt.h"

/* A smaller region takes as long as any launch does, so compiling gains nothing. */
#define MIN_SPECIALISED MiB

/* Shared by the regions of one shape, as the layers of a model are. Under the scan lock. */
struct special_kernel {
	struct list_head node;
	struct np_scan_shape shape;
	u32 users;
	struct CUmod_st *module;
	struct CUfunc_st *function;
};

struct gpu_scan {
	struct np_scan_launch launch;
	struct special_kernel *kernel; /* NULL for the one that takes any shape */
};

static void *compile(struct np_gpu *gpu, const struct np_scan_shape *shape,
		     struct netpath_error *err)
{
	int major = 0, minor = 0;
	char source[512];

	gpu->cuda.cuDeviceGetAttribute(&major, NP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
				       gpu->info.device);
	gpu->cuda.cuDeviceGetAttribute(&minor, NP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
				       gpu->info.device);
	snprintf(source, sizeof(source),
		 "#include \"header\"\n"
		 "extern \"C\" __global__ __launch_bounds__(NP_SCAN_THREADS)\n"
		 "void netpath_scan(struct np_scan_launch scan)\n"
		 "{\n"
		 "	scan.shape = { %lluULL, %lluULL, %lluULL };\n"
		 "	np_scan_thread(&scan, 1ULL * blockIdx.x * NP_SCAN_THREADS + threadIdx.x);\n"
		 "}\n",
		 shape->skew, shape->length, shape->page_size);
	return np_nvrtc_compile(source, scan_kernel_txt, major * 10 + minor, err);
}

static int load(struct np_gpu *gpu, struct special_kernel *kernel, struct netpath_error *err)
{
	void *cubin = compile(gpu, &kernel->shape, err);
	u32 result;

	if (!cubin)
		return -ENOENT;
	result = gpu->cuda.cuModuleLoadData(&kernel->module, cubin);
	free(cubin);
	if (!result) {
		result = gpu->cuda.cuModuleGetFunction(&kernel->function, kernel->module,
						       "netpath_scan");
		if (result)
			gpu->cuda.cuModuleUnload(kernel->module);
	}
	return np_cuda_check(&gpu->cuda, result, "load what NVRTC has compiled", err);
}

static struct special_kernel *get_kernel(struct np_gpu *gpu, const struct np_scan_shape *shape)
{
	struct special_kernel *kernel;
	struct netpath_error why;

	list_for_each_entry(kernel, &gpu->scan_kernels, node) {
		if (!memcmp(&kernel->shape, shape, sizeof(*shape))) {
			kernel->users++;
			return kernel;
		}
	}
	kernel = malloc(sizeof(*kernel));
	if (!kernel)
		return NULL;
	*kernel = (struct special_kernel){ .shape = *shape, .users = 1 };
	if (load(gpu, kernel, &why)) {
		np_log(gpu->device->log, NETPATH_LOG_INFO, "scanning with the general kernel: %s",
		       why.message);
		free(kernel);
		return NULL;
	}
	np_log(gpu->device->log, NETPATH_LOG_INFO, "compiled a scan of %llu bytes in pages of %llu",
	       shape->length, shape->page_size);
	list_add_tail(&kernel->node, &gpu->scan_kernels);
	return kernel;
}

static void put_kernel(struct np_gpu *gpu, struct special_kernel *kernel)
{
	if (!kernel || --kernel->users)
		return;
	gpu->cuda.cuModuleUnload(kernel->module);
	list_del(&kernel->node);
	free(kernel);
}

static u64 scanned_bytes(const struct np_scan_shape *shape)
{
	return round_up_u64(shape->skew + shape->length, NP_SCAN_WORD);
}

static int equip(struct np_gpu *gpu, struct np_scan *scan, struct netpath_error *err)
{
	struct gpu_scan *ours = scan->on_device;
	struct np_scan_launch *launch = &ours->launch;
	int ret;

	ret = np_cuda_check(&gpu->cuda,
			    gpu->cuda.cuMemAlloc(&launch->before, scanned_bytes(&launch->shape)),
			    "allocate the copy of an opaque region, which a paged one does without",
			    err);
	if (!ret)
		ret = np_cuda_check(&gpu->cuda,
				    gpu->cuda.cuMemHostAlloc((void **)&scan->changed,
							     scan->nr_pages,
							     NP_CU_MEMHOSTALLOC_DEVICEMAP),
				    "allocate pinned host memory", err);
	if (ret)
		return ret;
	launch->changed = (uintptr_t)memset(scan->changed, 0, scan->nr_pages);
	pthread_mutex_lock(&gpu->scan_lock);
	if (launch->shape.length >= MIN_SPECIALISED)
		ours->kernel = get_kernel(gpu, &launch->shape);
	pthread_mutex_unlock(&gpu->scan_lock);
	return 0;
}

int np_gpu_open_scan(struct np_scan *scan, struct netpath_error *err)
{
	const struct np_extent *extent = scan->region->extents;
	u64 address = extent->buffer->device_address + extent->offset;
	struct gpu_scan *ours = calloc(1, sizeof(*ours));
	struct np_gpu *gpu = scan->device->data;
	int ret;

	if (!ours)
		return np_fail_nomem(err);
	scan->on_device = ours;
	ours->launch.shape = (struct np_scan_shape){ address % NP_SCAN_WORD, scan->region->length,
						     scan->page_size };
	ours->launch.now = address - ours->launch.shape.skew;
	ret = np_cuda_check(&gpu->cuda, np_gpu_enter(gpu), "use the CUDA context", err);
	if (ret)
		return ret;
	ret = equip(gpu, scan, err);
	np_gpu_leave(gpu);
	return ret;
}

int np_gpu_scan(struct np_scan *scan, struct netpath_error *err)
{
	struct np_gpu *gpu = scan->device->data;
	struct gpu_scan *ours = scan->on_device;
	void *parameters[] = { &ours->launch };
	u32 result = np_gpu_enter(gpu);

	if (result)
		return np_cuda_check(&gpu->cuda, result, "use the CUDA context", err);
	result = gpu->cuda.cuLaunchKernel(
		ours->kernel ? ours->kernel->function : gpu->scan_kernel,
		DIV_ROUND_UP(scanned_bytes(&ours->launch.shape), NP_SCAN_BLOCK), 1, 1,
		NP_SCAN_THREADS, 1, 1, 0, gpu->side_stream, parameters, NULL);
	result = result ?: gpu->cuda.cuStreamSynchronize(gpu->side_stream);
	np_gpu_leave(gpu);
	return np_cuda_check(&gpu->cuda, result, "scan a region on the GPU", err);
}

void np_gpu_close_scan(struct np_scan *scan)
{
	struct np_gpu *gpu = scan->device->data;
	struct gpu_scan *ours = scan->on_device;
	bool entered = !np_gpu_enter(gpu);

	pthread_mutex_lock(&gpu->scan_lock);
	put_kernel(gpu, ours->kernel);
	pthread_mutex_unlock(&gpu->scan_lock);
	if (scan->changed)
		gpu->cuda.cuMemFreeHost(scan->changed);
	if (ours->launch.before)
		gpu->cuda.cuMemFree(ours->launch.before);
	if (entered)
		np_gpu_leave(gpu);
	free(ours);
}
