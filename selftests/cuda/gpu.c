// SPDX-License-Identifier: MIT
#include "gpu.h"

CUcontext gpu_use(int ordinal)
{
	CUcontext context;

	CU(cuInit(0));
	CU(cuDevicePrimaryCtxRetain(&context, ordinal));
	CU(cuCtxPushCurrent(context));
	return context;
}

CUstream gpu_stream(void)
{
	CUstream stream;

	CU(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, 0));
	return stream;
}

struct area gpu_area(struct end *end, CUdeviceptr address, u64 length, u32 seed)
{
	struct netpath_region *region;

	CHECK_OK(netpath_region_register_device(end->ctx, address, length, &region, &rig_error));
	CHECK_EQ(netpath_region_device_address(region), address);
	CHECK(!netpath_region_host_address(region));
	return area_of(region, seed);
}

static void wait_until_over(void *stall)
{
	while (sem_wait(&((struct stall *)stall)->over))
		;
}

void stall_begin(struct stall *stall, CUstream stream)
{
	sem_init(&stall->over, 0, 0);
	CU(cuLaunchHostFunc(stream, wait_until_over, stall));
}

void stall_end(struct stall *stall)
{
	sem_post(&stall->over);
}
