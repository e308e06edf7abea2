// SPDX-License-Identifier: MIT
/* Messages, and queues of events. */
#include <poll.h>
#include <pthread.h>

#include "pair.h"

#define MESSAGE NETPATH_EVENT_MESSAGE

static int64_t send_pattern(size_t length, u32 seed, struct netpath_queue *queue)
{
	u8 *bytes = malloc(length + 1);
	int64_t id;

	CHECK(bytes);
	pattern_fill(bytes, seed, 0, length);
	CHECK_OK(id = netpath_send(client->peer, bytes, length, OPTS(.tag = seed, .queue = queue),
				   &rig_error));
	free(bytes);
	return id;
}

static void expect_pattern(size_t length, u32 seed)
{
	struct netpath_event *event = next_event(server, MESSAGE);
	u8 *bytes = malloc(length + 1);

	CHECK(bytes);
	pattern_fill(bytes, seed, 0, length);
	CHECK_EQ(event->tag, seed);
	CHECK_EQ(event->message_length, length);
	CHECK(!memcmp(event->message, bytes, length));
	netpath_event_free(event);
	free(bytes);
}

static struct netpath_queue *new_queue(struct end *end)
{
	struct netpath_queue *queue;

	CHECK_OK(netpath_queue_create(end->ctx, &queue, &rig_error));
	return queue;
}

static int take_one(struct netpath_queue *queue, enum netpath_event_type type)
{
	struct netpath_event *event;
	int status;

	CHECK_EQ(netpath_queue_poll(queue, &event, 1, WAIT_MS), 1);
	CHECK_EQ(event->type, type);
	status = event->status;
	netpath_event_free(event);
	return status;
}

static bool is_readable(struct netpath_queue *queue)
{
	return poll(&(struct pollfd){ netpath_queue_fd(queue), POLLIN }, 1, 0);
}

static void start(void)
{
	rig_init(&rig);
	pair_start(64 * KiB);
}

static void any_length_in_order(void)
{
	static const size_t lengths[] = { 0, 1, 16 * KiB, 16 * KiB + 1, 9 * MiB + 3, 0, 4097 };

	start();
	for (u32 i = 0; i < ARRAY_SIZE(lengths); i++)
		send_pattern(lengths[i], i + 1, NULL);
	for (u32 i = 0; i < ARRAY_SIZE(lengths); i++)
		expect_pattern(lengths[i], i + 1);
	for (u32 i = 0; i < ARRAY_SIZE(lengths); i++)
		CHECK_OK(next_status(client, COMPLETION));
	CHECK_EQ(netpath_send(client->peer, "", NETPATH_MAX_MESSAGE + 1ULL, NULL, NULL), -EMSGSIZE);
	CHECK_EQ(netpath_send(client->peer, "", 0, OPTS(NOTE("no")), NULL), -EINVAL);
	pair_stop();
}

