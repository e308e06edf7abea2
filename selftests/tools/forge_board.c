// SPDX-License-Identifier: MIT
/*
 * Shows 'netpath stat' a board that no context would, until it is killed:
 *
 *   forge_board names TEXT    TEXT is the name of the process, the peer and the NIC
 *   forge_board cookie N      it claims that socket
 *   forge_board noise         everything but the version and the pid is random
 *   forge_board newer         it has another version
 *   forge_board unsealed      it could shrink under its reader
 *   forge_board forked        a child has it too
 *   forge_board full          it has one lane too many
 */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/board.h"

static struct np_board board;

static struct np_board_flow *add_flow(u64 cookie)
{
	static struct np_board_flow spare;
	struct np_board_flow *flow = np_board_take(&board, &spare);

	flow->path = NETPATH_PATH_TCP;
	flow->bytes = 12345;
	np_board_show(flow, cookie);
	return flow;
}

static void set_names(struct np_board_flow *flow, const char *text)
{
	prctl(PR_SET_NAME, text);
	memcpy(flow->peer, text, strnlen(text, sizeof(flow->peer)));
	memcpy(flow->interface, text, strnlen(text, sizeof(flow->interface)));
	flow->ifindex = 1;
	flow->queue = 7;
}

/* The same on every run, and without a NUL to end any name. */
static void add_noise(void)
{
	u8 *bytes = (u8 *)board.layout->flows;

	for (size_t i = 0; i < 200 * sizeof(struct np_board_flow); i++)
		bytes[i] = 1 + random() % 255;
	board.layout->nr_used = -1;
}

static void unseal(void)
{
	int fd = memfd_create(NP_BOARD_NAME, 0);

	if (write(fd, board.layout, sizeof(*board.layout)) != sizeof(*board.layout))
		err(1, "memfd");
	np_board_close(&board);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "", *text = argc > 2 ? argv[2] : "";
	u64 cookie = (u64)getpid() << 24; /* far from those of real sockets */
	struct netpath_error why;
	struct np_board_flow *flow;

	if (np_board_open(&board, &why))
		errx(1, "%s", why.message);
	flow = add_flow(strcmp(mode, "cookie") ? cookie : strtoull(text, NULL, 10));
	if (!strcmp(mode, "names"))
		set_names(flow, text);
	if (!strcmp(mode, "noise"))
		add_noise();
	if (!strcmp(mode, "newer"))
		board.layout->version++;
	if (!strcmp(mode, "unsealed"))
		unseal();
	for (u32 i = 1; !strcmp(mode, "full") && i <= NP_BOARD_FLOWS; i++)
		add_flow(cookie + i);
	if (!strcmp(mode, "forked") && !fork())
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	else
		fputs("ready\n", stderr);
	pause();
	return 0;
}
