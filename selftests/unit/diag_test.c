// SPDX-License-Identifier: MIT
/* Finding the user at the other end of a connection. */
#include <poll.h>

#include "base/socket.h"
#include "nic/diag.h"

#include "kselftest_harness.h"

FIXTURE(connection)
{
	int listener;
	int client;
	int server;
};

FIXTURE_SETUP(connection)
{
	union np_address address;

	np_address_init(&address, AF_INET, &(u32){ htonl(INADDR_LOOPBACK) }, 0);
	self->listener = np_socket_listen(&address, NULL);
	ASSERT_EQ(0, np_address_local(self->listener, &address));
	/* Bound to the device, which hides a socket from a look-up that names none. */
	self->client = np_socket_connect(&address, 1);
	ASSERT_EQ(1, poll(&(struct pollfd){ self->listener, POLLIN, 0 }, 1, 10000));
	self->server = np_socket_accept(self->listener);
}

FIXTURE_TEARDOWN(connection)
{
	close(self->listener);
	close(self->client);
	close(self->server);
}

TEST_F(connection, each_end_finds_the_other)
{
	u32 client = UINT32_MAX, server = UINT32_MAX;

	ASSERT_EQ(0, np_diag_peer_uid(self->server, &client));
	ASSERT_EQ(0, np_diag_peer_uid(self->client, &server));
	EXPECT_EQ(geteuid(), client);
	EXPECT_EQ(geteuid(), server);
}

TEST_F(connection, a_closed_end_is_not_taken_for_root)
{
	u32 uid;

	close(self->client);
	self->client = -1;
	EXPECT_EQ(-ENOENT, np_diag_peer_uid(self->server, &uid));
}

TEST_HARNESS_MAIN
