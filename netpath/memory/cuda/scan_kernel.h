/* SPDX-License-Identifier: MIT */
/*
 * What each GPU thread of a scan does. This is plain C: NVRTC compiles it alone for
 * one shape of region, clang for any, and the tests for a CPU.
 *
 * A warp takes one tile of the region, and compares it with the copy in aligned words.
 */
#ifndef NP_CUDA_SCAN_KERNEL_H
#define NP_CUDA_SCAN_KERNEL_H

#if defined(__CUDACC_RTC__)
#define NP_SCAN_FUNCTION static __device__ __forceinline__
#define NP_SCAN_ALIGNED	 __align__(16)
#define NP_SCAN_UNROLL	 _Pragma("unroll")
#define NP_SCAN_GLOBAL
#else
#include "kernels.h"

#define NP_SCAN_FUNCTION NP_ON_GPU
#define NP_SCAN_ALIGNED	 __attribute__((aligned(16)))
#define NP_SCAN_UNROLL	 NP_UNROLL_FULLY
#define NP_SCAN_GLOBAL	 NP_GLOBAL
#endif

#define NP_SCAN_WORD	16ULL /* bytes; no page is smaller */
#define NP_SCAN_LANES	32U
#define NP_SCAN_TURNS	4U
#define NP_SCAN_THREADS 256U
#define NP_SCAN_BLOCK	(NP_SCAN_THREADS * NP_SCAN_TURNS * NP_SCAN_WORD)

struct np_scan_shape {
	unsigned long long skew; /* bytes of the first word that lie before the region */
	unsigned long long length;
	unsigned long long page_size;
};

struct np_scan_launch {
	unsigned long long now; /* the first word of the region */
	unsigned long long before; /* and of the copy */
	unsigned long long changed; /* in host memory */
	struct np_scan_shape shape;
};

struct NP_SCAN_ALIGNED np_scan_word {
	unsigned long long low;
	unsigned long long high;
};

/* NOLINTBEGIN(performance-no-int-to-ptr) */
#define np_scan_word_at(address) (*(NP_SCAN_GLOBAL struct np_scan_word *)(address))

/* Mark the pages in which the word at @at differs; each only once in a row, to spare PCIe. */
NP_SCAN_FUNCTION void np_scan_mark(const struct np_scan_launch *scan, unsigned long long at,
				   struct np_scan_word difference, unsigned long long *marked)
{
	unsigned long long first = at + NP_SCAN_WORD, last = 0;

	for (unsigned int i = 0; i < NP_SCAN_WORD; i++) {
		unsigned long long half = i < 8 ? difference.low : difference.high;

		if (half >> i % 8 * 8 & 0xff && at + i - scan->shape.skew < scan->shape.length) {
			first = first < at + i ? first : at + i;
			last = at + i;
		}
	}
	if (first > last)
		return;
	first = (first - scan->shape.skew) / scan->shape.page_size;
	last = (last - scan->shape.skew) / scan->shape.page_size;
	if (first != *marked)
		*(NP_SCAN_GLOBAL unsigned char *)(scan->changed + first) = 1;
	if (last != first)
		*(NP_SCAN_GLOBAL unsigned char *)(scan->changed + last) = 1;
	*marked = last;
}

/* All its loads are under way before it looks at the first. */
NP_SCAN_FUNCTION void np_scan_thread(const struct np_scan_launch *scan, unsigned long long thread)
{
	const unsigned long long stride = NP_SCAN_LANES * NP_SCAN_WORD;
	unsigned long long start = thread / NP_SCAN_LANES * NP_SCAN_TURNS * stride +
				   thread % NP_SCAN_LANES * NP_SCAN_WORD;
	unsigned long long end = scan->shape.skew + scan->shape.length, marked = ~0ULL;
	struct np_scan_word now[NP_SCAN_TURNS] = {}, before[NP_SCAN_TURNS] = {};

	NP_SCAN_UNROLL
	for (unsigned int turn = 0; turn < NP_SCAN_TURNS; turn++) {
		unsigned long long at = start + turn * stride;

		if (at < end) {
			now[turn].low = np_scan_word_at(scan->now + at).low;
			now[turn].high = np_scan_word_at(scan->now + at).high;
			before[turn].low = np_scan_word_at(scan->before + at).low;
			before[turn].high = np_scan_word_at(scan->before + at).high;
		}
	}
	NP_SCAN_UNROLL
	for (unsigned int turn = 0; turn < NP_SCAN_TURNS; turn++) {
		struct np_scan_word difference = { now[turn].low ^ before[turn].low,
						   now[turn].high ^ before[turn].high };
		unsigned long long at = start + turn * stride;

		if (!difference.low && !difference.high)
			continue;
		np_scan_word_at(scan->before + at).low = now[turn].low;
		np_scan_word_at(scan->before + at).high = now[turn].high;
		np_scan_mark(scan, at, difference, &marked);
	}
}
/* NOLINTEND(performance-no-int-to-ptr) */

#endif
