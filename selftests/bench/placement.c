// SPDX-License-Identifier: MIT
/*
 * Placement of shuffled 4 KiB fragments on a GPU, against one cuMemcpyDtoDAsync()
 * of as many bytes. Both are timed on the GPU, and on the host from the call until
 * the end is known. Rounds alternate, and move on through memory that no cache holds.
 */
#include <cuda.h>
#include <stdio.h>

#include "measure.h"
#include "memory/cuda/gpu.h"

#define FRAGMENT (4 * KiB)
#define MEMORY	 (1024 * MiB)
#define ROUNDS	 101

enum timing {
	PLACE_ON_GPU,
	COPY_ON_GPU,
	PLACE_ON_HOST,
	COPY_ON_HOST,
	TIMINGS
};

static struct np_device device;
static struct np_buffer pool, region;
static struct np_copier *copier;
static CUevent started, ended;

static void describe(struct np_job *job, u64 first, u64 count, u64 skew)
{
	job->count = 0;
	/* Odd factors permute the fragments. */
	for (u64 i = first; i < first + count; i++)
		MUST(np_job_add(job, &(struct np_copy){ &pool, &region,
							i * 40503 * FRAGMENT % MEMORY + skew,
							i * 7919 * FRAGMENT % MEMORY, FRAGMENT }));
}

static void copy_plainly(u64 first, u64 count)
{
	u64 offset = first * FRAGMENT % MEMORY;

	MUST(cuMemcpyDtoDAsync(region.device_address + offset, pool.device_address + offset,
			       count * FRAGMENT, copier->stream));
}

static void launch_again(u32 count)
{
	void *parameters[] = { &copier->slices, &count };

	MUST(cuLaunchKernel(copier->gpu->copy_kernel, count / NP_SLICES_PER_BLOCK, 1, 1,
			    NP_BLOCK_THREADS, 1, 1, 0, copier->stream, parameters, NULL));
}

/* Empties the cache, and keeps the GPU busy while the timed work is queued behind it. */
static void start_gpu_clock(void)
{
	MUST(cuMemsetD8Async(region.device_address, 1, MEMORY / 4, copier->stream));
	MUST(cuEventRecord(started, copier->stream));
}

static void await_stream(void)
{
	MUST(cuEventRecord(ended, copier->stream));
	while (cuEventQuery(ended) == CUDA_ERROR_NOT_READY)
		;
}

static double read_gpu_clock(void)
{
	float milliseconds;

	await_stream();
	MUST(cuEventElapsedTime(&milliseconds, started, ended));
	return milliseconds * 1000;
}

static void run_round(struct np_job *job, u32 round, u64 count, u64 skew, double us[][ROUNDS])
{
	u64 before;

	describe(job, round * count, count, skew);
	before = np_now();
	MUST(np_batch_copy(copier, job));
	us[PLACE_ON_HOST][round] = (double)(np_now() - before) / 1000;

	before = np_now();
	copy_plainly(round * count, count);
	await_stream();
	us[COPY_ON_HOST][round] = (double)(np_now() - before) / 1000;

	start_gpu_clock();
	launch_again(count);
	us[PLACE_ON_GPU][round] = read_gpu_clock();

	start_gpu_clock();
	copy_plainly(round * count, count);
	us[COPY_ON_GPU][round] = read_gpu_clock();
}

static void measure(u64 count, u64 skew)
{
	struct np_job job = { .device = &device };
	double us[TIMINGS][ROUNDS], median[TIMINGS];

	for (u32 round = 0; round < ROUNDS; round++)
		run_round(&job, round, count, skew, us);
	for (u32 timing = 0; timing < TIMINGS; timing++)
		median[timing] = median_of(us[timing], ROUNDS);
	printf("%9llu %4llu  %8.1f %8.1f %5.2f  %8.1f %8.1f %5.2f\n", count, skew,
	       median[PLACE_ON_GPU], median[COPY_ON_GPU],
	       median[COPY_ON_GPU] / median[PLACE_ON_GPU], median[PLACE_ON_HOST],
	       median[COPY_ON_HOST], median[COPY_ON_HOST] / median[PLACE_ON_HOST]);
	np_job_free(&job);
}

/* Zeros can move faster than data does. */
static void fill_pool(void)
{
	struct np_job job = { .device = &device };

	for (u64 i = 0; i < copier->bounce.size; i++)
		copier->bounce.addr[i] = (char)random();
	for (u64 at = 0; at < MEMORY; at += copier->bounce.size)
		MUST(np_job_add(&job, &(struct np_copy){ &copier->bounce, &pool, 0, at,
							 copier->bounce.size }));
	MUST(np_batch_copy(copier, &job));
	np_job_free(&job);
}

int main(void)
{
	struct np_gpu *gpu;

	MUST(np_device_open(&device, "cuda", &error));
	device.export = NP_EXPORT_NEVER;
	MUST(np_buffer_alloc(&pool, &device, MEMORY + FRAGMENT, NP_FOR_REGION, &error));
	MUST(np_buffer_alloc(&region, &device, MEMORY, NP_FOR_REGION, &error));
	/* Its thread gets no job, so its stream and lists are ours. */
	gpu = device.data;
	copier = gpu->copiers;
	MUST(np_gpu_enter(gpu));
	MUST(cuEventCreate(&started, 0));
	MUST(cuEventCreate(&ended, 0));
	fill_pool();

	printf("%s, medians of %d, in microseconds\n", gpu->info.name, ROUNDS);
	printf("%16s%-25s%s\n", "", "timed on the GPU", "timed on the host");
	puts("fragments skew     place     copy ratio     place     copy ratio");
	for (u64 count = 256; count <= NP_MAX_SLICES; count *= 4) {
		measure(count, 0);
		measure(count, 5);
	}
	np_gpu_leave(gpu);
	np_buffer_free(&pool);
	np_buffer_free(&region);
	np_device_close(&device);
	return EXIT_SUCCESS;
}
