// SPDX-License-Identifier: MIT
/*
 * Two contexts whose control connection passes through the test, which records it
 * or meddles with it:
 *
 *   client  <-->  fds[CLIENT]  relay  fds[SERVER]  <-->  server
 */
#include <arpa/inet.h>
#include <netpath.h>
#include <poll.h>

#include "session/blob.h"
#include "session/handshake.h"
#include "unit/sim.h"

#include "kselftest_harness.h"

enum {
	CLIENT,
	SERVER
};

struct relay {
	struct netpath_ctx *ctx[2];
	struct netpath_peer *peer[2];
	int fds[2];
	u8 seen[2][64 * KiB]; /* all that each end has sent */
	size_t nr_seen[2];
};

struct bytes {
	u8 *at;
	size_t length;
};

static struct bytes take(struct relay *relay, int from, size_t length, int flags)
{
	u8 *at = relay->seen[from] + relay->nr_seen[from];
	ssize_t count;

	sim_check(length <= sizeof(relay->seen[from]) - relay->nr_seen[from], "too much was sent");
	count = recv(relay->fds[from], at, length, flags);
	sim_check(count == length || (count >= 0 && !flags), "an end fell silent");
	relay->nr_seen[from] += count;
	return (struct bytes){ at, count };
}

/* A header that ends in a length of @width bytes, that many bytes, and a trailer. */
static struct bytes take_whole(struct relay *relay, int from, size_t header, size_t width,
			       size_t trailer)
{
	struct bytes bytes = take(relay, from, header, MSG_WAITALL);
	struct np_reader length = { bytes.at + header - width, width };

	bytes.length += take(relay, from, np_get(&length, width) + trailer, MSG_WAITALL).length;
	return bytes;
}

static void give(struct relay *relay, int to, struct bytes bytes)
{
	sim_check(send(relay->fds[to], bytes.at, bytes.length, MSG_NOSIGNAL) == bytes.length,
		  "an end hung up");
}

static struct netpath_event *await(struct relay *relay, int end, enum netpath_event_type type)
{
	struct netpath_event *event;

	sim_check(!netpath_event_wait(relay->ctx[end], WAIT_MS, &event), "no event came");
	sim_check(event->type == type, "event %d came, not %d: %s", event->type, type,
		  event->reason);
	return event;
}

/* Forward all until the client's next completion, and return its status. */
static int forward(struct relay *relay)
{
	struct pollfd fds[] = { { relay->fds[CLIENT], POLLIN },
				{ relay->fds[SERVER], POLLIN },
				{ netpath_event_fd(relay->ctx[CLIENT]), POLLIN } };
	struct netpath_event *event;
	int status;

	while (netpath_event_wait(relay->ctx[CLIENT], 0, &event)) {
		sim_check(poll(fds, ARRAY_SIZE(fds), WAIT_MS) > 0, "nothing happens");
		for (int from = CLIENT; from <= SERVER; from++)
			if (fds[from].revents)
				give(relay, !from, take(relay, from, KiB, 0));
	}
	status = event->status;
	netpath_event_free(event);
	return status;
}

static void relay_open(struct relay *relay, const char *secret)
{
	struct netpath_ctx_opts opts = { .size = sizeof(opts), .name = "a name", .secret = secret };
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	const struct timeval patience = { WAIT_MS / 1000 };
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);
	struct netpath_event *event;
	char text[32];

	for (int end = CLIENT; end <= SERVER; end++)
		sim_check(!netpath_ctx_create(&opts, &relay->ctx[end], NULL), "no context");
	sim_check(!setsockopt(listener, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) &&
			  !bind(listener, (void *)&address, size) && !listen(listener, 1) &&
			  !getsockname(listener, (void *)&address, &size),
		  "the relay cannot listen");
	snprintf(text, sizeof(text), "127.0.0.1:%d", ntohs(address.sin_port));
	sim_check(!netpath_connect(relay->ctx[CLIENT], text, &relay->peer[CLIENT], NULL),
		  "the client cannot connect");
	relay->fds[CLIENT] = accept(listener, NULL, NULL);
	close(listener);

	address.sin_port = htons(netpath_listen(relay->ctx[SERVER], "127.0.0.1:0", NULL));
	relay->fds[SERVER] = socket(AF_INET, SOCK_STREAM, 0);
	setsockopt(relay->fds[SERVER], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
	sim_check(!connect(relay->fds[SERVER], (void *)&address, size), "the relay cannot connect");

	for (int frame = 0; frame < 4; frame++)
		give(relay, !(frame % 2), take_whole(relay, frame % 2, NP_PREAMBLE_BYTES, 2, 0));
	netpath_event_free(await(relay, CLIENT, NETPATH_EVENT_PEER_CONNECTED));
	event = await(relay, SERVER, NETPATH_EVENT_PEER_ACCEPTED);
	relay->peer[SERVER] = event->peer;
	netpath_event_free(event);
}

