// SPDX-License-Identifier: MIT
/* The cuda kind of memory: opening a GPU, in the caller's context if it has one. */
#include <sched.h>
#include <stdio.h>

#include "base/thread.h"
#include "config.h"
#include "kernels.txt.h"
#include "memory/cuda/gpu.h"
#include "memory/cuda/nvrtc.h"

/* Most work ends sooner than a thread sleeps and wakes. */
#define SPIN_NS	     100000
#define MAX_PAUSE_NS 1000000

/* The thread's own capture mode, while it is inside. */
static __thread u32 capture_mode;
static __thread u32 depth;

/* In any mode but the relaxed one, allocating or waiting here would break a capture elsewhere. */
int np_gpu_enter(struct np_gpu *gpu, struct netpath_error *err)
{
	u32 result = gpu->cuda.cuCtxPushCurrent(gpu->context);

	if (!result && !depth++) {
		capture_mode = NP_CU_STREAM_CAPTURE_MODE_RELAXED;
		gpu->cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
	}
	return np_cuda_check(&gpu->cuda, result, "use the CUDA context", err);
}

void np_gpu_leave(struct np_gpu *gpu)
{
	struct CUctx_st *ours;

	if (!--depth)
		gpu->cuda.cuThreadExchangeStreamCaptureMode(&capture_mode);
	gpu->cuda.cuCtxPopCurrent(&ours);
}

u32 np_gpu_create_stream(struct np_gpu *gpu, struct CUstream_st **stream)
{
	int least, greatest;

	return gpu->cuda.cuCtxGetStreamPriorityRange(&least, &greatest) ?:
		       gpu->cuda.cuStreamCreateWithPriority(stream, NP_CU_STREAM_NON_BLOCKING,
							    greatest);
}

u32 np_gpu_create_streams(struct np_gpu *gpu, struct np_gpu_streams *streams)
{
	return np_gpu_create_stream(gpu, &streams->engines) ?:
		       np_gpu_create_stream(gpu, &streams->kernels);
}

void np_gpu_destroy_streams(struct np_gpu *gpu, struct np_gpu_streams *streams)
{
	if (streams->kernels)
		gpu->cuda.cuStreamDestroy(streams->kernels);
	if (streams->engines)
		gpu->cuda.cuStreamDestroy(streams->engines);
}

u32 np_gpu_launch(struct np_gpu *gpu, struct CUfunc_st *kernel, const struct np_task *task,
		  struct CUstream_st *stream)
{
	void *parameters[] = { (void *)task };

	return gpu->cuda.cuLaunchKernel(kernel, DIV_ROUND_UP(task->warps, NP_BLOCK_WARPS) ?: 1, 1,
					1, NP_BLOCK_WARPS * NP_WARP, 1, 1, 0, stream, parameters,
					NULL);
}

int np_gpu_check_work(struct np_gpu *gpu, u32 result)
{
	bool failed;

	if (!result)
		return 0;
	/* A fault ends the context, and every later call returns it too. */
	failed = gpu->cuda.cuStreamQuery(gpu->side.engines) == result;
	pthread_mutex_lock(&gpu->lock);
	if (failed && !*gpu->fault)
		snprintf(
			gpu->fault, sizeof(gpu->fault),
			"cuda:%d has failed: %s (CUDA error %u); look for a fault in the application's kernels, and for an Xid in dmesg",
			gpu->info.ordinal, np_cuda_text(&gpu->cuda, result), result);
	if (!failed && !*gpu->refusal)
		snprintf(
			gpu->refusal, sizeof(gpu->refusal),
			"cuda:%d has refused work: %s (CUDA error %u); check that a region's memory is not freed before the region",
			gpu->info.ordinal, np_cuda_text(&gpu->cuda, result), result);
	gpu->device->fault = *gpu->fault ? gpu->fault : gpu->refusal;
	pthread_mutex_unlock(&gpu->lock);
	return -EIO;
}

/* Sleeping adds an eighth to the wait at most. */
u64 np_gpu_pause_since(u64 changed)
{
	u64 waited = np_now() - changed;

	return waited < SPIN_NS ? 0 : min_u64(waited / 8, MAX_PAUSE_NS);
}

void np_gpu_wait_since(u64 changed)
{
	u64 pause = np_gpu_pause_since(changed);
	struct timespec duration = np_timespec(pause);

	if (pause)
		nanosleep(&duration, NULL);
	else
		sched_yield();
}

static int choose_context(struct np_gpu *gpu, const char *argument, struct netpath_error *err)
{
	const struct np_cuda *cuda = &gpu->cuda;
	int current = -1, ret;
	u32 ordinal;

	ret = np_device_parse_index(argument, "GPU", &ordinal, err) ?:
								      np_cuda_load(&gpu->cuda, err);
	if (ret)
		return ret;
	if (!cuda->cuCtxGetCurrent(&gpu->context) && gpu->context)
		cuda->cuCtxGetDevice(&current);
	/* A CUdevice is its ordinal. */
	ret = np_gpu_describe(cuda, argument || current < 0 ? (int)ordinal : current, &gpu->info,
			      err);
	if (ret || gpu->info.device == current)
		return ret;

	ret = np_cuda_check(cuda, cuda->cuDevicePrimaryCtxRetain(&gpu->context, gpu->info.device),
			    "get the GPU's primary context", err);
	gpu->retained = !ret;
	return ret;
}

void *np_gpu_compile(struct np_gpu *gpu, const char *defines, struct netpath_error *err)
{
	int major = 0, minor = 0;
	char source[512];

	gpu->cuda.cuDeviceGetAttribute(&major, NP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
				       gpu->info.device);
	gpu->cuda.cuDeviceGetAttribute(&minor, NP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
				       gpu->info.device);
	snprintf(source, sizeof(source), "%s#include \"header\"\n", defines);
	return np_nvrtc_compile(source, kernels_txt, major * 10 + minor, err);
}

