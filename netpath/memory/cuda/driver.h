/* SPDX-License-Identifier: MIT */
/*
 * The part of the CUDA driver API that netpath uses. It is declared here and
 * found with dlopen(), so that building needs no toolkit and running no driver.
 * selftests/cuda/abi_test.c holds it against NVIDIA's header.
 */
#ifndef NP_CUDA_DRIVER_H
#define NP_CUDA_DRIVER_H

#include "base/error.h"

struct CUctx_st;
struct CUmod_st;
struct CUfunc_st;
struct CUstream_st;
struct CUevent_st;

/* Each is NVIDIA's name behind NP_. */
enum {
	NP_CUDA_ERROR_INVALID_VALUE = 1,
	NP_CUDA_ERROR_OUT_OF_MEMORY = 2,
	NP_CUDA_ERROR_NO_DEVICE = 100,
	NP_CUDA_ERROR_INVALID_HANDLE = 400,
	NP_CUDA_ERROR_NOT_READY = 600,
	NP_CUDA_ERROR_NOT_SUPPORTED = 801,
	NP_CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906,

	NP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
	NP_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
	NP_CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING = 118,
	NP_CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED = 124,
	NP_CU_EVENT_DISABLE_TIMING = 2,
	NP_CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER = 100,
	NP_CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD = 1,
	NP_CU_MEMHOSTALLOC_DEVICEMAP = 2,
	NP_CU_MEMHOSTREGISTER_DEVICEMAP = 2,
	NP_CU_MEMORYTYPE_DEVICE = 2,
	NP_CU_POINTER_ATTRIBUTE_CONTEXT = 1,
	NP_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
	NP_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
	NP_CU_POINTER_ATTRIBUTE_ACCESS_FLAGS = 16,
	NP_CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE = 3,
	NP_CU_STREAM_CAPTURE_MODE_RELAXED = 2,
	NP_CU_STREAM_NON_BLOCKING = 1,
	NP_CU_STREAM_PER_THREAD = 2,
};