static bool was_seen(const struct relay *relay, const void *bytes, size_t length)
{
	return memmem(relay->seen[CLIENT], relay->nr_seen[CLIENT], bytes, length) ||
	       memmem(relay->seen[SERVER], relay->nr_seen[SERVER], bytes, length);
}

/* The record in which @end sends a message. */
static struct bytes record_of(struct relay *relay, int end, const char *text)
{
	sim_check(netpath_send(relay->peer[end], text, strlen(text) + 1, NULL, NULL) > 0,
		  "cannot send");
	return take_whole(relay, end, NP_CIPHER_HEADER, NP_CIPHER_HEADER,
			  NP_CIPHER_OVERHEAD - NP_CIPHER_HEADER);
}

#define EXPECT_MESSAGE(text)                                                               \
	do {                                                                               \
		struct netpath_event *heard = await(relay, SERVER, NETPATH_EVENT_MESSAGE); \
                                                                                           \
		EXPECT_STREQ(text, heard->message);                                        \
		netpath_event_free(heard);                                                 \
	} while (0)

#define EXPECT_LOST(code, words)                                                            \
	do {                                                                                \
		struct netpath_event *lost = await(relay, SERVER, NETPATH_EVENT_PEER_LOST); \
                                                                                            \
		EXPECT_EQ(code, lost->status);                                              \
		EXPECT_NE(NULL, strstr(lost->reason, words));                               \
		netpath_event_free(lost);                                                   \
	} while (0)

#define EXPECT_REJECTED() EXPECT_LOST(-EPROTO, "failed authentication")

static struct relay the_relay, *const relay = &the_relay;

FIXTURE(control){};

FIXTURE_VARIANT(control)
{
	const char *secret;
};

FIXTURE_VARIANT_ADD(control, with_a_secret){ "a secret of some length" };
FIXTURE_VARIANT_ADD(control, without){ NULL };

FIXTURE_SETUP(control)
{
	relay_open(relay, variant->secret);
}

FIXTURE_TEARDOWN(control)
{
	for (int end = CLIENT; end <= SERVER; end++)
		close(relay->fds[end]);
	for (int end = CLIENT; end <= SERVER; end++)
		netpath_ctx_destroy(relay->ctx[end]);
}

