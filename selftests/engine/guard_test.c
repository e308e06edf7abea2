// SPDX-License-Identifier: MIT
/* Connections that are refused, quickly and in bounded memory, while a peer carries on. */
#include <malloc.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "core/listener.h"
#include "core/peer.h"
#include "pair.h"

static atomic_bool finished;
static pthread_t bystander;

static void *keep_writing(void *unused)
{
	do {
		pair_check_alive();
		sleep_ms(10);
	} while (!atomic_load(&finished));
	pair_check_alive();
	return NULL;
}

static void start(void)
{
	pair_start(256 * KiB);
	CHECK(!pthread_create(&bystander, NULL, keep_writing, NULL));
}

static void stop(u64 refused)
{
	atomic_store(&finished, true);
	pthread_join(bystander, NULL);
	CHECK_EQ(stats_of(server).refused, refused);
	CHECK_EQ(stats_of(server).peers, 1);
	pair_stop();
}

static int dial(void)
{
	union np_address addresses[NP_MAX_ADDRESSES];
	struct np_host_port name;
	int fd;

	CHECK_OK(np_host_port_parse(&name, rig.address, &rig_error));
	CHECK_OK(np_host_port_resolve(&name, addresses, 1, &rig_error));
	fd = socket(AF_INET, SOCK_STREAM, 0);
	CHECK(!connect(fd, &addresses->any, np_address_size(addresses)));
	return fd;
}

static void say(int fd, const void *bytes, size_t length)
{
	CHECK_EQ(send(fd, bytes, length, MSG_NOSIGNAL), length);
}

static void expect_hangup(int fd, int milliseconds)
{
	struct pollfd hangup = { .fd = fd, .events = POLLRDHUP };

	CHECK_EQ(poll(&hangup, 1, milliseconds), 1);
	close(fd);
}

/* Returns the handshake's result, with its reason in rig_error. */
static int shake_hands(int fd, struct np_handshake *handshake)
{
	while (!np_handshake_is_over(handshake)) {
		ssize_t count;

		if (handshake->out_length)
			say(fd, handshake->out, handshake->out_length);
		handshake->out_length = 0;
		count = recv(fd, handshake->in + handshake->in_length,
			     np_handshake_wants(handshake), 0);
		CHECK(count > 0);
		np_handshake_received(handshake, count);
	}
	rig_error = handshake->error;
	return handshake->error.code;
}

static void wrong_secret(void)
{
	static const char *const secrets[] = { "another secret", NULL };
	struct rig intruder;

	start();
	for (size_t i = 0; i < ARRAY_SIZE(secrets); i++) {
		rig_init(&intruder);
		intruder.client.opts.secret = secrets[i];
		rig_open_client(&intruder);
		CHECK_OK(netpath_connect(intruder.client.ctx, rig.address, &intruder.client.peer,
					 &rig_error));
		CHECK_EQ(next_status(&intruder.client, PEER_LOST), -EKEYREJECTED);
		CHECK(strstr(rig_error.message, "same NETPATH_SECRET"));
		rig_close(&intruder);
	}
	expect_no_event(server, 0);
	stop(2);
}

static void refuse_lane(const struct np_credentials *credentials, struct np_lane_name name)
{
	struct np_handshake handshake;
	int fd = dial();

	np_handshake_connect_lane(&handshake, credentials, server->ctx->hello.instance, name);
	CHECK_EQ(shake_hands(fd, &handshake), -EKEYREJECTED);
	expect_hangup(fd, 1000);
}

static void stranger_on_a_lane(void)
{
	struct np_credentials guessed = {};

	start();
	wait_until_received(server, 1);
	refuse_lane(&guessed, (struct np_lane_name){ false, 0 });
	/* The session's id is visible on the wire; its key is not. */
	memcpy(guessed.id, client->peer->credentials.id, sizeof(guessed.id));
	refuse_lane(&guessed, (struct np_lane_name){ false, 0 });
	/* A recorded hello of a lane that is up, and a lane past the agreed number. */
	refuse_lane(&client->peer->credentials, (struct np_lane_name){ true, 0 });
	refuse_lane(&client->peer->credentials, (struct np_lane_name){ true, 1 });
	stop(4);
}

static void garbage(void)
{
	char noise[1000];
	int fd;

	start();
	fd = dial();
	say(fd, "G", 1);
	expect_hangup(fd, 1000);
	for (u32 seed = 1; seed <= 20; seed++) {
		pattern_fill(noise, seed, 0, sizeof(noise));
		if (seed % 2)
			memcpy(noise, "netpath", 8);
		fd = dial();
		say(fd, noise, sizeof(noise));
		expect_hangup(fd, 4000);
	}
	stop(21);
}

static void silence(void)
{
	static int fds[700];
	size_t heap;
	u32 waiting;

	start();
	wait_until_received(server, 1);
	heap = mallinfo2().uordblks;
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		fds[i] = dial();
	pthread_mutex_lock(&server->ctx->listener->loop.lock);
	waiting = server->ctx->listener->nr_pending;
	pthread_mutex_unlock(&server->ctx->listener->loop.lock);
	CHECK(waiting <= 512);
	CHECK(mallinfo2().uordblks < heap + 3 * MiB);
	for (size_t i = 0; i < ARRAY_SIZE(fds); i++)
		expect_hangup(fds[i], 6000);
	stop(ARRAY_SIZE(fds));
}

