// SPDX-License-Identifier: MIT
#include <dlfcn.h>

#include "memory/cuda/bar1.h"

void np_nvml_open(struct np_nvml *nvml, const struct np_gpu_info *info)
{
	void *library = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_LOCAL);
	u32 (*find)(const char *pci_address, void **gpu);
	u32 (*init)(void);

	*nvml = (struct np_nvml){};
	if (!library)
		return;
	init = dlsym(library, "nvmlInit_v2");
	find = dlsym(library, "nvmlDeviceGetHandleByPciBusId_v2");
	nvml->get_bar1 = dlsym(library, "nvmlDeviceGetBAR1MemoryInfo");
	nvml->shut_down = dlsym(library, "nvmlShutdown");
	if (!init || !find || !nvml->get_bar1 || !nvml->shut_down || init())
		return;
	if (find(info->pci_address, &nvml->gpu)) {
		nvml->gpu = NULL;
		nvml->shut_down();
	}
}

void np_nvml_close(struct np_nvml *nvml)
{
	if (nvml->gpu)
		nvml->shut_down();
}

bool np_bar1_read(const struct np_nvml *nvml, struct np_bar1 *bar1)
{
	return nvml->gpu && !nvml->get_bar1(nvml->gpu, bar1) && bar1->total;
}
