// SPDX-License-Identifier: MIT
/*
 * store_scale DIRECTORY NETPATH MILLIONS...: what a get of 4 KiB costs in stores of so many
 * million blocks. All but NR_FULL of them are empty, so the disk has the same work in each.
 */
#include <dirent.h>
#include <netpath_store.h>
#include <pthread.h>
#include <sodium.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "measure.h"

#define NR_FULL	    20000
#define BLOCK	    (4 * KiB)
#define AT_ONCE	    1000
#define NR_GETS	    5000
#define NR_COMMANDS 21

static struct netpath_ctx *host, *client;
static struct netpath_region *host_region, *client_region;
static char command[PATH_MAX];
static u32 nr_blocks;

/* The first blocks are neighbours in the index, which makes them quick to replace. */
static struct netpath_store_key key_of(u32 number)
{
	struct netpath_store_key key = { { 0, 0, 0, number >> 8, number } };
	char name[16];

	if (number < AT_ONCE && number % (nr_blocks / NR_FULL))
		return key;
	netpath_store_name_key(name, snprintf(name, sizeof(name), "%u", number), &key);
	return key;
}

/* Returns the milliseconds that it took. */
static double put_some(struct netpath_store *store, u32 first)
{
	struct netpath_store_put_opts opts = { .size = sizeof(opts), .model = "model" };
	struct netpath_store_span span = { host_region, 0, BLOCK };
	struct netpath_store_block blocks[AT_ONCE];
	u64 start;

	for (u32 i = 0; i < AT_ONCE; i++)
		blocks[i] =
			(struct netpath_store_block){ key_of(first + i), &span,
						      (first + i) % (nr_blocks / NR_FULL) == 0 };
	start = np_now();
	MUST(netpath_store_put_with(store, blocks, AT_ONCE, &opts, &error));
	return microseconds_since(start) / 1000;
}

static u32 any_full_block(void)
{
	return randombytes_uniform(NR_FULL) * (nr_blocks / NR_FULL);
}

static double time_get(struct netpath_store *store, struct netpath_region *region)
{
	struct netpath_store_span span = { region, 0, BLOCK };
	struct netpath_store_block block = { key_of(any_full_block()), &span, 1 };
	u64 start = np_now();

	MUST(netpath_store_get(store, &block, 1, &error));
	return microseconds_since(start);
}

static double median_get(struct netpath_store *store, struct netpath_region *region)
{
	static double times[NR_GETS];

	for (u32 i = 0; i < NR_GETS; i++)
		times[i] = time_get(store, region);
	return median_of(times, NR_GETS);
}

static double median_command(void)
{
	char name[16],
		*arguments[] = { command, "store", "get", "--dir", ".", name, "/dev/null", NULL };
	double times[NR_COMMANDS];

	for (u32 i = 0; i < NR_COMMANDS; i++) {
		u64 start = np_now();
		int status;
		pid_t pid;

		snprintf(name, sizeof(name), "%u", any_full_block());
		MUST(posix_spawn(&pid, command, NULL, NULL, arguments, environ) ||
		     waitpid(pid, &status, 0) != pid || status);
		times[i] = microseconds_since(start) / 1000;
	}
	return median_of(times, NR_COMMANDS);
}

/* The index is a file in memory, and all that grows with the blocks. */
static double index_bytes(void)
{
	DIR *fds = opendir("/proc/self/fd");
	struct stat status = {};
	struct dirent *entry;

	MUST(!fds);
	while ((entry = readdir(fds))) {
		char link[64] = "";

		if (readlinkat(dirfd(fds), entry->d_name, link, sizeof(link) - 1) > 0 &&
		    strstr(link, "netpath-index"))
			MUST(fstatat(dirfd(fds), entry->d_name, &status, 0));
	}
	closedir(fds);
	return (double)status.st_blocks * 512;
}

struct bystander {
	struct netpath_store *store;
	atomic_bool stop;
	double worst;
};

static void *stand_by(void *data)
{
	struct bystander *bystander = data;

	while (!bystander->stop) {
		double took = time_get(bystander->store, client_region) / 1000;

		bystander->worst = took > bystander->worst ? took : bystander->worst;
		usleep(1000);
	}
	return NULL;
}

/* As many puts again, and a bit, compact the catalog. Most are of the same blocks, for speed. */
static void churn(struct netpath_store *store, struct netpath_store *served)
{
	struct bystander bystander = { served };
	double worst = 0;
	pthread_t thread;

	MUST(pthread_create(&thread, NULL, stand_by, &bystander));
	for (u32 first = 0; first < nr_blocks / 4 * 5; first += AT_ONCE) {
		double took = put_some(store, first % (16 * AT_ONCE) ? 0 : first % nr_blocks);

		worst = took > worst ? took : worst;
	}
	bystander.stop = true;
	pthread_join(thread, NULL);
	printf("  slowest of the puts of %d through a compaction: %.0f ms; of the gets beside them: %.0f ms\n",
	       AT_ONCE, worst, bystander.worst);
}

static void measure(u32 millions)
{
	struct netpath_store_opts opts = { sizeof(opts), NETPATH_STORE_FORMAT };
	struct netpath_store *store, *served;
	char address[32];
	u64 start;
	int port;

	nr_blocks = millions * 1000000;
	printf("%u million blocks\n", millions);
	MUST(netpath_store_open(host, ".", &opts, &store, &error));
	for (u32 first = 0; first < nr_blocks; first += AT_ONCE)
		put_some(store, first);
	port = netpath_store_serve(store, "127.0.0.1:0", &error);
	snprintf(address, sizeof(address), "127.0.0.1:%d", port);
	MUST(port < 0 || netpath_store_connect(client, address, &served, &error));
	printf("  a get in the process: %.0f us\n", median_get(store, host_region));
	printf("  a get from a server: %.0f us\n", median_get(served, client_region));
	printf("  'store get --dir' beside the server: %.0f ms\n", median_command());
	churn(store, served);
	printf("  memory for each block: %.0f bytes\n", index_bytes() / nr_blocks);
	netpath_store_close(served);
	start = np_now();
	netpath_store_close(store);
	printf("  closing: %.1f s\n", microseconds_since(start) / 1e6);
	printf("  'store get --dir': %.0f ms\n", median_command());
	start = np_now();
	MUST(netpath_store_open(host, ".", NULL, &store, &error));
	printf("  opening: %.1f s, and then %.0f bytes for each block\n",
	       microseconds_since(start) / 1e6, index_bytes() / nr_blocks);
	netpath_store_close(store);
}

int main(int argc, char **argv)
{
	char name[] = "bench-store.XXXXXX";

	if (argc < 4 || !realpath(argv[2], command) || chdir(argv[1]) || !mkdtemp(name) ||
	    chdir(name)) {
		fputs("usage: store_scale DIRECTORY NETPATH MILLIONS..., with 6 GiB free there\n",
		      stderr);
		return EXIT_FAILURE;
	}
	setlinebuf(stdout);
	MUST(netpath_ctx_create(NULL, &host, &error) || netpath_ctx_create(NULL, &client, &error));
	MUST(netpath_region_alloc(host, BLOCK, 0, &host_region, &error));
	MUST(netpath_region_alloc(client, BLOCK, 0, &client_region, &error));
	for (int i = 3; i < argc; i++)
		measure(max_u64(strtoul(argv[i], NULL, 10), 1));
	netpath_ctx_destroy(client);
	netpath_ctx_destroy(host);
	return unlink("store.blocks") || unlink("store.catalog") || chdir("..") || rmdir(name);
}