#if NP_WITH_PTX
#include "kernels.ptx.h"

static int load_module(struct np_gpu *gpu, struct netpath_error *err)
{
	return np_cuda_check(&gpu->cuda, gpu->cuda.cuModuleLoadData(&gpu->module, kernels_ptx),
			     "load netpath's GPU kernels", err);
}
#else
static int load_module(struct np_gpu *gpu, struct netpath_error *err)
{
	struct netpath_error why;
	void *cubin = np_gpu_compile(gpu, "", &why);
	u32 result;

	if (!cubin)
		return np_fail(
			err, why.code,
			"this build has no compiled GPU kernels, and %s, or install the wheel",
			why.message);
	result = gpu->cuda.cuModuleLoadData(&gpu->module, cubin);
	free(cubin);
	return np_cuda_check(&gpu->cuda, result, "load netpath's GPU kernels", err);
}
#endif

/* The driver may load a kernel at its first launch, and wait for the whole GPU to do that. */
static int load_kernels(struct np_gpu *gpu, struct netpath_error *err)
{
#define KERNEL_NAME(code, name) [code] = "netpath_" #name,
	static const char *const names[] = { NP_OPERATIONS(KERNEL_NAME) };
	const struct np_cuda *cuda = &gpu->cuda;
	u32 result = np_gpu_create_streams(gpu, &gpu->side);

	for (u32 i = 0; i < NP_NR_OPERATIONS && !result; i++)
		result = cuda->cuModuleGetFunction(&gpu->kernels[i], gpu->module, names[i]) ?:
				 np_gpu_launch(gpu, gpu->kernels[i],
					       &(struct np_task){ .operation = i },
					       gpu->side.kernels);
	result = result ?: cuda->cuStreamSynchronize(gpu->side.kernels);
	return np_cuda_check(cuda, result, "load netpath's GPU kernels", err);
}

static int start(struct np_gpu *gpu, struct netpath_error *err)
{
	int ret = load_module(gpu, err) ?: load_kernels(gpu, err);

	if (!ret)
		ret = np_executor_open(&gpu->executor, gpu, err);
	if (!ret)
		ret = np_gpu_add_spare_queues(gpu, err);
	if (!ret)
		ret = np_thread_start(&gpu->event_poller, np_gpu_event_poller, gpu, err);
	gpu->event_poller_running = !ret;
	return ret;
}

/* Undoes as much as start() did. */
static void stop(struct np_gpu *gpu)
{
	pthread_mutex_lock(&gpu->lock);
	gpu->stopping = true;
	pthread_cond_signal(&gpu->dependency_added);
	pthread_mutex_unlock(&gpu->lock);

	if (gpu->event_poller_running)
		pthread_join(gpu->event_poller, NULL);
	np_gpu_free_queues(gpu);
	np_executor_close(&gpu->executor);
	np_gpu_free_kept(gpu);
	np_gpu_destroy_streams(gpu, &gpu->side);
	if (gpu->module)
		gpu->cuda.cuModuleUnload(gpu->module);
}

static void cuda_close(struct np_device *device)
{
	struct np_gpu *gpu = device->data;
	bool entered = !np_gpu_enter(gpu, NULL);

	stop(gpu);
	if (entered)
		np_gpu_leave(gpu);
	np_nvml_close(&gpu->nvml);
	if (gpu->retained)
		gpu->cuda.cuDevicePrimaryCtxRelease(gpu->info.device);
	free(gpu);
}

static int cuda_open(struct np_device *device, const char *argument, struct netpath_error *err)
{
	struct np_gpu *gpu = calloc(1, sizeof(*gpu));
	int ret;

	if (!gpu)
		return np_fail_nomem(err);
	ret = choose_context(gpu, argument, err);
	if (ret) {
		free(gpu);
		return ret;
	}
	device->data = gpu;
	gpu->device = device;
	pthread_mutex_init(&gpu->lock, NULL);
	pthread_mutex_init(&gpu->export_lock, NULL);
	pthread_mutex_init(&gpu->scan_lock, NULL);
	np_cond_init(&gpu->queue_returned);
	np_cond_init(&gpu->dependency_added);
	list_init(&gpu->kept_blocks);
	list_init(&gpu->loop_queues);
	list_init(&gpu->spare_queues);
	list_init(&gpu->scan_kernels);
	list_init(&gpu->new_dependencies);

	ret = np_gpu_enter(gpu, err);
	if (!ret) {
		ret = start(gpu, err);
		np_gpu_leave(gpu);
	}
	if (ret)
		cuda_close(device);
	return ret;
}

static int cuda_check_exports(const struct np_device *device, struct netpath_error *err)
{
	const struct np_gpu *gpu = device->data;

	return np_gpu_check_exports(&gpu->info, err);
}

const struct np_memory_ops np_memory_cuda = {
	.name = "cuda",
	.exports = true,
	.bounce_up_front = true,
	.depth = 8,
	.open = cuda_open,
	.close = cuda_close,
	.attach = np_gpu_attach,
	.check_exports = cuda_check_exports,
	.alloc = np_gpu_alloc,
	.adopt = np_gpu_adopt,
	.export = np_gpu_export,
	.free = np_gpu_free,
	.pin = np_gpu_pin,
	.unpin = np_gpu_unpin,
	.copy = np_gpu_copy,
	.checksum = np_gpu_checksum,
	.add_dependency = np_gpu_add_dependency,
	.open_scan = np_gpu_open_scan,
	.scan = np_gpu_scan,
	.close_scan = np_gpu_close_scan,
};
