// SPDX-License-Identifier: MIT
/*
 * The GPU's entry points. clang turns them into PTX without the CUDA toolkit, and
 * the driver compiles that for the GPU at hand.
 */
#include "kernels.h"
#include "scan_kernel.h"

#define KERNEL extern "C" __attribute__((global, launch_bounds(NP_BLOCK_THREADS))) void

#define thread_index() __nvvm_read_ptx_sreg_tid_x()
#define block_index()  __nvvm_read_ptx_sreg_ctaid_x()

/*
 * Fetch this warp's slice, if it has one. The list lies in host memory, so the
 * block reads its share in one piece rather than cross PCIe for each warp.
 */
NP_ON_GPU bool fetch(const struct np_slice *slices, unsigned int count, struct np_slice *slice)
{
	static __attribute__((shared))
	np_word share[NP_SLICES_PER_BLOCK * sizeof(*slice) / sizeof(np_word)];
	unsigned int first = block_index() * NP_SLICES_PER_BLOCK, warp = thread_index() / NP_WARP;

	/* The list has room for whole blocks. */
	if (thread_index() < sizeof(share) / sizeof(np_word))
		share[thread_index()] = ((const np_word *)(slices + first))[thread_index()];
	__syncthreads();
	*slice = ((const struct np_slice *)share)[warp];
	return first + warp < count;
}

KERNEL netpath_copy(const struct np_slice *slices, unsigned int count)
{
	struct np_slice slice;

	if (fetch(slices, count, &slice))
		np_slice_copy(&slice, thread_index() % NP_WARP);
}

KERNEL netpath_checksum(struct np_slice *slices, unsigned int count)
{
	unsigned int lane = thread_index() % NP_WARP, remainder;
	struct np_slice slice;

	if (!fetch(slices, count, &slice))
		return;
	remainder = np_slice_checksum(&slice, lane);
	for (int distance = NP_WARP / 2; distance; distance /= 2)
		remainder ^= __nvvm_shfl_sync_bfly_i32(~0U, remainder, distance, NP_WARP - 1);
	if (!lane)
		slices[block_index() * NP_SLICES_PER_BLOCK + thread_index() / NP_WARP].remainder =
			remainder;
}

KERNEL netpath_scan(struct np_scan_launch scan)
{
	np_scan_thread(&scan, 1ULL * block_index() * NP_SCAN_THREADS + thread_index());
}
