/* SPDX-License-Identifier: MIT */
/*
 * A test double of the CUDA driver, with two GPUs. It proves nothing about hardware.
 *
 * It holds its callers to what NVIDIA documents, and to nothing more lenient:
 *  - calls need a current context, and memory, streams and events belong to one;
 *  - the CPU cannot touch device addresses, nor a kernel anything but device and
 *    pinned memory;
 *  - only ordinary memory can be registered, and the GPU sees it at another address;
 *  - allocations are aligned to 256 bytes only, and exports must be whole pages;
 *  - work runs later, on its stream's thread, and reads its inputs only then;
 *  - a copy stays within one mapping, and only one across PCIe runs without an SM;
 *  - freeing memory and loading or unloading a module wait for all that the context was given;
 *  - while a graph is being captured, only a thread in relaxed mode may allocate, free or wait,
 *    and nobody may use the default stream if the capturing one blocks on it.
 * What the real driver leaves undefined aborts the process.
 *
 * Where dmaplane has a BAR, it stands for BAR1, and exports are dma-bufs of it.
 *
 * $CUDA_DOUBLE lists departures from that:
 *   busy        as with cuda_double_busy(1000)
 *   old_dma     as on Ampere, only a new launch is sure to see what a NIC has written
 *   no_export   the GPUs export nothing
 *   small_bar   they claim to export even without dmaplane, with 256 MiB of free BAR1
 *   static_bar  they have 181 GiB, all mapped in 256 GiB of BAR1, as from driver 580 on:
 *               NVML counts allocations as BAR1 in use. Exports are plain files
 *   max_export=BYTES  larger exports are refused; by default, those from 128 GiB
 *   lose_dma    a dma-buf is other memory than the GPU's, as behind a faulty IOMMU
 */
#ifndef CUDA_DOUBLE_CONTROL_H
#define CUDA_DOUBLE_CONTROL_H

#include <stdbool.h>

struct cuda_double_counts {
	long launches; /* of any kernel */
	long executors; /* launches of the resident one */
	long special_executors; /* those that NVRTC has compiled */
	long tasks; /* that the executors have finished */
	long engine_copies;
	long most_queued; /* on one stream at once */
	long ordinary_launches; /* on a stream that blocks, or lacks the highest priority */
	long allocations; /* of device or pinned memory, and frees, which synchronise */
	long waits; /* for a whole stream */
	long pins; /* of the application's host memory, and unpins, which can all synchronise */
	long pins_on_workers; /* those of them on threads that are named as the library's workers */
	long live; /* allocations, streams, events, modules and context references */
	unsigned long long device_bytes; /* that are allocated or mapped */
};

struct cuda_double_counts cuda_double_counts(void);

/* While paused, no stream starts anything, and an executor stands still. */
void cuda_double_pause(bool paused);

/*
 * As beside a model whose kernels fill the GPU, and last so long each: work that needs an SM
 * starts only when one of them ends, whatever its priority. 0 is an idle GPU.
 */
#define CUDA_DOUBLE_FOR_GOOD (~0U)
void cuda_double_busy(unsigned int microseconds);

/* From now on all work fails, as after a kernel's fault. */
void cuda_double_fault(void);

#endif