/* Name, version suffix of the symbol, parameters. NVIDIA's enums are unsigned. */
/* clang-format off */
#define NP_CUDA_FUNCTIONS(F)                                                                      \
	F(cuInit, "", (u32 flags))                                                                \
	F(cuGetErrorString, "", (u32 result, const char **text))                                  \
	F(cuDeviceGetCount, "", (int *count))                                                     \
	F(cuDeviceGet, "", (int *device, int ordinal))                                            \
	F(cuDeviceGetName, "", (char *name, int capacity, int device))                            \
	F(cuDeviceGetPCIBusId, "", (char *address, int capacity, int device))                     \
	F(cuDeviceTotalMem, "_v2", (size_t *size, int device))                                    \
	F(cuDeviceGetAttribute, "", (int *value, u32 attribute, int device))                      \
	F(cuDevicePrimaryCtxRetain, "", (struct CUctx_st **context, int device))                  \
	F(cuDevicePrimaryCtxRelease, "_v2", (int device))                                         \
	F(cuCtxGetCurrent, "", (struct CUctx_st **context))                                       \
	F(cuCtxGetDevice, "", (int *device))                                                      \
	F(cuCtxPushCurrent, "_v2", (struct CUctx_st *context))                                    \
	F(cuCtxPopCurrent, "_v2", (struct CUctx_st **context))                                    \
	F(cuCtxGetStreamPriorityRange, "", (int *least, int *greatest))                           \
	F(cuThreadExchangeStreamCaptureMode, "", (u32 *mode))                                     \
	F(cuModuleLoadData, "", (struct CUmod_st **module, const void *image))                    \
	F(cuModuleUnload, "", (struct CUmod_st *module))                                          \
	F(cuModuleGetFunction, "", (struct CUfunc_st **, struct CUmod_st *, const char *name))    \
	F(cuLaunchKernel, "",                                                                     \
	  (struct CUfunc_st *, u32 grid_x, u32 grid_y, u32 grid_z, u32 block_x, u32 block_y,      \
	   u32 block_z, u32 shared_bytes, struct CUstream_st *, void **parameters, void **extra)) \
	F(cuMemGetInfo, "_v2", (size_t *free, size_t *total))                                     \
	F(cuMemAlloc, "_v2", (u64 *address, size_t size))                                         \
	F(cuMemFree, "_v2", (u64 address))                                                        \
	F(cuMemHostAlloc, "", (void **addr, size_t size, u32 flags))                              \
	F(cuMemFreeHost, "", (void *addr))                                                        \
	F(cuMemHostRegister, "_v2", (void *addr, size_t size, u32 flags))                         \
	F(cuMemHostUnregister, "", (void *addr))                                                  \
	F(cuMemHostGetDevicePointer, "_v2", (u64 *address, void *addr, u32 flags))                \
	F(cuMemsetD8Async, "", (u64 address, u8 value, size_t size, struct CUstream_st *))        \
	F(cuMemcpyAsync, "", (u64 dst, u64 src, size_t size, struct CUstream_st *))               \
	F(cuMemGetAddressRange, "_v2", (u64 *base, size_t *size, u64 address))                    \
	F(cuMemGetHandleForAddressRange, "",                                                      \
	  (void *handle, u64 address, size_t size, u32 type, u64 flags))                          \
	F(cuPointerGetAttribute, "", (void *value, u32 attribute, u64 address))                   \
	F(cuStreamCreateWithPriority, "", (struct CUstream_st **, u32 flags, int priority))       \
	F(cuStreamDestroy, "_v2", (struct CUstream_st *))                                         \
	F(cuStreamSynchronize, "", (struct CUstream_st *))                                        \
	F(cuStreamQuery, "", (struct CUstream_st *))                                              \
	F(cuStreamIsCapturing, "", (struct CUstream_st *, u32 *status))                           \
	F(cuEventCreate, "", (struct CUevent_st **, u32 flags))                                   \
	F(cuEventDestroy, "_v2", (struct CUevent_st *))                                           \
	F(cuEventRecord, "", (struct CUevent_st *, struct CUstream_st *))                         \
	F(cuEventQuery, "", (struct CUevent_st *))
/* clang-format on */

struct np_cuda {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define NP_CUDA_MEMBER(name, suffix, parameters) u32(*name) parameters;
	NP_CUDA_FUNCTIONS(NP_CUDA_MEMBER)
};

/* Load and initialise the driver. It stays loaded, since it cannot be unloaded safely. */
int np_cuda_load(struct np_cuda *cuda, struct netpath_error *err);

/* A CUresult as 0 or a negative errno. */
int np_cuda_errno(u32 result);
const char *np_cuda_text(const struct np_cuda *cuda, u32 result);

/* 0 if @result is success; else fail with "cannot @what: ...". */
int np_cuda_check(const struct np_cuda *cuda, u32 result, const char *what,
		  struct netpath_error *err);

#define NP_PCI_ADDRESS 32

/* What is known of a GPU without a context on it. */
struct np_gpu_info {
	int ordinal;
	int device;
	char name[96];
	char pci_address[NP_PCI_ADDRESS]; /* as sysfs spells it */
	u64 memory; /* bytes */
	bool exports;
	bool orders_dma; /* a kernel that is already running sees what a NIC has written */
};

#define NP_NO_GPU_MEMORY \
	"there is no GPU memory at %#llx; check the address and the length, and register host memory as such"

/* The ordinal of the GPU that has @address. It needs no current context. */
int np_gpu_of(const struct np_cuda *cuda, u64 address, struct netpath_error *err);

int np_gpu_describe(const struct np_cuda *cuda, int ordinal, struct np_gpu_info *info,
		    struct netpath_error *err);

/* Whether the driver exports this GPU's memory as dma-bufs, or why not. */
int np_gpu_check_exports(const struct np_gpu_info *info, struct netpath_error *err);

#endif
