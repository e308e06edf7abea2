// SPDX-License-Identifier: MIT
/* Work for the GPU: netpath's kernels, run thread by thread on the CPU, and plain copies. */
#include <elf.h>
#include <stdio.h>

#include "double.h"
#include "memory/cuda/kernels.h"
#include "memory/cuda/scan_kernel.h"

struct CUfunc_st {
	const char *name;
	void (*run_warp)(CUcontext context, struct np_slice *slice); /* NULL for the scan */
	CUmodule module;
};

struct CUmod_st {
	CUcontext context;
	char *ptx; /* NULL for machine code, for which the scan's source stands in */
	struct CUfunc_st functions[3];
};

struct launch {
	struct work work;
	CUfunction function;
	u64 slices;
	u32 count;
	u32 blocks;
	struct np_scan_launch scan;
};

/* A fill if @src is 0. */
struct copy {
	struct work work;
	u64 dst;
	u64 src;
	size_t length;
	unsigned char value;
};

static void copy_warp(CUcontext context, struct np_slice *slice)
{
	struct np_slice here = { .src = (uintptr_t)resolve(context, slice->src, slice->length),
				 .dst = (uintptr_t)resolve(context, slice->dst, slice->length),
				 .length = slice->length };

	for (u32 lane = 0; lane < NP_WARP; lane++)
		np_slice_copy(&here, lane);
}

static void checksum_warp(CUcontext context, struct np_slice *slice)
{
	struct np_slice here = *slice;

	here.src = (uintptr_t)resolve(context, slice->src, slice->length);
	slice->remainder = 0;
	for (u32 lane = 0; lane < NP_WARP; lane++)
		slice->remainder ^= np_slice_checksum(&here, lane);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
	ENTER();
	*module = malloc(sizeof(**module));
	if (!*module)
		return CUDA_ERROR_OUT_OF_MEMORY;
	**module = (struct CUmod_st){
		current_context(),
		memcmp(image, ELFMAG, SELFMAG) ? strdup(image) : NULL,
		{ { "netpath_copy", copy_warp, *module },
		  { "netpath_checksum", checksum_warp, *module },
		  { "netpath_scan", NULL, *module } },
	};
	counts.live++;
	return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
	ENTER();
	free(module->ptx);
	free(module);
	counts.live--;
	return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	char entry[64];

	snprintf(entry, sizeof(entry), ".entry %s(", name);
	for (size_t i = 0; i < ARRAY_SIZE(module->functions); i++) {
		*function = &module->functions[i];
		if (!strcmp((*function)->name, name) &&
		    (!module->ptx || strstr(module->ptx, entry)))
			return CUDA_SUCCESS;
	}
	return CUDA_ERROR_NOT_FOUND;
}

static void run_launch(struct work *work)
{
	struct launch *launch = container_of(work, struct launch, work);
	u64 warps = (u64)launch->blocks * NP_SLICES_PER_BLOCK;
	struct np_slice *slices =
		(struct np_slice *)resolve(work->context, launch->slices, warps * sizeof(*slices));

	/* Backwards, since blocks run in no order. */
	for (u64 warp = min_u64(warps, launch->count); warp--;) {
		if (!slices[warp].length || slices[warp].length > NP_SLICE_BYTES)
			violation("a slice has %u bytes", slices[warp].length);
		launch->function->run_warp(work->context, &slices[warp]);
	}
}

static void run_scan(struct work *work)
{
	struct launch *launch = container_of(work, struct launch, work);
	struct np_scan_launch here = launch->scan;
	u64 bytes = here.shape.skew + here.shape.length;

	if ((here.now | here.before) % NP_SCAN_WORD)
		violation("a scan's words are not aligned");
	here.now =
		(uintptr_t)resolve(work->context, here.now + here.shape.skew, here.shape.length) -
		here.shape.skew;
	here.before =
		(uintptr_t)resolve(work->context, here.before, round_up_u64(bytes, NP_SCAN_WORD));
	here.changed = (uintptr_t)resolve(work->context, here.changed,
					  DIV_ROUND_UP(here.shape.length, here.shape.page_size));
	for (u64 thread = (u64)launch->blocks * NP_SCAN_THREADS; thread--;)
		np_scan_thread(&here, thread);
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
			unsigned int grid_z, unsigned int block_x, unsigned int block_y,
			unsigned int block_z, unsigned int shared_bytes, CUstream stream,
			void **parameters, void **extra)
{
	struct launch *launch;

	ENTER();
	if (function->module->context != current_context())
		return CUDA_ERROR_INVALID_HANDLE;
	if (!grid_x || block_x != NP_BLOCK_THREADS || grid_y * grid_z * block_y * block_z != 1)
		return CUDA_ERROR_INVALID_VALUE;
	launch = malloc(sizeof(*launch));
	if (!launch)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*launch = (struct launch){ .function = function, .blocks = grid_x };
	if (function->run_warp) {
		launch->slices = *(u64 *)parameters[0];
		launch->count = *(u32 *)parameters[1];
	} else {
		launch->scan = *(struct np_scan_launch *)parameters[0];
	}
	counts.launches++;
	counts.ordinary_launches += !find_stream(stream)->urgent;
	return enqueue(stream, &launch->work, function->run_warp ? run_launch : run_scan);
}

static void run_copy(struct work *work)
{
	struct copy *copy = container_of(work, struct copy, work);
	char *dst = resolve(work->context, copy->dst, copy->length);

	if (copy->src)
		memcpy(dst, resolve(work->context, copy->src, copy->length), copy->length);
	else
		memset(dst, copy->value, copy->length);
}

static CUresult enqueue_copy(CUstream stream, const struct copy *wanted)
{
	struct copy *copy;

	ENTER();
	copy = malloc(sizeof(*copy));
	if (!copy)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*copy = *wanted;
	return enqueue(stream, &copy->work, run_copy);
}

CUresult cuMemsetD8Async(CUdeviceptr dst, unsigned char value, size_t length, CUstream stream)
{
	return enqueue_copy(stream, &(struct copy){ .dst = dst, .length = length, .value = value });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dst, CUdeviceptr src, size_t length, CUstream stream)
{
	return enqueue_copy(stream, &(struct copy){ .dst = dst, .src = src, .length = length });
}
