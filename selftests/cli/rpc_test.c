// SPDX-License-Identifier: MIT
/* What takes a command hours to bring about: very many pings to a peer that takes no events. */
#include <kselftest_harness.h>

#include "cli/rpc.h"

static int settle(struct cli_rpc *rpc)
{
	struct cli_message message;
	struct netpath_error err;
	int ret;

	do {
		ret = cli_rpc_poll(rpc, -1, &message, &err);
	} while (!ret && rpc->unfinished);
	return ret;
}

TEST(pings_leave_nothing_at_the_peer)
{
	struct netpath_peer_info info = { .size = sizeof(info) };
	struct netpath_event *event;
	struct netpath_error err;
	struct netpath_ctx *deaf;
	struct cli_rpc rpc = {};
	char address[32];
	int port;

	ASSERT_EQ(0, netpath_ctx_create(NULL, &deaf, &err));
	ASSERT_EQ(0, netpath_ctx_create(NULL, &rpc.ctx, &err));
	port = netpath_listen(deaf, "127.0.0.1:0", &err);
	ASSERT_LT(0, port);
	snprintf(address, sizeof(address), "127.0.0.1:%d", port);
	ASSERT_EQ(0, netpath_connect(rpc.ctx, address, &rpc.peer, &err));
	for (int i = 0; i < 100; i++) {
		rpc.last_heard = 0;
		ASSERT_EQ(0, settle(&rpc));
		ASSERT_NE(0, rpc.last_heard);
	}
	netpath_peer_get_info(rpc.peer, &info);
	EXPECT_EQ(0, info.tx_path);
	EXPECT_EQ(0, info.rx_path);
	ASSERT_EQ(0, cli_rpc_send(&rpc, TAG_FILE, NULL, 0, &err));
	cli_rpc_close(&rpc, NULL);

	ASSERT_EQ(0, netpath_event_wait(deaf, 0, &event));
	EXPECT_EQ(NETPATH_EVENT_PEER_ACCEPTED, event->type);
	netpath_event_free(event);
	/* Closing has waited for the message. */
	ASSERT_EQ(0, netpath_event_wait(deaf, 0, &event));
	EXPECT_EQ(NETPATH_EVENT_MESSAGE, event->type);
	EXPECT_EQ(TAG_FILE, event->tag);
	netpath_event_free(event);
	netpath_ctx_destroy(deaf);
}

TEST_HARNESS_MAIN
