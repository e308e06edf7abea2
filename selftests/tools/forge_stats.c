// SPDX-License-Identifier: MIT
/*
 * Shows 'netpath stat' shared statistics that no context would, until it is killed:
 *
 *   forge_stats names TEXT    TEXT is the name of the process, the peer and the NIC
 *   forge_stats cookie N      it claims that socket
 *   forge_stats noise         everything but the version and the pid is random
 *   forge_stats newer         it has another version
 *   forge_stats unsealed      it could shrink under its reader
 *   forge_stats forked        a child has it too, as after a raw clone()
 *   forge_stats full          it has one lane too many
 */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/shared_stats.h"

static struct np_shared_stats shared_stats;

static struct np_flow_stats *add_flow(u64 cookie)
{
	static struct np_flow_stats spare;
	struct np_flow_stats *flow = np_shared_stats_take(&shared_stats, &spare);

	flow->path = NETPATH_PATH_TCP;
	flow->bytes = 12345;
	np_shared_stats_show(flow, cookie);
	return flow;
}

static void set_names(struct np_flow_stats *flow, const char *text)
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
	u8 *bytes = (u8 *)shared_stats.layout->flows;

	for (size_t i = 0; i < 200 * sizeof(struct np_flow_stats); i++)
		bytes[i] = 1 + random() % 255;
	shared_stats.layout->nr_used = -1;
}

static void unseal(void)
{
	int fd = memfd_create(NP_STATS_NAME, 0);

	if (write(fd, shared_stats.layout, sizeof(*shared_stats.layout)) !=
	    sizeof(*shared_stats.layout))
		err(1, "memfd");
	np_shared_stats_close(&shared_stats);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "", *text = argc > 2 ? argv[2] : "";
	u64 cookie = (u64)getpid() << 24; /* far from those of real sockets */
	struct netpath_error why;
	struct np_flow_stats *flow;

	if (np_shared_stats_open(&shared_stats, &why))
		errx(1, "%s", why.message);
	flow = add_flow(strcmp(mode, "cookie") ? cookie : strtoull(text, NULL, 10));
	if (!strcmp(mode, "names"))
		set_names(flow, text);
	if (!strcmp(mode, "noise"))
		add_noise();
	if (!strcmp(mode, "newer"))
		shared_stats.layout->version++;
	if (!strcmp(mode, "unsealed"))
		unseal();
	for (u32 i = 1; !strcmp(mode, "full") && i <= NP_STATS_FLOWS; i++)
		add_flow(cookie + i);
	if (!strcmp(mode, "forked") && !syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0))
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	else
		fputs("ready\n", stderr);
	pause();
	return 0;
}
