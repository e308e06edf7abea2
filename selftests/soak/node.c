// SPDX-License-Identifier: MIT
/*
 * One process of the soak test:
 *
 *	node NAME MEMORY devmem|auto|tcp SEED LISTEN_ADDR [PEER_ADDR]
 *
 * It runs rounds with all that connect to it, and with PEER_ADDR, to which it
 * connects again whenever it is lost. Signals steer it:
 *
 *	USR1	stop starting rounds, or go on
 *	USR2	print a line of figures
 *	HUP	die by SIGKILL during the next transfer
 *	TERM	clean up and exit
 */
#include <dirent.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "core/context.h"
#include "link.h"

#define REDIAL_NS (500 * NSEC_PER_MSEC)

static struct node node;
/* The first is the one that this end connects. */
static struct link links[32];

static struct link *find_link(const struct netpath_peer *peer, size_t first)
{
	for (size_t i = first; i < ARRAY_SIZE(links); i++)
		if (links[i].peer == peer)
			return &links[i];
	errx(1, "%s", peer ? "an event came for a peer that was lost" : "dead peers pile up");
}

static void take_events(void)
{
	struct netpath_event *event;

	/* Bounded, so that signals are seen under any load. */
	for (int i = 0; i < 64 && !netpath_event_wait(node.ctx, 0, &event); i++) {
		if (event->type == NETPATH_EVENT_PEER_ACCEPTED)
			link_open(find_link(NULL, 1), &node, event->peer);
		else
			link_handle(find_link(event->peer, 0), event);
		netpath_event_free(event);
	}
}

static u32 count_entries(const char *path)
{
	DIR *dir = opendir(path);
	u32 count = 0;

	if (!dir)
		err(1, "%s", path);
	for (const struct dirent *entry; (entry = readdir(dir));)
		count += entry->d_name[0] != '.';
	closedir(dir);
	return count;
}

/* Without the library's bounce buffers: it makes them on demand, and then keeps them. */
static size_t heap_in_use(u32 *bounces)
{
	struct np_transport *transport = &node.ctx->transport;
	struct np_bounce *bounce;
	struct mallinfo2 heap;
	size_t bytes;

	np_workers_lock(transport);
	heap = mallinfo2();
	bytes = heap.uordblks + heap.hblkhd;
	*bounces = 0;
	for (u32 i = 0; i < transport->nr_workers; i++) {
		*bounces += transport->workers[i].bounce_pool.count;
		list_for_each_entry(bounce, &transport->workers[i].bounce_pool.idle, node)
			bytes -= malloc_usable_size(bounce) + malloc_usable_size(bounce->lent) +
				 malloc_usable_size(bounce->job.copies);
	}
	np_workers_unlock(transport);
	return bytes;
}

static void report(void)
{
	struct netpath_ctx_stats stats = { .size = sizeof(stats) };
	const struct tally *tally = &node.tally;
	u32 open = 0, warm = 0, busy = 0, stages;
	size_t heap = heap_in_use(&stages);

	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		if (!links[i].peer)
			continue;
		open++;
		warm += link_is_warm(&links[i]);
		busy += !!links[i].started;
	}
	netpath_ctx_get_stats(node.ctx, &stats);
	printf("links=%u warm=%u busy=%u ", open, warm, busy);
	printf("peers=%u tokens=%llu heap=%zu stages=%u descriptors=%u threads=%u ", stats.peers,
	       (u64)stats.tokens_held, heap, stages, count_entries("/proc/self/fd"),
	       count_entries("/proc/self/task"));
	printf("writes=%llu reads=%llu lent=%llu cancelled=%llu interrupted=%llu losses=%llu ",
	       tally->rounds[KIND_WRITE], tally->rounds[KIND_READ], tally->rounds[KIND_LENT],
	       tally->rounds[KIND_CANCELLED], tally->interrupted, tally->losses);
	printf("checked=%llu devmem=%llu bounced=%llu\n", tally->checked_bytes,
	       (u64)stats.devmem_bytes, (u64)stats.bounced_bytes);
}

/* Returns false once it is time to exit. */
static bool take_signals(int fd)
{
	struct signalfd_siginfo info;

	while (read(fd, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGTERM)
			return false;
		if (info.ssi_signo == SIGUSR1)
			node.resting = !node.resting;
		else if (info.ssi_signo == SIGHUP)
			node.doomed = true;
		else
			report();
	}
	return true;
}

static int open_signals(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigaddset(&set, SIGUSR2);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	return signalfd(-1, &set, SFD_NONBLOCK);
}

static void redial(const char *address, u64 now)
{
	static u64 not_before;
	struct netpath_peer *peer;

	if (!address || links[0].peer || now < not_before)
		return;
	not_before = now + REDIAL_NS;
	check(netpath_connect(node.ctx, address, &peer, &error));
	link_open(&links[0], &node, peer);
}

static void run(int signals, const char *address)
{
	struct pollfd fds[] = { { signals, POLLIN }, { netpath_event_fd(node.ctx), POLLIN } };

	while (take_signals(signals)) {
		u64 now = np_now(), wake = now + REDIAL_NS;

		redial(address, now);
		for (size_t i = 0; i < ARRAY_SIZE(links); i++)
			if (links[i].peer)
				wake = min_u64(wake, link_tick(&links[i], now));
		poll(fds, ARRAY_SIZE(fds), (int)DIV_ROUND_UP(wake - now, NSEC_PER_MSEC));
		take_events();
	}
}

static enum netpath_path path_named(const char *name)
{
	for (enum netpath_path path = 0; netpath_path_name(path); path++)
		if (!strcmp(netpath_path_name(path), name))
			return path;
	errx(2, "there is no path '%s'", name);
}

static void print_warning(void *data, enum netpath_log_level level, const char *message)
{
	if (level == NETPATH_LOG_WARNING)
		warnx("%s", message);
}

int main(int argc, char **argv)
{
	struct netpath_ctx_opts opts = {
		.size = sizeof(opts),
		.interfaces = "sim0",
		.lanes = 2,
		.timeout_ms = 90000,
		.pool_size = 16 * MiB,
		.log = print_warning,
	};
	int signals = open_signals();

	if (argc != 6 && argc != 7)
		errx(2, "usage: node NAME MEMORY PATH SEED LISTEN_ADDR [PEER_ADDR]");
	opts.name = argv[1];
	opts.memory = argv[2];
	opts.path = path_named(argv[3]);
	node.random = strtoull(argv[4], NULL, 10);
	setlinebuf(stdout);

	check(netpath_ctx_create(&opts, &node.ctx, &error));
	check(netpath_listen(node.ctx, argv[5], &error));
	warnx("listening on %s", argv[5]);
	run(signals, argv[6]);
	netpath_ctx_destroy(node.ctx);
	return 0;
}
