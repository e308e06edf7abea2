// SPDX-License-Identifier: MIT
/*
 * Time and memory with ten times the bytes, the descriptors and the peers, on the
 * tcp path over loopback. Each run is a new process that has both ends. Memory is
 * its peak resident size, less the regions and the caller's descriptors. The last
 * column is its CPU time in IDLE_MS with nothing to do.
 */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "bench/client.h"
#include "base/util.h"

#define RUNS	7
#define IDLE_MS 300
#define REGION	(512 * MiB)

/* Each of @peers gets one write of @descs scattered blocks. */
struct load {
	u64 peers;
	u64 descs;
	u64 block;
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

static void open_end(struct end *end, void *memory)
{
	check(netpath_ctx_create(NULL, &end->ctx, &error));
	check(netpath_region_register(end->ctx, memory, REGION, &end->region, &error));
}

static struct netpath_remote_key *share(struct netpath_region *region)
{
	struct netpath_remote_key *remote;
	char blob[NETPATH_MAX_BLOB];
	struct netpath_key *key;

	check(netpath_key_create(region, NETPATH_KEY_WRITE, NULL, &key, &error));
	check(netpath_remote_key_import(blob, netpath_key_export(key, blob, sizeof(blob)), &remote,
					&error));
	return remote;
}

static void run(struct load load, struct cost *cost)
{
	struct netpath_desc *descs = touched(load.descs * sizeof(*descs));
	void *source = touched(REGION), *destination = touched(REGION);
	u64 slots = REGION / load.block, started;
	double before = peak_kibs();
	struct netpath_remote_key *key;
	char address[NETPATH_MAX_BLOB];
	struct netpath_peer *peer;
	struct end near, far;
	size_t length;

	open_end(&near, source);
	open_end(&far, destination);
	check(netpath_listen(far.ctx, "127.0.0.1:0", &error));
	length = netpath_address_export(far.ctx, address, sizeof(address));
	key = share(far.region);
	/* Prime factors permute the blocks. A longer transfer goes round the region again. */
	for (u64 i = 0; i < load.descs; i++)
		descs[i] = (struct netpath_desc){ near.region, i * 40507 % slots * load.block, key,
						  i * 7919 % slots * load.block, load.block };

	started = np_now();
	for (u64 i = 0; i < load.peers; i++) {
		check(netpath_connect_blob(near.ctx, address, length, &peer, &error));
		check(netpath_write(peer, descs, load.descs, NULL, &error));
		await_completion(near.ctx);
	}
	*cost = (struct cost){ (double)(np_now() - started) / NSEC_PER_MSEC, peak_kibs() - before };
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

static void compare(const char *title, struct load once, struct load tenfold)
{
	struct cost *costs = mmap(NULL, 2 * sizeof(*costs) * RUNS, PROT_READ | PROT_WRITE,
				  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct cost *small = costs, *large = costs + RUNS;

	if (costs == MAP_FAILED)
		err(1, "mmap");
	for (int i = 0; i < RUNS; i++) {
		run_apart(once, small + i);
		run_apart(tenfold, large + i);
	}
	qsort(small, RUNS, sizeof(*costs), by_time);
	qsort(large, RUNS, sizeof(*costs), by_time);
	small += RUNS / 2;
	large += RUNS / 2;
	printf("%-36s %8.0f %8.0f %6.1f %9.0f %9.0f %8.0f\n", title, small->milliseconds,
	       large->milliseconds, large->milliseconds / small->milliseconds, small->kibs,
	       large->kibs, large->idle_us);
}

int main(void)
{
	struct rlimit files;

	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	setrlimit(RLIMIT_NOFILE, &files);
	setlinebuf(stdout);

	printf("medians of %-25d %8s %8s %6s %9s %9s %8s\n", RUNS, "ms", "ms, x10", "ratio", "KiB",
	       "KiB, x10", "idle, us");
	compare("400 MiB in 100 descriptors", (struct load){ 1, 100, 4 * MiB },
		(struct load){ 1, 100, 40 * MiB });
	compare("100,000 descriptors of 512 bytes", (struct load){ 1, 100000, 512 },
		(struct load){ 1, 1000000, 512 });
	compare("100 peers, each given 1 MiB", (struct load){ 100, 256, 4 * KiB },
		(struct load){ 1000, 256, 4 * KiB });
	return 0;
}
