// SPDX-License-Identifier: MIT
/* What only a NIC's own network namespace can tell: its name, and its pool drops. */
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/stat/sources.h"
#include "nic/netdev.h"

#define OWN_NETNS "/proc/thread-self/ns/net"

/* The namespaces of this host, listed only as far as a search has needed. */
struct namespaces {
	int home;
	struct stat home_status;
	glob_t paths;
	size_t nr_patterns;
};

static int open_netns(const char *path, const struct namespaces *namespaces, u64 inode)
{
	struct stat status;

	if (stat(path, &status) || status.st_dev != namespaces->home_status.st_dev ||
	    status.st_ino != inode)
		return -1;
	return open(path, O_RDONLY | O_CLOEXEC);
}

static int find_netns(struct namespaces *namespaces, u64 inode)
{
	static const char *const patterns[] = { "/run/netns/*", "/proc/[0-9]*/ns/net",
						"/proc/[0-9]*/task/*/ns/net" };
	int fd = -1;

	for (size_t i = 0; fd < 0; i++) {
		while (i == namespaces->paths.gl_pathc) {
			if (namespaces->nr_patterns == ARRAY_SIZE(patterns))
				return -1;
			glob(patterns[namespaces->nr_patterns++],
			     GLOB_NOSORT | (i ? GLOB_APPEND : 0), NULL, &namespaces->paths);
		}
		fd = open_netns(namespaces->paths.gl_pathv[i], namespaces, inode);
	}
	return fd;
}

/* Returns 1 if it had to leave home. */
static int enter(struct namespaces *namespaces, u64 inode, struct netpath_error *err)
{
	int fd, ret;

	if (inode == namespaces->home_status.st_ino)
		return 0;
	/* Going where we already are proves that we could come back. */
	fd = setns(namespaces->home, CLONE_NEWNET) ? -1 : find_netns(namespaces, inode);
	ret = fd < 0 ? -1 : setns(fd, CLONE_NEWNET);
	if (fd >= 0)
		close(fd);
	if (!ret)
		return 1;
	return np_fail(
		err, -EPERM,
		"network namespace %llu cannot be entered, which needs CAP_SYS_ADMIN; run in it, or as root on the host",
		inode);
}

static void read_queue(struct queue *queue, struct netpath_error *err)
{
	struct place *place = &queue->place;
	struct np_link link;
	u64 drops;
	int ret;

	if (np_link_by_index(&link, place->ifindex, NULL))
		return;
	memcpy(place->interface, link.name, sizeof(place->interface));
	ret = np_queue_alloc_failures(place->ifindex, place->queue, &drops);
	if (ret)
		np_error_set(
			err, ret,
			"the driver of %s does not report pool drops by queue; look for them in 'ethtool -S'",
			link.name);
	else
		queue->figures[QUEUE_POOL_DROPS] = drops;
}

static int compare_queues(const void *first, const void *second)
{
	const struct place *a = first, *b = second;

	if (a->netns != b->netns)
		return a->netns < b->netns ? -1 : 1;
	if (a->ifindex != b->ifindex)
		return a->ifindex < b->ifindex ? -1 : 1;
	return (a->queue > b->queue) - (a->queue < b->queue);
}

static void visit_queues(struct snapshot *snapshot, struct netpath_error *err)
{
	struct namespaces namespaces = { .home = open(OWN_NETNS, O_RDONLY | O_CLOEXEC) };
	struct queue *queue = snapshot->queues, *end = queue + snapshot->nr_queues;

	if (namespaces.home < 0) {
		np_fail_errno(err, "cannot open " OWN_NETNS);
		return;
	}
	fstat(namespaces.home, &namespaces.home_status);
	qsort(queue, snapshot->nr_queues, sizeof(*queue), compare_queues);
	while (queue < end) {
		u64 netns = queue->place.netns;
		int away = enter(&namespaces, netns, err);

		for (; queue < end && queue->place.netns == netns; queue++)
			if (away >= 0)
				read_queue(queue, err);
		if (away > 0)
			setns(namespaces.home, CLONE_NEWNET);
	}
	globfree(&namespaces.paths);
	close(namespaces.home);
}

static struct queue *queue_of(struct snapshot *snapshot, const struct flow *flow)
{
	if (!flow->place.ifindex || flow->place.queue >= NP_MAX_QUEUES)
		return NULL;
	return snapshot_queue(snapshot, &flow->place);
}

int read_queues(struct snapshot *snapshot, struct netpath_error *err)
{
	err->code = 0;
	for (size_t i = 0; i < snapshot->nr_flows; i++) {
		const struct place *place = &snapshot->flows[i].place;
		struct queue *queue = queue_of(snapshot, &snapshot->flows[i]);

		/* The library's name for it stands if its namespace is closed to us. */
		if (queue && !queue->place.interface[0])
			memcpy(queue->place.interface, place->interface, sizeof(place->interface));
	}
	if (snapshot->nr_queues)
		visit_queues(snapshot, err);
	for (size_t i = 0; i < snapshot->nr_flows; i++) {
		struct flow *flow = &snapshot->flows[i];
		const struct queue *queue = queue_of(snapshot, flow);

		if (!queue)
			continue;
		flow->place = queue->place;
		flow->figures[KERNEL_POOL_DROPS] = queue->figures[QUEUE_POOL_DROPS];
	}
	return err->code;
}
