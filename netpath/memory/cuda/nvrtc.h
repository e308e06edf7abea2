/* SPDX-License-Identifier: MIT */
/* NVIDIA's run-time compiler, found with dlopen(). selftests/cuda/abi_test.c checks these. */
#ifndef NP_CUDA_NVRTC_H
#define NP_CUDA_NVRTC_H

#include "base/error.h"

struct _nvrtcProgram; /* NOLINT(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* clang-format off */
#define NP_NVRTC_FUNCTIONS(F)                                                                 \
	F(nvrtcCreateProgram, (struct _nvrtcProgram **, const char *source, const char *name, \
			       int nr_headers, const char *const *, const char *const *))     \
	F(nvrtcCompileProgram, (struct _nvrtcProgram *, int nr_options, const char *const *)) \
	F(nvrtcGetCUBINSize, (struct _nvrtcProgram *, size_t *size))                          \
	F(nvrtcGetCUBIN, (struct _nvrtcProgram *, char *cubin))                               \
	F(nvrtcDestroyProgram, (struct _nvrtcProgram **))
/* clang-format on */

struct np_nvrtc {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define NP_NVRTC_MEMBER(name, parameters) u32(*name) parameters;
	NP_NVRTC_FUNCTIONS(NP_NVRTC_MEMBER)
};

/*
 * Machine code for @architecture, such as 90, for the caller to free. Unlike PTX, that
 * also loads into a driver that is older than the compiler. @source may include @header
 * as "header".
 */
void *np_nvrtc_compile(const char *source, const char *header, int architecture,
		       struct netpath_error *err);

#endif
