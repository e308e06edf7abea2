// SPDX-License-Identifier: MIT
/*
 * A faulty network. Listens on loopback and relays each connection to IPV4 PORT,
 * flipping one bit at OFFSET of each direction that gets so far. Runs until killed.
 */
#include <arpa/inet.h>
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"

#define MAX_CONNECTIONS 64

struct direction {
	int from;
	int to;
};

static u64 faulty_offset;

static void *relay(void *data)
{
	const struct direction *direction = data;
	u8 bytes[64 * KiB];
	u64 offset = 0;
	ssize_t count;

	while ((count = read(direction->from, bytes, sizeof(bytes))) > 0) {
		if (faulty_offset - offset < (u64)count)
			bytes[faulty_offset - offset] ^= 0x10;
		offset += count;
		if (send(direction->to, bytes, count, MSG_NOSIGNAL) != count)
			break;
	}
	shutdown(direction->to, SHUT_WR);
	return NULL;
}

static int listen_on_loopback(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t length = sizeof(address);

	address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	if (bind(fd, (void *)&address, length) || listen(fd, MAX_CONNECTIONS) ||
	    getsockname(fd, (void *)&address, &length))
		err(1, "cannot listen");
	warnx("listening on 127.0.0.1:%d", ntohs(address.sin_port));
	return fd;
}

static void relay_next(int listener, const struct sockaddr_in *target, struct direction both[2])
{
	int near = accept(listener, NULL, NULL);
	int far = socket(AF_INET, SOCK_STREAM, 0);
	pthread_t thread;

	if (near < 0 || connect(far, (const void *)target, sizeof(*target)))
		err(1, "cannot relay a connection");
	both[0] = (struct direction){ near, far };
	both[1] = (struct direction){ far, near };
	for (int i = 0; i < 2; i++)
		if (pthread_create(&thread, NULL, relay, &both[i]) || pthread_detach(thread))
			errx(1, "cannot start a thread");
}

int main(int argc, char **argv)
{
	static struct direction directions[MAX_CONNECTIONS][2];
	struct sockaddr_in target = { .sin_family = AF_INET };
	int listener;

	if (argc != 4 || inet_pton(AF_INET, argv[1], &target.sin_addr) != 1)
		errx(2, "usage: bitflip IPV4 PORT OFFSET");
	target.sin_port = htons(strtoul(argv[2], NULL, 10));
	faulty_offset = strtoull(argv[3], NULL, 10);

	listener = listen_on_loopback();
	for (int i = 0; i < MAX_CONNECTIONS; i++)
		relay_next(listener, &target, directions[i]);
	errx(1, "more than %d connections", MAX_CONNECTIONS);
}