TEST_F(control, nothing_is_in_the_clear)
{
	static const char payload[] = "an inline write", note[] = "a notification",
			  message[] = "a message";
	const struct netpath_transfer_opts opts = { .size = sizeof(opts),
						    .notification = note,
						    .notification_length = sizeof(note) };
	struct netpath_region *source, *destination;
	u8 blob[NETPATH_MAX_BLOB], landed[sizeof(payload)];
	struct netpath_remote_key *remote;
	struct netpath_key *key;
	u64 id;

	ASSERT_EQ(0, netpath_region_alloc(relay->ctx[CLIENT], 4 * KiB, 0, &source, NULL));
	ASSERT_EQ(0, netpath_region_put(source, 0, payload, sizeof(payload), NULL));
	ASSERT_EQ(0, netpath_region_alloc(relay->ctx[SERVER], 4 * KiB, 0, &destination, NULL));
	ASSERT_EQ(0, netpath_key_create(destination, NETPATH_KEY_WRITE, NULL, &key, NULL));
	ASSERT_EQ(0, netpath_remote_key_import(blob, netpath_key_export(key, blob, sizeof(blob)),
					       &remote, NULL));
	id = htole64(remote->id);

	ASSERT_LT(0, netpath_write(relay->peer[CLIENT],
				   &(struct netpath_desc){ source, 0, remote, 0, sizeof(payload) },
				   1, &opts, NULL));
	ASSERT_EQ(0, forward(relay));
	netpath_event_free(await(relay, SERVER, NETPATH_EVENT_NOTIFICATION));
	ASSERT_EQ(0, netpath_region_get(destination, 0, landed, sizeof(landed), NULL));
	EXPECT_STREQ(payload, (char *)landed);
	ASSERT_LT(0, netpath_send(relay->peer[CLIENT], message, sizeof(message), NULL, NULL));
	ASSERT_EQ(0, forward(relay));
	EXPECT_MESSAGE(message);
	record_of(relay, SERVER, message);

	EXPECT_FALSE(was_seen(relay, &id, sizeof(id)));
	EXPECT_FALSE(was_seen(relay, payload, strlen(payload)));
	EXPECT_FALSE(was_seen(relay, note, strlen(note)));
	EXPECT_FALSE(was_seen(relay, message, strlen(message)));
	/* The handshake is only signed, which shows that the search can succeed. */
	EXPECT_TRUE(was_seen(relay, "a name", 6));
	netpath_remote_key_free(remote);
}

TEST_F(control, records_arrive_in_any_pieces)
{
	struct bytes first = record_of(relay, CLIENT, "first");
	struct bytes second = record_of(relay, CLIENT, "second");

	give(relay, SERVER, (struct bytes){ first.at, first.length + 1 });
	EXPECT_MESSAGE("first");
	give(relay, SERVER, (struct bytes){ second.at + 1, second.length - 1 });
	EXPECT_MESSAGE("second");
}

TEST_F(control, changed_and_both_ends_say_so)
{
	struct bytes record = record_of(relay, CLIENT, "first");
	struct netpath_event *event;

	record.at[record.length / 2] ^= 1;
	give(relay, SERVER, record);
	give(relay, CLIENT, take(relay, SERVER, KiB, 0));
	event = await(relay, CLIENT, NETPATH_EVENT_COMPLETION);
	EXPECT_NE(NULL, strstr(event->reason, "failed authentication"));
	netpath_event_free(event);
	shutdown(relay->fds[SERVER], SHUT_WR);
	EXPECT_REJECTED();
}

/* The server reports the loss once the connection has closed. */
static void give_last(struct bytes bytes)
{
	give(relay, SERVER, bytes);
	shutdown(relay->fds[SERVER], SHUT_WR);
}

TEST_F(control, replayed)
{
	struct bytes record = record_of(relay, CLIENT, "first");

	give(relay, SERVER, record);
	EXPECT_MESSAGE("first");
	give_last(record);
	EXPECT_REJECTED();
}

TEST_F(control, reordered)
{
	record_of(relay, CLIENT, "first");
	give_last(record_of(relay, CLIENT, "second"));
	EXPECT_REJECTED();
}

TEST_F(control, reflected)
{
	struct netpath_event *event;

	give_last(record_of(relay, SERVER, "first"));
	event = await(relay, SERVER, NETPATH_EVENT_COMPLETION);
	EXPECT_EQ(-EPROTO, event->status);
	netpath_event_free(event);
	EXPECT_REJECTED();
}

TEST_F(control, too_long)
{
	u8 header[NP_CIPHER_HEADER], *at = header;

	np_put(&at, NP_CIPHER_MAX_CONTENT + 1, sizeof(header));
	give_last((struct bytes){ header, sizeof(header) });
	EXPECT_REJECTED();
}

TEST_F(control, cut_within_a_record)
{
	struct bytes record = record_of(relay, CLIENT, "first");

	give_last((struct bytes){ record.at, record.length - 1 });
	EXPECT_LOST(-ECONNRESET, "without saying why");
}

TEST_F(control, cut_between_records)
{
	give_last(record_of(relay, CLIENT, "first"));
	EXPECT_MESSAGE("first");
	EXPECT_LOST(-ECONNRESET, "without saying why");
}

TEST_HARNESS_MAIN
