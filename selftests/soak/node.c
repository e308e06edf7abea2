// SPDX-License-Identifier: MIT
/*
 * A process that runs rounds with all that connect to it, and with PEER_ADDR, to which it
 * connects again whenever it is lost.
 */
#include <poll.h>
#include <stdio.h>

#include "link.h"

#define REDIAL_NS (500 * NSEC_PER_MSEC)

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
	for (int i = 0; i < 64 && !netpath_event_wait(self.ctx, 0, &event); i++) {
		if (event->type == NETPATH_EVENT_PEER_ACCEPTED)
			link_open(find_link(NULL, 1), event->peer);
		else
			link_handle(find_link(event->peer, 0), event);
		netpath_event_free(event);
	}
}

static void report(void)
{
	u32 open = 0, warm = 0, busy = 0;
	u64 rounds = 0;

	for (enum kind kind = 0; kind < NR_KINDS; kind++)
		rounds += tally.rounds[kind];
	for (size_t i = 0; i < ARRAY_SIZE(links); i++) {
		if (!links[i].peer)
			continue;
		open++;
		warm += link_is_warm(&links[i]);
		busy += !!links[i].started;
	}
	printf("links=%u warm=%u busy=%u ", open, warm, busy);
	printf("writes=%llu reads=%llu lent=%llu cancelled=%llu interrupted=%llu losses=%llu ",
	       tally.rounds[KIND_WRITE], tally.rounds[KIND_READ], tally.rounds[KIND_LENT],
	       tally.rounds[KIND_CANCELLED], tally.interrupted, tally.losses);
	printf("rounds=%llu checked=%llu ", rounds, tally.checked_bytes);
}

static void redial(u64 now)
{
	static u64 not_before;
	struct netpath_peer *peer;

	if (!self.connect || links[0].peer || now < not_before)
		return;
	not_before = now + REDIAL_NS;
	check(netpath_connect(self.ctx, self.connect, &peer, &error));
	link_open(&links[0], peer);
}

static void run(void)
{
	struct pollfd fds[] = { { self.signals, POLLIN }, { netpath_event_fd(self.ctx), POLLIN } };

	while (process_take_signals(report)) {
		u64 now = np_now(), wake = now + REDIAL_NS;

		redial(now);
		for (size_t i = 0; i < ARRAY_SIZE(links); i++)
			if (links[i].peer)
				wake = min_u64(wake, link_tick(&links[i], now));
		poll(fds, ARRAY_SIZE(fds), (int)DIV_ROUND_UP(wake - now, NSEC_PER_MSEC));
		take_events();
	}
}

int main(int argc, char **argv)
{
	process_start(argc, argv);
	check(netpath_listen(self.ctx, self.listen, &error));
	warnx("listening on %s", self.listen);
	run();
	netpath_ctx_destroy(self.ctx);
	return 0;
}
