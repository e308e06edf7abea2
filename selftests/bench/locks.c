// SPDX-License-Identifier: MIT
/*
 * locks tcp|devmem: how often workers take a lock that another worker takes too, in steady
 * transfers. Both ends are in this process: on loopback, or for devmem in the VM's namespaces.
 * The library is linked statically, so its calls reach the lock functions of this file.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "bench/client.h"

#define WORKER_NAME "netpath"
#define WORKERS	    4
#define LANES	    4
#define MAX_PEERS   4
#define DEPTH	    2
#define TRANSFER    (32 * MiB)
#define TRANSFERS   16
#define MAX_LOCKS   4093

struct lock_use {
	_Atomic(const volatile void *) lock;
	atomic_int first_worker;
	atomic_bool shared;
	atomic_ulong takes;
	_Atomic(void *) last_caller;
};

static struct lock_use uses[MAX_LOCKS];
static atomic_bool counting;

/* The thread's id if it is a worker, or else -1. */
static int worker_id(void)
{
	static __thread int id;
	char name[16];

	if (!id)
		id = !prctl(PR_GET_NAME, name) && !strcmp(name, WORKER_NAME) ? gettid() : -1;
	return id;
}

static struct lock_use *find_use(const volatile void *lock)
{
	for (size_t i = 0; i < MAX_LOCKS; i++) {
		struct lock_use *use = &uses[((uintptr_t)lock + i) % MAX_LOCKS];
		const volatile void *found = NULL;

		if (atomic_compare_exchange_strong(&use->lock, &found, lock) || found == lock)
			return use;
	}
	errx(1, "workers take more than %d locks", MAX_LOCKS);
}

static void count_take(const volatile void *lock, void *caller)
{
	struct lock_use *use;
	int first = 0;

	if (!counting || worker_id() < 0)
		return;
	use = find_use(lock);
	use->takes++;
	use->last_caller = caller;
	if (!atomic_compare_exchange_strong(&use->first_worker, &first, worker_id()) &&
	    first != worker_id())
		use->shared = true;
}

#define COUNTED(function, type)                                \
	int function(typeof(type) *lock)                       \
	{                                                      \
		static __thread typeof(function) *real;        \
                                                               \
		if (!real)                                     \
			real = dlsym(RTLD_NEXT, #function);    \
		count_take(lock, __builtin_return_address(0)); \
		return real(lock);                             \
	}

COUNTED(pthread_mutex_lock, pthread_mutex_t)
COUNTED(pthread_mutex_trylock, pthread_mutex_t)
COUNTED(pthread_rwlock_rdlock, pthread_rwlock_t)
COUNTED(pthread_rwlock_wrlock, pthread_rwlock_t)
COUNTED(pthread_spin_lock, pthread_spinlock_t)

/* Under another name they would seem to take no locks. */
static void expect_workers(size_t least)
{
	size_t count = 0;
	glob_t names;

	if (glob("/proc/self/task/*/comm", 0, NULL, &names))
		errx(1, "cannot list the threads");
	for (size_t i = 0; i < names.gl_pathc; i++) {
		FILE *file = fopen(names.gl_pathv[i], "re");
		char name[32];

		if (!file)
			continue;
		count += fgets(name, sizeof(name), file) && !strcmp(name, WORKER_NAME "\n");
		fclose(file);
	}
	globfree(&names);
	if (count < least)
		errx(1, "%zu threads are named " WORKER_NAME ", not %zu", count, least);
}

static struct netpath_region *open_end(const char *namespace, struct netpath_ctx **ctx)
{
	struct netpath_ctx_opts opts = {
		.size = sizeof(opts),
		.path = NETPATH_PATH_TCP,
		.secret = "a benchmark in one process",
		.lanes = LANES,
		.workers = WORKERS,
	};
	struct netpath_region *region;

	if (namespace) {
		int fd = open(namespace, O_RDONLY | O_CLOEXEC);

		if (fd < 0 || setns(fd, CLONE_NEWNET))
			err(1, "cannot enter %s, which the VM has", namespace);
		close(fd);
		opts.path = NETPATH_PATH_DEVMEM;
		opts.memory = "udmabuf";
		opts.interfaces = "sim0";
		opts.queues = 2;
	}
	check(netpath_ctx_create(&opts, ctx, &error));
	check(netpath_region_alloc(*ctx, TRANSFER, 0, &region, &error));
	return region;
}

struct load {
	struct netpath_ctx *ctx;
	struct netpath_desc desc;
	typeof(netpath_read) *start;
	struct netpath_peer *peers[MAX_PEERS];
	int nr_peers;
};

static void move(const struct load *load, int transfers)
{
	int in_flight = 0;

	for (int i = 0; i < transfers; i++) {
		check(load->start(load->peers[i % load->nr_peers], &load->desc, 1, NULL, &error));
		for (in_flight++; in_flight >= DEPTH * load->nr_peers; in_flight--)
			await_completion(load->ctx);
	}
	while (in_flight--)
		await_completion(load->ctx);
}

static void measure(const struct load *load, const char *title)
{
	const double mibs = (double)(TRANSFERS * TRANSFER) / MiB;
	unsigned long all = 0, shared = 0, most = 0;
	char *caller = NULL;
	Dl_info image;

	move(load, load->nr_peers);
	counting = true;
	move(load, TRANSFERS);
	counting = false;

	for (struct lock_use *use = uses; use < uses + MAX_LOCKS; use++) {
		unsigned long takes = atomic_exchange(&use->takes, 0);

		all += takes;
		use->first_worker = 0;
		if (!atomic_exchange(&use->shared, false))
			continue;
		shared += takes;
		if (takes > most) {
			most = takes;
			caller = use->last_caller;
		}
	}
	printf("%-29s %6.2f %6.2f", title, (double)shared / mibs, (double)all / mibs);
	if (caller && dladdr(caller, &image))
		printf(" %#tx", caller - (char *)image.dli_fbase - 1);
	putchar('\n');
}

int main(int argc, char **argv)
{
	const char *rule = "============================= ====== ====== ========";
	bool devmem = argc == 2 && !strcmp(argv[1], "devmem");
	struct load load = { .desc.length = TRANSFER };
	struct netpath_ctx *far;
	char title[64];

	if (!devmem && (argc != 2 || strcmp(argv[1], "tcp") != 0))
		errx(2, "usage: locks tcp|devmem");
	setlinebuf(stdout);
	load.desc.key = share(open_end(devmem ? "/run/netns/b" : NULL, &far));
	check(netpath_listen(far, devmem ? "192.0.2.2:0" : "127.0.0.1:0", &error));
	load.desc.region = open_end(devmem ? "/run/netns/a" : NULL, &load.ctx);
	expect_workers(2UL * WORKERS);

	printf("%s\n%-29s Shared    All Caller\n%s\n", rule, "Locks taken for each MiB", rule);
	for (int peers = 1; peers <= MAX_PEERS; peers *= MAX_PEERS) {
		while (load.nr_peers < peers)
			load.peers[load.nr_peers++] = connect_to(load.ctx, far);
		for (int reads = 0; reads < 2; reads++) {
			load.start = reads ? netpath_read : netpath_write;
			snprintf(title, sizeof(title), "%s %s, %d peer%s", argv[1],
				 reads ? "read" : "write", peers, peers > 1 ? "s" : "");
			measure(&load, title);
		}
	}
	puts(rule);
	netpath_ctx_destroy(load.ctx);
	netpath_ctx_destroy(far);
	return 0;
}
