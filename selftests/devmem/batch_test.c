// SPDX-License-Identifier: MIT
/* A receiver that sleeps until a batch has come. */
#include "core/peer.h"
#include "engine/pair.h"
#include "path/lane.h"
#include "base/socket.h"

static void pace_sender(int bytes_per_second)
{
	CHECK_OK(np_socket_set(client->peer->slots[NP_TX][0].lane->fd, SOL_SOCKET,
			       SO_MAX_PACING_RATE, bytes_per_second));
}

static u32 receiver_low_water(void)
{
	u32 low_water;

	rig_freeze(server->ctx);
	low_water = server->peer->slots[NP_RX][0].lane->low_water;
	rig_thaw(server->ctx);
	return low_water;
}

static void slow_sender(void)
{
	rig_init(&rig);
	server->opts.lanes = client->opts.lanes = 1;
	pair_start(8 * MiB);
	pair_check_alive();
	area_fill(&there, 0);

	/* A batch now takes 7 s, and no burst so long that the lane would count as silent. */
	pace_sender(150 * KiB);
	write_area(client, &here, &there, OPTS(.timeout_ms = 4000));
	expect_no_event(client, 5500);
	CHECK_EQ(receiver_low_water(), MiB);

	pace_sender(-1);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK(area_holds(&there, 0, there.length, 99, 0));
	CHECK_EQ(receiver_low_water(), 0);
	pair_stop();
}

static const struct test_case cases[] = {
	{ "a sender too slow to fill a batch by the deadline succeeds", slow_sender, true },
};

RIG_MAIN_FOR(NETPATH_PATH_DEVMEM, cases)
