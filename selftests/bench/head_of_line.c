// SPDX-License-Identifier: MIT
/*
 * head_of_line [ROUNDS]: a small read, alone and behind bulk reads from the same peer, on the tcp
 * path over loopback. Both ends are in this process, so that it can see all their sockets.
 */
#include <linux/sockios.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/client.h"

#define SMALL		(64 * KiB)
#define CHUNK		MiB
#define BULK		(64 * MiB)
#define BULK_DEPTH	4
#define REGION		(BULK_DEPTH * BULK + SMALL)
#define READS_PER_ROUND 100
#define PAUSE_US	1000
#define MAX_ROUNDS	200
#define MAX_FD		256

/* A read's user_data is its place in the region. */
#define SMALL_PLACE BULK_DEPTH

struct series {
	size_t count;
	double values[MAX_ROUNDS * READS_PER_ROUND];
};

static struct netpath_ctx *near, *far;
static struct netpath_region *destination;
static struct netpath_remote_key *source;
static struct netpath_peer *peer;
static struct series idle_us, behind_us, queued_bytes, chunk_us;

static void add(struct series *series, double value)
{
	series->values[series->count++] = value;
}

static int by_value(const void *a, const void *b)
{
	return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double percentile(struct series *series, size_t percent)
{
	qsort(series->values, series->count, sizeof(double), by_value);
	return series->values[series->count * percent / 100];
}

static void start_read(uint64_t place)
{
	struct netpath_transfer_opts opts = { .size = sizeof(opts), .user_data = place };
	struct netpath_desc desc = { destination, place * BULK, source, place * BULK,
				     place == SMALL_PLACE ? SMALL : BULK };

	check(netpath_read(peer, &desc, 1, &opts, &error));
}

/* Each bulk read that ends meanwhile is started again. */
static double time_small_read(void)
{
	double started = now_us();
	uint64_t place;

	start_read(SMALL_PLACE);
	while ((place = await_completion(near)) != SMALL_PLACE)
		start_read(place);
	return now_us() - started;
}

/* What senders have handed to the kernel, and receivers have not taken from it. */
static double bytes_in_sockets(void)
{
	double total = 0;
	int unsent, unread;

	for (int fd = STDERR_FILENO + 1; fd < MAX_FD; fd++) {
		int type;
		socklen_t size = sizeof(type);

		if (!getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &size) && type == SOCK_STREAM &&
		    !ioctl(fd, SIOCOUTQ, &unsent) && !ioctl(fd, SIOCINQ, &unread))
			total += unsent + unread;
	}
	return total;
}

static void run_round(void)
{
	struct netpath_ctx_stats before = { sizeof(before) }, after = { sizeof(after) };
	double started;

	for (int i = 0; i < READS_PER_ROUND; i++) {
		usleep(PAUSE_US);
		add(&idle_us, time_small_read());
	}

	netpath_ctx_get_stats(near, &before);
	started = now_us();
	for (int place = 0; place < BULK_DEPTH; place++)
		start_read(place);
	for (int i = 0; i < READS_PER_ROUND; i++) {
		usleep(PAUSE_US);
		add(&queued_bytes, bytes_in_sockets());
		add(&behind_us, time_small_read());
	}
	for (int place = 0; place < BULK_DEPTH; place++)
		await_completion(near);
	netpath_ctx_get_stats(near, &after);
	add(&chunk_us, (now_us() - started) * CHUNK / (double)(after.rx_bytes - before.rx_bytes));
}

static struct netpath_region *open_end(struct netpath_ctx **ctx)
{
	struct netpath_ctx_opts opts = { .size = sizeof(opts),
					 .lanes = 1,
					 .path = NETPATH_PATH_TCP };
	struct netpath_region *region;

	check(netpath_ctx_create(&opts, ctx, &error));
	check(netpath_region_alloc(*ctx, REGION, 0, &region, &error));
	memset(netpath_region_host_address(region), 1, REGION);
	return region;
}

static void print_row(const char *title, struct series *series, double factor)
{
	printf("%-32s %7.0f %7.0f\n", title, percentile(series, 50) * factor,
	       percentile(series, 99) * factor);
}

static void report(void)
{
	const char *rule = "================================ ======= =======";
	double chunk = percentile(&chunk_us, 50), late = percentile(&behind_us, 99);
	double bound =
		percentile(&idle_us, 99) + chunk * (1 + percentile(&queued_bytes, 99) / CHUNK);

	printf("%s\n%-32s %7s %7s\n%s\n", rule, "Microseconds", "p50", "p99", rule);
	print_row("64 KiB read, idle", &idle_us, 1);
	print_row("64 KiB read, behind bulk reads", &behind_us, 1);
	print_row("the sockets' queue", &queued_bytes, chunk / CHUNK);
	printf("%-32s %7.0f\n%s\n\n", "one chunk of 1 MiB", chunk, rule);
	printf("The target for p99 is idle plus a chunk plus the queue: %.0f. It is %s.\n", bound,
	       late <= bound ? "met" : "missed");
}

int main(int argc, char **argv)
{
	int rounds = count_argument(argc, argv, 30, MAX_ROUNDS);

	destination = open_end(&near);
	source = share(open_end(&far));
	check(netpath_listen(far, "127.0.0.1:0", &error));
	peer = connect_to(near, far);
	start_read(0);
	await_completion(near);

	while (rounds--)
		run_round();
	report();
	netpath_ctx_destroy(near);
	netpath_ctx_destroy(far);
	return 0;
}
