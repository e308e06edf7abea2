// SPDX-License-Identifier: MIT
/*
 * growth [RUNS]: time and memory with ten times the bytes, the descriptors and the
 * peers, on the tcp path over loopback. Each run is a new process that has both ends.
 * Memory is its peak resident size, less the regions and the caller's descriptors.
 * The last column is its CPU time in IDLE_MS with nothing to do.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/client.h"

#define MAX_RUNS 99
#define IDLE_MS	 300
#define REGION	 (512 * MiB)

/* Each of @peers gets one write of @descs scattered blocks. With @lanes, it is read back too. */
struct load {
	uint64_t peers;
	uint64_t descs;
	uint64_t block;
	uint32_t lanes;
};

struct cost {
	double milliseconds;
	double kibs;
	double idle_us;
};

struct end {
	struct netpath_ctx *ctx;
	struct netpath_region *region;
};

static void *touched(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static double peak_kibs(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (double)usage.ru_maxrss;
}

/* The last ticks of the peers run out first. */
static double cpu_us_while_idle(void)
{
	clock_t before;

	usleep(IDLE_MS * 1000);
	before = clock();
	usleep(IDLE_MS * 1000);
	return (double)(clock() - before);
}

static void open_end(struct end *end, void *memory, uint32_t lanes)
{
	struct netpath_ctx_opts opts = { .size = sizeof(opts), .lanes = lanes ?: 1 };

	check(netpath_ctx_create(&opts, &end->ctx, &error));
	check(netpath_region_register(end->ctx, memory, REGION, &end->region, &error));
}

static void run(struct load load, struct cost *cost)
{
	struct netpath_desc *descs = touched(load.descs * sizeof(*descs));
	void *source = touched(REGION), *destination = touched(REGION);
	uint64_t slots = REGION / load.block;
	double before = peak_kibs(), started;
	struct netpath_remote_key *key;
	struct end near, far;

	open_end(&near, source, load.lanes);
	open_end(&far, destination, load.lanes);
	check(netpath_listen(far.ctx, "127.0.0.1:0", &error));
	key = share(far.region);
	/* Prime factors permute the blocks. A longer transfer goes round the region again. */
	for (uint64_t i = 0; i < load.descs; i++)
		descs[i] = (struct netpath_desc){ near.region, i * 40507 % slots * load.block, key,
						  i * 7919 % slots * load.block, load.block };

	started = now_us();
	for (uint64_t i = 0; i < load.peers; i++) {
		struct netpath_peer *peer = connect_to(near.ctx, far.ctx);

		check(netpath_write(peer, descs, load.descs, NULL, &error));
		await_completion(near.ctx);
		if (load.lanes) {
			check(netpath_read(peer, descs, load.descs, NULL, &error));
			await_completion(near.ctx);
		}
	}
	*cost = (struct cost){ (now_us() - started) / 1000, peak_kibs() - before };
	cost->idle_us = cpu_us_while_idle();
	netpath_ctx_destroy(near.ctx);
	netpath_ctx_destroy(far.ctx);
}

static void run_apart(struct load load, struct cost *cost)
{
	pid_t child = fork();
	int status;

	if (!child) {
		run(load, cost);
		_exit(0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0 || status)
		errx(1, "a run failed");
}

static int by_time(const void *a, const void *b)
{
	return (((struct cost *)a)->milliseconds > ((struct cost *)b)->milliseconds) * 2 - 1;
}

/* Returns the KiB that each end took for each further peer. */
static double compare(int runs, const char *title, struct load once, struct load tenfold)
{
	struct cost *costs = mmap(NULL, 2 * sizeof(*costs) * runs, PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct cost *small = costs, *large = costs + runs;

	if (costs == MAP_FAILED)
		err(1, "mmap");
	for (int i = 0; i < runs; i++) {
		run_apart(once, small + i);
		run_apart(tenfold, large + i);
	}
	qsort(small, runs, sizeof(*costs), by_time);
	qsort(large, runs, sizeof(*costs), by_time);
	small += runs / 2;
	large += runs / 2;
	printf("%-36s %6.0f %7.0f %5.1f %6.1f %7.1f %7.0f\n", title, small->milliseconds,
	       large->milliseconds, large->milliseconds / small->milliseconds, small->kibs / KiB,
	       large->kibs / KiB, large->idle_us);
	return (large->kibs - small->kibs) / (2 * 9 * (double)once.peers);
}

int main(int argc, char **argv)
{
	const char *rule =
		"==================================== ====== ======= ===== ====== ======= =======";
	int runs = count_argument(argc, argv, 7, MAX_RUNS);
	double peer_kibs, wide_peer_kibs;
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	setlinebuf(stdout);

	printf("%s\n%-36s     ms Tenfold Ratio    MiB Tenfold Idle µs\n%s\n", rule, "Load", rule);
	compare(runs, "400 MiB in 100 descriptors", (struct load){ 1, 100, 4 * MiB },
		(struct load){ 1, 100, 40 * MiB });
	compare(runs, "100,000 descriptors of 512 bytes", (struct load){ 1, 100000, 512 },
		(struct load){ 1, 1000000, 512 });
	peer_kibs = compare(runs, "100 peers, each given 1 MiB", (struct load){ 100, 256, 4 * KiB },
			    (struct load){ 1000, 256, 4 * KiB });
	wide_peer_kibs = compare(runs, "10 peers of 8 lanes, 16 MiB each way",
				 (struct load){ 10, 4096, 4 * KiB, 8 },
				 (struct load){ 100, 4096, 4 * KiB, 8 });
	printf("%s\n\nAn idle peer takes %.0f KiB at each end, and %.0f KiB with 8 lanes each way.\n",
	       rule, peer_kibs, wide_peer_kibs);
	return 0;
}