static void a_slow_reader_holds_its_sender_back(void)
{
	int64_t last = 0;

	start();
	for (u32 i = 1; i <= 7; i++)
		last = send_pattern(MiB, i, NULL);
	for (u32 i = 0; i < 4; i++)
		CHECK_OK(next_status(client, COMPLETION));
	expect_no_event(client, 200);

	/* Transfers pass the messages that wait, and those can still be cancelled. */
	write_area(client, &here, &there, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_EQ(netpath_cancel(client->peer, last), 0);
	CHECK_EQ(next_status(client, COMPLETION), -ECANCELED);

	for (u32 i = 1; i <= 6; i++)
		expect_pattern(MiB, i);
	for (u32 i = 0; i < 2; i++)
		CHECK_OK(next_status(client, COMPLETION));
	expect_no_event(server, 50);
	pair_stop();
}

static void a_reader_that_takes_nothing_times_out(void)
{
	u64 deadline = np_now() + 20 * NSEC_PER_SEC;
	struct netpath_queue *chatter;
	struct netpath_event *event;

	start();
	chatter = new_queue(client);
	send_pattern(4 * MiB, 1, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_OK(netpath_send(client->peer, "x", 1, OPTS(.timeout_ms = 300), &rig_error));
	/* Other traffic must not hide it. */
	while (netpath_event_wait(client->ctx, 50, &event)) {
		CHECK(np_now() < deadline);
		netpath_read(client->peer, NULL, 0, OPTS(.queue = chatter), NULL);
	}
	CHECK_EQ(event->status, -ETIMEDOUT);
	netpath_event_free(event);
	expect_pattern(4 * MiB, 1);
	CHECK_EQ(next_status(server, PEER_LOST), -ETIMEDOUT);
	pair_stop();
}

static void completions_come_in_batches_to_their_queue(void)
{
	struct netpath_event *events[8];
	struct netpath_queue *queue;

	start();
	queue = new_queue(client);
	CHECK(!is_readable(queue));
	for (u32 i = 1; i <= 5; i++)
		send_pattern(1, i, queue);
	/* Messages complete in order, so the others have by now. */
	send_pattern(1, 6, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_EQ(netpath_queue_poll(queue, events, 3, 0), 3);
	CHECK(is_readable(queue));
	CHECK_EQ(netpath_queue_poll(queue, events + 3, 5, 0), 2);
	CHECK(!is_readable(queue));
	for (int i = 0; i < 5; i++) {
		CHECK_EQ(events[i]->id, events[0]->id + i);
		CHECK_EQ(events[i]->status, 0);
	}
	for (int i = 0; i < 5; i++)
		netpath_event_free(events[i]);
	CHECK_OK(netpath_queue_destroy(queue, &rig_error));

	/* The context frees this one. */
	queue = new_queue(server);
	CHECK_EQ(netpath_send(client->peer, "", 0, OPTS(.queue = queue), NULL), -EINVAL);
	CHECK_EQ(netpath_peer_set_queue(client->peer, queue), -EINVAL);
	CHECK_EQ(netpath_queue_destroy(netpath_ctx_queue(client->ctx), NULL), -EINVAL);
	pair_stop();
}

static void a_peer_takes_its_events_along(void)
{
	struct netpath_queue *queue;

	start();
	queue = new_queue(server);
	send_pattern(1, 1, NULL);
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_EQ(netpath_peer_set_queue(server->peer, queue), 0);
	expect_no_event(server, 0);
	take_one(queue, MESSAGE);
	CHECK_EQ(netpath_queue_destroy(queue, NULL), -EBUSY);
	netpath_peer_disconnect(client->peer);
	CHECK_EQ(take_one(queue, PEER_LOST), 0);
	CHECK_OK(netpath_queue_destroy(queue, &rig_error));
	CHECK_EQ(netpath_peer_set_queue(server->peer, new_queue(server)), 0);
	pair_stop();
}

static void a_listener_moves_to_another_queue(void)
{
	struct netpath_queue *ours, *theirs;
	struct netpath_peer *peer;

	start();
	ours = new_queue(client);
	theirs = new_queue(server);
	netpath_queue_unlisten(theirs, 0);
	CHECK_EQ(netpath_queue_listen(theirs, "127.0.0.1:0", NULL), -EALREADY);
	netpath_queue_unlisten(netpath_ctx_queue(server->ctx), NETPATH_UNLISTEN_LAZY);
	rig_enter(SERVER);
	CHECK_OK(netpath_queue_listen(theirs, rig.address, &rig_error));
	CHECK_EQ(netpath_queue_destroy(theirs, NULL), -EBUSY);
	CHECK_OK(netpath_queue_connect(ours, rig.address, &peer, &rig_error));
	take_one(ours, NETPATH_EVENT_PEER_CONNECTED);
	take_one(theirs, NETPATH_EVENT_PEER_ACCEPTED);

	netpath_queue_unlisten(theirs, 0);
	CHECK_OK(netpath_queue_connect(ours, rig.address, &peer, &rig_error));
	CHECK_EQ(take_one(ours, PEER_LOST), -ECONNREFUSED);
	pair_stop();
}

static void *wait_for_ever(void *queue)
{
	struct netpath_event *event;

	CHECK_EQ(netpath_queue_poll(queue, &event, 1, -1), 0);
	return NULL;
}

static void a_wake_ends_one_wait(void)
{
	struct netpath_queue *queue;
	pthread_t threads[4];

	start();
	queue = new_queue(client);
	netpath_queue_wake(queue);
	wait_for_ever(queue);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(!pthread_create(&threads[i], NULL, wait_for_ever, queue));
	sleep_ms(50);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK_EQ(pthread_tryjoin_np(threads[i], NULL), EBUSY);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		netpath_queue_wake(queue);
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		CHECK(!pthread_join(threads[i], NULL));
	pair_stop();
}

static const struct test_case cases[] = {
	{ "messages of any length arrive whole and in order", any_length_in_order },
	{ "a slow reader holds its sender back", a_slow_reader_holds_its_sender_back },
	{ "a reader that takes nothing times its sender out",
	  a_reader_that_takes_nothing_times_out },
	{ "completions come in batches to the queue that they name",
	  completions_come_in_batches_to_their_queue },
	{ "a peer takes its events along to another queue", a_peer_takes_its_events_along },
	{ "a listener moves to another queue, and stops", a_listener_moves_to_another_queue },
	{ "a wake ends one wait", a_wake_ends_one_wait },
};

RIG_MAIN_IN(cases, .once = true)
