// SPDX-License-Identifier: MIT
/*
 * sampler FILE PERIOD_NS COMMAND...: a profile by the clock of CPU 0, since the VM has neither
 * perf nor counters. FILE gets a line for each sample in user space, of any thread but the first:
 * the offset in the executable, or -1 for one in a shared library.
 *
 * sampler MILLIONS: a command that runs that many million instructions, to calibrate with.
 */
#include <err.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* It is read only at the end, so that the sampler does not run beside the command. */
#define RING_BYTES (128 << 20)

struct sample {
	struct perf_event_header header;
	uint64_t ip;
	uint32_t pid, tid;
};

struct mapping {
	struct perf_event_header header;
	uint32_t pid, tid;
	uint64_t address, length, offset;
};

/* The kernel is sampled too, so that every sample costs the same. */
static struct perf_event_mmap_page *open_ring(uint64_t period_ns)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_CPU_CLOCK,
		.sample_period = period_ns,
		.sample_type = PERF_SAMPLE_IP | PERF_SAMPLE_TID,
		.disabled = 1,
		.enable_on_exec = 1,
		.inherit = 1,
		.mmap = 1,
	};
	int fd = (int)syscall(SYS_perf_event_open, &attr, 0, 0, -1, PERF_FLAG_FD_CLOEXEC);
	void *ring;

	if (fd < 0)
		err(1, "perf_event_open");
	ring = mmap(NULL, getpagesize() + RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (ring == MAP_FAILED)
		err(1, "mmap");
	return ring;
}

static void print_samples(const struct perf_event_mmap_page *ring, FILE *file)
{
	const char *at = (const char *)ring + ring->data_offset, *end = at + ring->data_head;
	const struct mapping *text = NULL;

	if (ring->data_head > RING_BYTES - 4096)
		errx(1, "there are too many samples; give a longer period");
	while (at < end) {
		const struct sample *sample = (const void *)at;
		uint32_t type = sample->header.type;
		bool in_user = (sample->header.misc & PERF_RECORD_MISC_CPUMODE_MASK) ==
			       PERF_RECORD_MISC_USER;

		if (type == PERF_RECORD_THROTTLE)
			errx(1,
			     "the kernel left samples out; set kernel.perf_cpu_time_max_percent=0");
		if (type == PERF_RECORD_MMAP && !text)
			text = (const void *)at;
		if (type == PERF_RECORD_SAMPLE && in_user && text && sample->tid != sample->pid) {
			uint64_t within = sample->ip - text->address;

			fprintf(file, "%lld\n",
				within < text->length ? (long long)(within + text->offset) : -1);
		}
		at += sample->header.size;
	}
}

static void *spin(void *millions)
{
	uint64_t turns = strtoull(millions, NULL, 10) * 1000000 / 2;

	asm volatile("1: dec %0; jg 1b" : "+r"(turns) : : "cc");
	return NULL;
}

int main(int argc, char **argv)
{
	struct perf_event_mmap_page *ring;
	pthread_t spinner;
	pid_t child;
	FILE *file;
	int status;

	if (argc == 2)
		return pthread_create(&spinner, NULL, spin, argv[1]) || pthread_join(spinner, NULL);
	if (argc < 4)
		errx(2, "usage: sampler FILE PERIOD_NS COMMAND..., or sampler MILLIONS");
	file = fopen(argv[1], "we");
	if (!file)
		err(1, "%s", argv[1]);
	ring = open_ring(strtoull(argv[2], NULL, 10));
	child = fork();
	if (!child) {
		execvp(argv[3], argv + 3);
		err(1, "%s", argv[3]);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status)
		errx(1, "%s failed", argv[3]);
	print_samples(ring, file);
	if (fclose(file))
		err(1, "%s", argv[1]);
	return 0;
}
