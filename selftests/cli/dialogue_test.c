// SPDX-License-Identifier: MIT
/* What takes a command hours to bring about: a peer with no room for another remark. */
#include <kselftest_harness.h>

#include "cli/dialogue.h"

/* Notify @peer until it refuses even an empty notification. */
static int fill_queue(struct netpath_ctx *ctx, struct netpath_peer *peer)
{
	static const char bytes[NETPATH_MAX_NOTIFICATION];
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.notification = bytes,
		.notification_length = sizeof(bytes),
	};
	struct netpath_event *event;

	for (;;) {
		int64_t id = netpath_notify(peer, &opts, NULL);
		int status;

		if (id < 0 || netpath_event_wait(ctx, WAIT_MS, &event))
			return -1;
		status = event->status;
		netpath_event_free(event);
		if (status && (status != -ENOBUFS || !opts.notification_length))
			return status;
		if (status)
			opts.notification_length = 0;
	}
}

static int settle(struct dialogue *dialogue)
{
	struct netpath_error err;
	struct remark remark;
	int ret;

	do {
		ret = dialogue_step(dialogue, -1, &remark, &err);
	} while (!ret && dialogue->unfinished);
	return ret;
}

TEST(a_refused_remark_fails_but_a_refused_ping_does_not)
{
	struct dialogue dialogue = {};
	struct netpath_event *connected;
	struct netpath_error err;
	struct netpath_ctx *deaf;
	char address[32];
	int port;

	ASSERT_EQ(0, netpath_ctx_create(NULL, &deaf, &err));
	ASSERT_EQ(0, netpath_ctx_create(NULL, &dialogue.ctx, &err));
	port = netpath_listen(deaf, "127.0.0.1:0", &err);
	ASSERT_LT(0, port);
	snprintf(address, sizeof(address), "127.0.0.1:%d", port);
	ASSERT_EQ(0, netpath_connect(dialogue.ctx, address, &dialogue.peer, &err));
	ASSERT_EQ(0, netpath_event_wait(dialogue.ctx, WAIT_MS, &connected));
	netpath_event_free(connected);
	ASSERT_EQ(-ENOBUFS, fill_queue(dialogue.ctx, dialogue.peer));

	/* Nothing was ever heard, so the first step pings. */
	EXPECT_EQ(0, settle(&dialogue));
	EXPECT_LT(0, dialogue.ping);

	ASSERT_EQ(0, dialogue_say(&dialogue, &(struct remark){ .type = REMARK_FILE_END }, &err));
	EXPECT_EQ(-ENOBUFS, settle(&dialogue));

	netpath_ctx_destroy(dialogue.ctx);
	netpath_ctx_destroy(deaf);
}

TEST_HARNESS_MAIN
