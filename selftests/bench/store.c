// SPDX-License-Identifier: MIT
/*
 * store DIRECTORY: gets of shuffled blocks, against fio's random reads of the very same
 * file with the same size and depth. Rounds alternate. Bytes are checked outside the timing.
 */
#include <netpath_store.h>
#include <sodium.h>
#include <unistd.h>

#include "measure.h"

#define TOTAL  (2048 * MiB)
#define DEPTH  32
#define ROUNDS 7

static struct netpath_ctx *ctx;
static struct netpath_region *source, *target;

static double run_fio(u64 size)
{
	char command[512], line[4096], *field = line;
	FILE *fio;

	snprintf(command, sizeof(command),
		 "fio --name=read --filename=store.blocks --readonly --rw=randread --direct=1 "
		 "--ioengine=io_uring --fixedbufs --iodepth=%d --bs=%llu --size=%llu --minimal",
		 DEPTH, size, TOTAL);
	fio = popen(command, "r"); /* NOLINT(cert-env33-c): all of it is ours */
	MUST(!fio || !fgets(line, sizeof(line), fio) || pclose(fio));
	/* The seventh field is KiB/s. */
	for (int i = 0; i < 6; i++)
		strsep(&field, ";");
	MUST(!field);
	return strtod(field, NULL) * KiB / 1e6;
}

static double run_get(struct netpath_store *store, struct netpath_store_block *blocks, u32 count)
{
	double microseconds;
	u64 start;

	for (u32 i = 1; i < count; i++) {
		u32 other = randombytes_uniform(i + 1);
		struct netpath_store_block block = blocks[i];

		blocks[i] = blocks[other];
		blocks[other] = block;
	}
	memset(netpath_region_host_address(target), 0, TOTAL);
	start = np_now();
	MUST(netpath_store_get(store, blocks, count, &error));
	microseconds = microseconds_since(start);
	MUST(memcmp(netpath_region_host_address(source), netpath_region_host_address(target),
		    TOTAL) != 0);
	return TOTAL / microseconds;
}

static void measure(u64 size)
{
	struct netpath_store_opts opts = { sizeof(opts), NETPATH_STORE_FORMAT, DEPTH, TOTAL };
	u32 count = TOTAL / size;
	struct netpath_store_block *blocks = calloc(count, sizeof(*blocks));
	struct netpath_store_span *spans = calloc(count, sizeof(*spans));
	double ours[ROUNDS], fio[ROUNDS], ratio;
	struct netpath_store *store;

	MUST(!blocks || !spans || netpath_store_open(ctx, ".", &opts, &store, &error));
	for (u32 i = 0; i < count; i++) {
		spans[i] = (struct netpath_store_span){ source, i * size, size };
		blocks[i] = (struct netpath_store_block){ .spans = &spans[i], .nr_spans = 1 };
		netpath_store_name_key(&i, sizeof(i), &blocks[i].key);
	}
	MUST(netpath_store_put(store, blocks, count, 0, &error));
	for (u32 i = 0; i < count; i++)
		spans[i].region = target;
	for (int round = 0; round < ROUNDS; round++) {
		fio[round] = run_fio(size);
		ours[round] = run_get(store, blocks, count);
	}
	ratio = median_of(ours, ROUNDS) / median_of(fio, ROUNDS);
	printf("%5llu KiB  %5.0f (%5.0f to %5.0f)  %5.0f (%5.0f to %5.0f)  %5.2f\n", size / KiB,
	       ours[ROUNDS / 2], ours[0], ours[ROUNDS - 1], fio[ROUNDS / 2], fio[0],
	       fio[ROUNDS - 1], ratio);
	fflush(stdout);
	netpath_store_close(store);
	free(blocks);
	free(spans);
}

int main(int argc, char **argv)
{
	char name[] = "bench-store.XXXXXX";

	if (argc != 2 || chdir(argv[1]) || !mkdtemp(name) || chdir(name)) {
		fputs("usage: store DIRECTORY, which must be writable and have 2 GiB free\n",
		      stderr);
		return EXIT_FAILURE;
	}
	MUST(netpath_ctx_create(NULL, &ctx, &error));
	MUST(netpath_region_alloc(ctx, TOTAL, 0, &source, &error));
	MUST(netpath_region_alloc(ctx, TOTAL, 0, &target, &error));
	randombytes_buf_deterministic(netpath_region_host_address(source), TOTAL,
				      (u8[randombytes_SEEDBYTES]){});

	printf("MB/s at depth %d, medians of %d; the target ratio is 0.9\n", DEPTH, ROUNDS);
	printf("%9s  %-22s  %-22s  %s\n", "block", "netpath", "fio", "ratio");
	measure(64 * KiB);
	measure(256 * KiB);
	measure(MiB);
	netpath_ctx_destroy(ctx);
	return unlink("store.blocks") || unlink("store.catalog") || chdir("..") || rmdir(name);
}
