// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <dlfcn.h>

#include "memory/cuda/driver.h"

#define LIBRARY "libcuda.so.1"

static const struct symbol {
	const char *name;
	size_t offset;
} symbols[] = {
#define SYMBOL(name, suffix, parameters) { #name suffix, offsetof(struct np_cuda, name) },
	NP_CUDA_FUNCTIONS(SYMBOL)
};

int np_cuda_load(struct np_cuda *cuda, struct netpath_error *err)
{
	void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
	u32 result;

	if (!library)
		return np_fail(err, -ENODEV,
			       "cannot load " LIBRARY
			       "; install the NVIDIA driver, or give the container a GPU");
	for (const struct symbol *symbol = symbols; symbol < symbols + ARRAY_SIZE(symbols);
	     symbol++) {
		void *function = dlsym(library, symbol->name);

		if (!function)
			return np_fail(err, -EOPNOTSUPP,
				       "the NVIDIA driver lacks %s; install release 515 or later",
				       symbol->name);
		memcpy((char *)cuda + symbol->offset, &function, sizeof(function));
	}
	result = cuda->cuInit(0);
	if (result)
		return np_fail(
			err, -ENODEV, "CUDA does not start: %s; %s", np_cuda_text(cuda, result),
			result == NP_CUDA_ERROR_NO_DEVICE ?
				"check CUDA_VISIBLE_DEVICES and nvidia-smi" :
				"check nvidia-smi, and do not fork a process that has used CUDA");
	return 0;
}

int np_cuda_errno(u32 result)
{
	switch (result) {
	case 0:
		return 0;
	case NP_CUDA_ERROR_INVALID_VALUE:
	case NP_CUDA_ERROR_INVALID_HANDLE:
		return -EINVAL;
	case NP_CUDA_ERROR_OUT_OF_MEMORY:
		return -ENOMEM;
	case NP_CUDA_ERROR_NOT_SUPPORTED:
		return -EOPNOTSUPP;
	default:
		return -EIO;
	}
}

const char *np_cuda_text(const struct np_cuda *cuda, u32 result)
{
	const char *text;

	return cuda->cuGetErrorString(result, &text) ? "unknown error" : text;
}

int np_cuda_check(const struct np_cuda *cuda, u32 result, const char *what,
		  struct netpath_error *err)
{
	if (!result)
		return 0;
	return np_fail(err, np_cuda_errno(result), "cannot %s: %s (CUDA error %u)", what,
		       np_cuda_text(cuda, result), result);
}

int np_gpu_of(const struct np_cuda *cuda, u64 address, struct netpath_error *err)
{
	u32 type = 0;
	int ordinal;

	if (cuda->cuPointerGetAttribute(&type, NP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) ||
	    type != NP_CU_MEMORYTYPE_DEVICE ||
	    cuda->cuPointerGetAttribute(&ordinal, NP_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address))
		return np_fail(err, -EFAULT, NP_NO_GPU_MEMORY, address);
	return ordinal;
}

int np_gpu_describe(const struct np_cuda *cuda, int ordinal, struct np_gpu_info *info,
		    struct netpath_error *err)
{
	int count = 0, exports = 0, ordering = 0;
	size_t memory;
	u32 result;

	*info = (struct np_gpu_info){ .ordinal = ordinal };
	cuda->cuDeviceGetCount(&count);
	if (ordinal >= count)
		return np_fail(
			err, -ENODEV,
			"there is no cuda:%d, since this process sees %d GPU%s; count from 0, within CUDA_VISIBLE_DEVICES",
			ordinal, count, count == 1 ? "" : "s");
	result = cuda->cuDeviceGet(&info->device, ordinal);
	if (!result)
		result = cuda->cuDeviceGetName(info->name, sizeof(info->name), info->device);
	if (!result)
		result = cuda->cuDeviceGetPCIBusId(info->pci_address, sizeof(info->pci_address),
						   info->device);
	if (!result)
		result = cuda->cuDeviceTotalMem(&memory, info->device);
	if (result)
		return np_cuda_check(cuda, result, "identify the GPU", err);

	for (char *at = info->pci_address; *at; at++)
		*at = (char)tolower(*at);
	cuda->cuDeviceGetAttribute(&exports, NP_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED,
				   info->device);
	cuda->cuDeviceGetAttribute(
		&ordering, NP_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING, info->device);
	info->memory = memory;
	info->orders_dma = ordering >= NP_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
	info->exports = exports;
	return 0;
}

int np_gpu_check_exports(const struct np_gpu_info *info, struct netpath_error *err)
{
	if (info->exports)
		return 0;
	return np_fail(
		err, -EOPNOTSUPP,
		"the driver exports no dma-bufs from cuda:%d (%s); use NVIDIA's open kernel modules and a data-centre or workstation GPU, or the tcp path",
		info->ordinal, info->name);
}