static void expect_protocol_error(const u8 *message, size_t length)
{
	struct np_hello hello = { .lanes = 1, .name = "rude" };
	struct np_handshake handshake;
	static u8 record[NP_CIPHER_MAX_RECORD];
	struct netpath_event *event;
	struct np_cipher cipher;
	int fd = dial();

	np_handshake_connect(&handshake, &client->ctx->secret, &hello);
	CHECK_OK(shake_hands(fd, &handshake));
	np_cipher_init(&cipher, &handshake.credentials, true);
	memcpy(record + NP_CIPHER_HEADER, message, length);
	say(fd, record, np_cipher_seal(&cipher, record, length));
	expect_hangup(fd, 1000);
	next_status(server, NETPATH_EVENT_PEER_ACCEPTED);
	event = next_event(server, PEER_LOST);
	CHECK(event->status == -EPROTO && !strcmp(event->peer_name, "rude"));
	netpath_peer_close(event->peer);
	netpath_event_free(event);
}

static void past_a_limit(void)
{
	struct np_hello greedy = { .lanes = NETPATH_MAX_LANES + 1 };
	static u8 message[NP_MAX_MESSAGE];
	struct np_handshake handshake;
	u8 *at = message;
	int fd;

	start();
	fd = dial();
	np_handshake_connect(&handshake, &client->ctx->secret, &greedy);
	CHECK_EQ(shake_hands(fd, &handshake), -EPROTO);
	CHECK(strstr(rig_error.message, "the limits are 16"));
	expect_hangup(fd, 1000);

	/* Only the header of a 4 GiB message. */
	np_put(&at, NP_MSG_END, 4);
	np_put(&at, UINT32_MAX, 4);
	expect_protocol_error(message, NP_HEADER_BYTES);

	at = message;
	np_message_put_empty(&at, NP_MSG_END, NP_MAX_TRANSFERS);
	expect_protocol_error(message, NP_HEADER_BYTES);

	at = message;
	np_message_begin(&at, NP_MSG_END, NP_FLAG_NOTIFICATION, 0);
	at += NETPATH_MAX_NOTIFICATION + 1;
	np_message_end(message, at);
	expect_protocol_error(message, at - message);
	stop(1);
}

static void unread_notifications(void)
{
	static char longest[NETPATH_MAX_NOTIFICATION];
	int delivered = 0;

	pair_start(MiB);
	for (int i = 0; i < 1500; i++)
		CHECK_OK(netpath_notify(client->peer, OPTS(NOTE(longest)), &rig_error));
	for (int i = 0; i < 1500; i++) {
		int status = next_status(client, COMPLETION);

		CHECK(!status || status == -ENOBUFS);
		delivered += !status;
	}
	CHECK(delivered > 900 && delivered * sizeof(longest) <= 4 * MiB);
	pair_check_alive();
	while (delivered--)
		CHECK_OK(next_status(server, NOTIFICATION));
	CHECK_OK(netpath_notify(client->peer, OPTS(NOTE(longest)), &rig_error));
	CHECK_OK(next_status(client, COMPLETION));
	pair_stop();
}

static void notifications_without_gaps(void)
{
	static char longest[NETPATH_MAX_NOTIFICATION];

	rig_init(&rig);
	server->opts.max_unread = 2 * sizeof(longest);
	pair_start(MiB);
	CHECK_OK(netpath_notify(client->peer, OPTS(NOTE(longest)), &rig_error));
	CHECK_OK(next_status(client, COMPLETION));
	CHECK_OK(netpath_notify(client->peer, OPTS(NOTE(longest)), &rig_error));
	/* This would fit. It is refused here if the peer is lost already. */
	if (netpath_notify(client->peer, OPTS(NOTE("short")), NULL) > 0)
		CHECK(next_status(client, COMPLETION));
	CHECK(next_status(client, COMPLETION));
	CHECK_EQ(next_status(client, PEER_LOST), -ECONNABORTED);
	CHECK(strstr(rig_error.message, "too many notifications were unread"));
	CHECK_OK(next_status(server, NOTIFICATION));
	CHECK_EQ(next_status(server, PEER_LOST), -ENOBUFS);
	pair_stop();
}

static const struct test_case cases[] = {
	{ "a wrong or missing secret is refused", wrong_secret },
	{ "a stranger on a lane is refused", stranger_on_a_lane },
	{ "garbage is refused", garbage },
	{ "700 connections that send nothing are dropped", silence, true },
	{ "requests past a limit are refused", past_a_limit },
	{ "unread notifications are bounded", unread_notifications, true },
	{ "a peer that exceeds max_unread is lost", notifications_without_gaps, true },
};

RIG_MAIN_IN(cases, .slow_in_vm = true)
