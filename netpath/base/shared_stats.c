// SPDX-License-Identifier: MIT
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/shared_stats.h"

_Static_assert(sizeof(struct np_flow_stats) == 256, "change NP_STATS_VERSION with the layout");

static struct np_shared_stats_layout *map_and_seal(int fd)
{
	struct np_shared_stats_layout *layout;

	if (ftruncate(fd, sizeof(*layout)))
		return NULL;
	layout = np_mmap(sizeof(*layout), fd, 0);
	if (!layout)
		return NULL;
	layout->version = NP_STATS_VERSION;
	layout->pid = getpid();
	/* Readers skip it until now. From now on, only this mapping can write. */
	if (!fcntl(fd, F_ADD_SEALS, NP_STATS_SEALS))
		return layout;
	munmap(layout, sizeof(*layout));
	return NULL;
}

int np_shared_stats_open(struct np_shared_stats *shared_stats, struct netpath_error *err)
{
	struct rlimit limit;
	int ret;

	shared_stats->layout = NULL;
	/* The limit covers a memfd too, and passing it raises SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < sizeof(*shared_stats->layout))
		return np_fail(err, -EFBIG,
			       "the limit on file sizes is too low; raise 'ulimit -f'");
	shared_stats->fd = np_fd_own(memfd_create(NP_STATS_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
	if (shared_stats->fd < 0)
		return np_fail_errno(err, "cannot make a memfd");
	shared_stats->layout = map_and_seal(shared_stats->fd);
	if (shared_stats->layout)
		return 0;
	ret = np_fail_errno(err, "cannot map a memfd");
	np_close(shared_stats->fd);
	return ret;
}

void np_shared_stats_close(struct np_shared_stats *shared_stats)
{
	if (!shared_stats->layout)
		return;
	munmap(shared_stats->layout, sizeof(*shared_stats->layout));
	np_close(shared_stats->fd);
}

struct np_flow_stats *np_shared_stats_take(struct np_shared_stats *shared_stats,
					   struct np_flow_stats *spare)
{
	bool *taken = memchr(shared_stats->taken, false, sizeof(shared_stats->taken));
	struct np_shared_stats_layout *layout = shared_stats->layout;
	struct np_flow_stats *flow = spare;

	if (layout && taken) {
		*taken = true;
		flow = &layout->flows[taken - shared_stats->taken];
		np_stat_set(&layout->nr_used, max_u64(layout->nr_used, flow - layout->flows + 1));
	} else if (layout) {
		np_stat_add(&layout->nr_unlisted, 1);
	}
	*flow = (struct np_flow_stats){ .queue = NP_STAT_NONE, .credit = NP_STAT_NONE };
	return flow;
}

void np_shared_stats_give_back(struct np_shared_stats *shared_stats, struct np_flow_stats *flow)
{
	struct np_shared_stats_layout *layout = shared_stats->layout;
	size_t index;

	if (!layout)
		return;
	/* Also an acquire, so that the next lane's fields cannot appear under this cookie. */
	__atomic_exchange_n(&flow->cookie, 0, __ATOMIC_ACQ_REL);
	index = ((uintptr_t)flow - (uintptr_t)layout->flows) / sizeof(*flow);
	if (index < NP_STATS_FLOWS)
		shared_stats->taken[index] = false;
	else
		np_stat_add(&layout->nr_unlisted, -1);
}
