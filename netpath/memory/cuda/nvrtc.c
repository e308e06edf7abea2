// SPDX-License-Identifier: MIT
#include <dlfcn.h>
#include <stdio.h>

#include "memory/cuda/nvrtc.h"

/* First the one that the process has already, as it does with PyTorch. It stays loaded. */
static void *find_library(void)
{
	static const char *const names[] = { "libnvrtc.so.13", "libnvrtc.so.12",
					     "libnvrtc.so.11.2" };
	const char *chosen = secure_getenv("NETPATH_NVRTC");
	void *library = NULL;

	if (chosen)
		return *chosen ? dlopen(chosen, RTLD_NOW) : NULL;
	for (size_t i = 0; i < ARRAY_SIZE(names) && !library; i++)
		library = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
	for (size_t i = 0; i < ARRAY_SIZE(names) && !library; i++)
		library = dlopen(names[i], RTLD_NOW);
	return library;
}

static bool load(struct np_nvrtc *nvrtc)
{
	void *library = find_library();
	bool complete = library;

#define FIND(name, parameters) \
	complete = complete && (nvrtc->name = (typeof(nvrtc->name))dlsym(library, #name));
	NP_NVRTC_FUNCTIONS(FIND)
	return complete;
}

void *np_nvrtc_compile(const char *source, const char *header, int architecture,
		       struct netpath_error *err)
{
	const char *header_name = "header";
	struct _nvrtcProgram *program;
	struct np_nvrtc nvrtc;
	char target[32], *cubin = NULL;
	const char *option = target;
	size_t size;
	u32 result;

	if (!load(&nvrtc)) {
		np_error_set(err, -ENOENT, "NVRTC is not found; name its library in NETPATH_NVRTC");
		return NULL;
	}
	snprintf(target, sizeof(target), "--gpu-architecture=sm_%d", architecture);
	if (nvrtc.nvrtcCreateProgram(&program, source, "netpath.cu", 1, &header, &header_name)) {
		np_fail_nomem(err);
		return NULL;
	}
	result = nvrtc.nvrtcCompileProgram(program, 1, &option) ?:
			 nvrtc.nvrtcGetCUBINSize(program, &size);
	if (!result)
		cubin = malloc(size);
	if (!cubin || nvrtc.nvrtcGetCUBIN(program, cubin)) {
		np_error_set(
			err, -EOPNOTSUPP,
			"NVRTC fails for sm_%d with error %u; use a release that knows the GPU",
			architecture, result);
		free(cubin);
		cubin = NULL;
	}
	nvrtc.nvrtcDestroyProgram(&program);
	return cubin;
}
