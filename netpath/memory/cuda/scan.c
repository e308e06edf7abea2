// SPDX-License-Identifier: MIT
/* The scan on a GPU. The copy lies there too, and only a byte for each changed page leaves. */
#include <stdio.h>

#include "memory/cuda/gpu.h"
#include "memory/scan.h"

_Static_assert(NP_SCAN_WORD == NP_SCAN_ALIGNMENT, "the kernel compares aligned words");

/* A smaller region takes as long as any launch does, so compiling gains nothing. */
#define MIN_SPECIALISED MiB

/* Shared by the regions of one shape, as the layers of a model are. Under the scan lock. */
struct special_kernel {
	struct list_head node;
	struct np_scan_shape shape;
	u32 users;
	struct CUmod_st *module;
	struct CUfunc_st *function;
	struct CUfunc_st *executor; /* with this scan in its table; NULL if no task would go there */
};

struct gpu_scan {
	struct np_scan_launch launch;
	struct np_buffer changed;
	struct special_kernel *kernel; /* NULL for the one that takes any shape */
};

static u64 scanned_bytes(const struct np_scan_shape *shape)
{
	return round_up_u64(shape->skew + shape->length, NP_SCAN_WORD);
}

static u32 tiles_of(const struct np_scan_shape *shape)
{
	return DIV_ROUND_UP(scanned_bytes(shape), NP_SCAN_TILE);
}

static void *compile(struct np_gpu *gpu, const struct np_scan_shape *shape, bool resident,
		     struct netpath_error *err)
{
	char defines[256];

	snprintf(defines, sizeof(defines),
		 "#define NP_SCAN_SHAPE { %lluULL, %lluULL, %lluULL }\n%s", shape->skew,
		 shape->length, shape->page_size, resident ? "" : "#define NP_NO_EXECUTOR\n");
	return np_gpu_compile(gpu, defines, err);
}

static int load(struct np_gpu *gpu, struct special_kernel *kernel, struct netpath_error *err)
{
	bool resident = gpu->executor.ring && tiles_of(&kernel->shape) <= NP_EXECUTOR_MAX_WARPS;
	void *cubin = compile(gpu, &kernel->shape, resident, err);
	u32 result;

	if (!cubin)
		return -ENOENT;
	result = gpu->cuda.cuModuleLoadData(&kernel->module, cubin);
	free(cubin);
	if (!result) {
		result = gpu->cuda.cuModuleGetFunction(&kernel->function, kernel->module,
						       "netpath_scan");
		if (!result && resident)
			result = gpu->cuda.cuModuleGetFunction(&kernel->executor, kernel->module,
							       "netpath_executor");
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
	if (kernel->executor)
		np_executor_forget(&gpu->executor, kernel->executor);
	gpu->cuda.cuModuleUnload(kernel->module);
	list_del(&kernel->node);
	free(kernel);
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
		ret = np_buffer_alloc(&ours->changed, gpu->device, scan->nr_pages, NP_FOR_STAGING,
				      err);
	if (ret)
		return ret;
	scan->changed = memset(ours->changed.addr, 0, scan->nr_pages);
	launch->changed = ours->changed.device_address;
	pthread_mutex_lock(&gpu->scan_lock);
	if (launch->shape.length >= MIN_SPECIALISED)
		ours->kernel = get_kernel(gpu, &launch->shape);
	pthread_mutex_unlock(&gpu->scan_lock);
	return 0;
}

int np_gpu_open_scan(struct np_scan *scan, struct netpath_error *err)
{
	struct gpu_scan *ours = calloc(1, sizeof(*ours));
	struct np_gpu *gpu = scan->device->data;
	int ret;

	if (!ours)
		return np_fail_nomem(err);
	scan->on_device = ours;
	ours->launch.shape = (struct np_scan_shape){ scan->skew, scan->length, scan->page_size };
	ret = np_gpu_enter(gpu, err);
	if (ret)
		return ret;
	ret = equip(gpu, scan, err);
	np_gpu_leave(gpu);
	return ret;
}

static int run(struct np_gpu *gpu, const struct gpu_scan *ours)
{
	struct np_task task = { NP_SCAN, tiles_of(&ours->launch.shape), .scan = ours->launch };
	const struct special_kernel *special = ours->kernel;
	u64 ticket = np_executor_post(&gpu->executor, &task, special ? special->executor : NULL);
	u64 posted = np_now();
	u32 result;
	int ret;

	if (ticket) {
		while ((ret = np_executor_poll(&gpu->executor, ticket)) == -EAGAIN)
			np_gpu_wait_since(posted);
		return ret;
	}
	result = np_gpu_launch(gpu, special ? special->function : gpu->kernels[NP_SCAN], &task,
			       gpu->side.kernels);
	return np_gpu_check_work(gpu, result ?: gpu->cuda.cuStreamSynchronize(gpu->side.kernels));
}

int np_gpu_scan(struct np_scan *scan, struct netpath_error *err)
{
	const struct np_extent *extent = scan->region->extents;
	struct np_gpu *gpu = scan->device->data;
	struct gpu_scan *ours = scan->on_device;
	int ret = np_gpu_enter(gpu, err);

	if (ret)
		return ret;
	ours->launch.now = extent->buffer->device_address + extent->offset - scan->skew;
	ret = run(gpu, ours);
	np_gpu_leave(gpu);
	if (ret)
		return np_fail(err, ret, "cannot scan a region: %s",
			       np_device_strerror(scan->device, ret));
	return 0;
}

void np_gpu_close_scan(struct np_scan *scan)
{
	struct np_gpu *gpu = scan->device->data;
	struct gpu_scan *ours = scan->on_device;
	bool entered = !np_gpu_enter(gpu, NULL);

	pthread_mutex_lock(&gpu->scan_lock);
	put_kernel(gpu, ours->kernel);
	pthread_mutex_unlock(&gpu->scan_lock);
	if (scan->changed)
		np_buffer_free(&ours->changed);
	if (ours->launch.before)
		gpu->cuda.cuMemFree(ours->launch.before);
	if (entered)
		np_gpu_leave(gpu);
	free(ours);
}
