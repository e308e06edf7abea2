// SPDX-License-Identifier: MIT
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/board.h"

_Static_assert(sizeof(struct np_board_flow) == 256, "change NP_BOARD_VERSION with the layout");

static struct np_board_layout *map_and_seal(int fd)
{
	struct np_board_layout *layout;

	if (ftruncate(fd, sizeof(*layout)))
		return NULL;
	layout = mmap(NULL, sizeof(*layout), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (layout == MAP_FAILED)
		return NULL;
	layout->version = NP_BOARD_VERSION;
	layout->pid = getpid();
	/* Readers skip it until now. From now on, only this mapping can write. */
	if (!fcntl(fd, F_ADD_SEALS, NP_BOARD_SEALS))
		return layout;
	munmap(layout, sizeof(*layout));
	return NULL;
}

int np_board_open(struct np_board *board, struct netpath_error *err)
{
	struct rlimit limit;
	int ret;

	board->layout = NULL;
	/* The limit covers a memfd too, and passing it raises SIGXFSZ. */
	if (!getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < sizeof(*board->layout))
		return np_fail(err, -EFBIG,
			       "the limit on file sizes is too low; raise 'ulimit -f'");
	board->fd = memfd_create(NP_BOARD_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (board->fd < 0)
		return np_fail_errno(err, "cannot make a memfd");
	board->layout = map_and_seal(board->fd);
	if (board->layout)
		return 0;
	ret = np_fail_errno(err, "cannot map a memfd");
	close(board->fd);
	return ret;
}

void np_board_close(struct np_board *board)
{
	if (!board->layout)
		return;
	munmap(board->layout, sizeof(*board->layout));
	close(board->fd);
}

struct np_board_flow *np_board_take(struct np_board *board, struct np_board_flow *spare)
{
	bool *taken = memchr(board->taken, false, sizeof(board->taken));
	struct np_board_layout *layout = board->layout;
	struct np_board_flow *flow = spare;

	if (layout && taken) {
		*taken = true;
		flow = &layout->flows[taken - board->taken];
		np_board_set(&layout->nr_used, max_u64(layout->nr_used, flow - layout->flows + 1));
	} else if (layout) {
		np_board_add(&layout->nr_unlisted, 1);
	}
	*flow = (struct np_board_flow){ .queue = NP_BOARD_NONE, .credit = NP_BOARD_NONE };
	return flow;
}

void np_board_give_back(struct np_board *board, struct np_board_flow *flow)
{
	struct np_board_layout *layout = board->layout;
	size_t index;

	if (!layout)
		return;
	/* Also an acquire, so that the next lane's fields cannot appear under this cookie. */
	__atomic_exchange_n(&flow->cookie, 0, __ATOMIC_ACQ_REL);
	index = ((uintptr_t)flow - (uintptr_t)layout->flows) / sizeof(*flow);
	if (index < NP_BOARD_FLOWS)
		board->taken[index] = false;
	else
		np_board_add(&layout->nr_unlisted, -1);
}
