// SPDX-License-Identifier: MIT
#include <dirent.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "core/context.h"
#include "process.h"

#define USAGE                                                                               \
	"usage: %s [-l LISTEN_ADDR] [-c PEER_ADDR] [-i INTERFACES] [-m MEMORY] [-p PATH]\n" \
	"\t[-f FILE] [-r SEED] [-t TIMEOUT_MS] [-s SILENCE_MS] [-w PAUSE_MS] NAME"

struct process self;
struct netpath_error error;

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
	struct np_transport *transport = &self.ctx->transport;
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

/* A worker binds its area for gathering to a NIC once a lane there has come to it. */
static u32 count_gather_bindings(void)
{
	struct np_transport *transport = &self.ctx->transport;
	u32 count = 0;

	for (u32 i = 0; i < transport->nr_workers; i++) {
		struct np_gather_area *area = &transport->workers[i].gather_area;

		pthread_mutex_lock(&area->making);
		for (u32 j = 0; area->region && j < transport->nr_interfaces; j++)
			count += !!np_tx_binding_find(area->region->buffers,
						      transport->interfaces[j].link.ifindex);
		pthread_mutex_unlock(&area->making);
	}
	return count;
}

static void report_context(void)
{
	struct netpath_ctx_stats stats = { .size = sizeof(stats) };
	u32 stages, bindings = count_gather_bindings();
	size_t heap = heap_in_use(&stages);

	netpath_ctx_get_stats(self.ctx, &stats);
	printf("slowest_ms=%llu ", self.slowest_ns / NSEC_PER_MSEC);
	printf("peers=%u tokens=%llu heap=%zu stages=%u bindings=%u descriptors=%u threads=%u ",
	       stats.peers, (u64)stats.tokens_held, heap, stages, bindings,
	       count_entries("/proc/self/fd") - bindings, count_entries("/proc/self/task"));
	printf("failovers=%llu resent=%llu resumptions=%llu lanes_down=%llu ", (u64)stats.failovers,
	       (u64)stats.resent_bytes, (u64)stats.resumptions, (u64)stats.lanes_down);
	printf("devmem=%llu bounced=%llu\n", (u64)stats.devmem_bytes, (u64)stats.bounced_bytes);
}

bool process_take_signals(void (*report)(void))
{
	struct signalfd_siginfo info;

	while (read(self.signals, &info, sizeof(info)) == sizeof(info)) {
		if (info.ssi_signo == SIGTERM)
			return false;
		if (info.ssi_signo == SIGUSR1) {
			self.resting = !self.resting;
		} else if (info.ssi_signo == SIGHUP) {
			self.doomed = true;
		} else {
			report();
			report_context();
		}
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

static void take_option(int option)
{
	switch (option) {
	case 'l':
		self.listen = optarg;
		break;
	case 'c':
		self.connect = optarg;
		break;
	case 'i':
		self.opts.interfaces = optarg;
		break;
	case 'm':
		self.opts.memory = optarg;
		break;
	case 'p':
		self.opts.path = path_named(optarg);
		break;
	case 'f':
		self.file = optarg;
		break;
	case 'r':
		self.random = strtoull(optarg, NULL, 10);
		break;
	case 't':
		self.opts.timeout_ms = strtoul(optarg, NULL, 10);
		break;
	case 's':
		self.silence_ms = strtoul(optarg, NULL, 10);
		break;
	case 'w':
		self.pause_ms = strtoul(optarg, NULL, 10);
		break;
	default:
		errx(2, USAGE, program_invocation_short_name);
	}
}

void process_start(int argc, char **argv)
{
	self.signals = open_signals();
	self.opts = (struct netpath_ctx_opts){
		.size = sizeof(self.opts),
		.lanes = 2,
		.pool_size = 16 * MiB,
		.log = print_warning,
	};
	for (int option; (option = getopt(argc, argv, "l:c:i:m:p:f:r:t:s:w:")) != -1;)
		take_option(option);
	if (optind != argc - 1)
		errx(2, USAGE, program_invocation_short_name);
	self.opts.name = argv[optind];
	setlinebuf(stdout);
	check(netpath_ctx_create(&self.opts, &self.ctx, &error));
}
