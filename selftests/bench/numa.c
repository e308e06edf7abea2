// SPDX-License-Identifier: MIT
/*
 * The copy engine's bandwidth from each NUMA node to each, at 1 MiB and 64 MiB.
 * Caches hold the smaller size, so only the larger shows what a remote node costs.
 */
#include <dmaplane.h>
#include <err.h>
#include <fcntl.h>
#include <numa.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>

#define MIB	((size_t)1 << 20)
#define SAMPLES 3

struct buffer {
	uint32_t handle;
	size_t size;
	unsigned char *mem;
};

static int device;
static double sample_seconds = 0.2;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static struct buffer buffer_create(int node, size_t size)
{
	struct dmaplane_buf_create args = {
		.size = size,
		.flags = DMAPLANE_BUF_NODE_STRICT,
		.node = node,
	};
	void *mem;

	if (ioctl(device, DMAPLANE_IOC_BUF_CREATE, &args))
		err(1, "cannot allocate %zu MiB on node %d", size / MIB, node);
	if (args.placed_node != node)
		errx(1, "only %llu of %zu bytes lie on node %d", args.node_bytes, size, node);
	mem = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, device, (off_t)args.mmap_offset);
	if (mem == MAP_FAILED)
		err(1, "cannot map a buffer");
	return (struct buffer){ args.handle, size, mem };
}

static void buffer_destroy(const struct buffer *buf)
{
	struct dmaplane_buf_destroy args = { .handle = buf->handle };

	munmap(buf->mem, buf->size);
	ioctl(device, DMAPLANE_IOC_BUF_DESTROY, &args);
}

/* Copies at least once, and for at least @seconds. Returns bytes per second. */
static double sample(const struct buffer *dst, const struct buffer *src, double seconds)
{
	struct dmaplane_copy_entry entry = {
		.src_handle = src->handle,
		.dst_handle = dst->handle,
		.length = src->size,
	};
	struct dmaplane_copy copy = { .entries = (uintptr_t)&entry, .count = 1 };
	double start = now(), bytes = 0, elapsed;

	do {
		if (ioctl(device, DMAPLANE_IOC_COPY, &copy))
			err(1, "cannot copy");
		bytes += (double)src->size;
		elapsed = now() - start;
	} while (elapsed < seconds);
	return bytes / elapsed;
}

static int compare_rates(const void *a, const void *b)
{
	const double *x = a, *y = b;

	return (*x > *y) - (*x < *y);
}

static double measure(const struct buffer *src, int node)
{
	struct buffer dst = buffer_create(node, src->size);
	double rates[SAMPLES];

	for (int i = 0; i < SAMPLES; i++)
		rates[i] = sample(&dst, src, sample_seconds);
	if (memcmp(dst.mem, src->mem, src->size) != 0)
		errx(1, "the copy on node %d differs from its source", node);
	buffer_destroy(&dst);

	qsort(rates, SAMPLES, sizeof(*rates), compare_rates);
	return rates[SAMPLES / 2];
}

/* The next node after @node from which this process may take memory, or -1. */
static int next_node(int node)
{
	while (++node <= numa_max_node())
		if (numa_bitmask_isbitset(numa_all_nodes_ptr, node))
			return node;
	return -1;
}

static void print_row(int from, size_t size)
{
	struct buffer src = buffer_create(from, size);
	/* A node can have memory but no CPU that we may use. */
	int unpinned = numa_run_on_node(from);

	if (unpinned)
		numa_run_on_node(-1);
	memset(src.mem, 0xa5, size);

	printf("from %-4d", from);
	for (int to = next_node(-1); to >= 0; to = next_node(to))
		printf("%10.0f", measure(&src, to) / 1e6);
	puts(unpinned ? "  (on any CPU)" : "");
	fflush(stdout);
	buffer_destroy(&src);
}

static void print_matrix(size_t size)
{
	char label[16];

	printf("%zu MiB copies, MB/s\n%9s", size / MIB, "");
	for (int to = next_node(-1); to >= 0; to = next_node(to)) {
		snprintf(label, sizeof(label), "to %d", to);
		printf("%10s", label);
	}
	putchar('\n');
	for (int from = next_node(-1); from >= 0; from = next_node(from))
		print_row(from, size);
}

int main(int argc, char **argv)
{
	char *end = NULL;

	if (argc > 1)
		sample_seconds = strtod(argv[1], &end);
	if (argc > 2 || (end && *end) || !(sample_seconds > 0 && sample_seconds <= 60)) {
		fprintf(stderr,
			"usage: numa [SECONDS]\n\n"
			"Each rate is the median of %d samples of SECONDS (0.2; at most 60),\n"
			"taken by one thread on a CPU of the source's node.\n",
			SAMPLES);
		return 2;
	}
	if (numa_available() < 0)
		errx(1, "this kernel has no NUMA support");
	device = open("/dev/dmaplane", O_RDWR | O_CLOEXEC);
	if (device < 0)
		err(1, "cannot open /dev/dmaplane");

	print_matrix(MIB);
	putchar('\n');
	print_matrix(64 * MIB);
	return 0;
}
