// SPDX-License-Identifier: MIT
/* The double of NVML, which tells the size of BAR1. */
#include <nvml.h>

#include "bar.h"

static _Atomic int users;

nvmlReturn_t nvmlInit(void)
{
	users++;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void)
{
	if (users-- <= 0)
		abort();
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *address, nvmlDevice_t *gpu)
{
	*gpu = (nvmlDevice_t)&users;
	return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t gpu, nvmlBAR1Memory_t *bar1)
{
	struct dmaplane_provider_info bar = describe_bar();

	*bar1 = (nvmlBAR1Memory_t){ .bar1Total = bar.size,
				    .bar1Free = bar.free,
				    .bar1Used = bar.size - bar.free };
	return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}
