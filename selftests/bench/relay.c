// SPDX-License-Identifier: MIT
/*
 * relay NAME ROUND_TRIP_US MBIT_PER_S: a link with a delay and a rate, between a TUN device in the
 * caller's network namespace and one in a new namespace of its own. It prints a line once both
 * exist, and ends with its standard input.
 *
 * It carries packets, so every program gets the same link whichever ports it picks, and TCP
 * sees the round trip. netem would do, but not every kernel has it.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <malloc.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define NSEC_PER_SEC 1000000000ULL
#define MAX_PACKET   (65536 + 64)
/* Of each direction. Beyond it, the device's own queue fills and drops. */
#define MAX_QUEUED (256 << 20)
#define READ_BATCH 16

struct packet {
	struct packet *next;
	uint64_t due;
	size_t length;
	char bytes[];
};

struct direction {
	int from, to;
	struct packet *head, **tail;
	size_t queued;
	uint64_t wire_free; /* when the last packet has left at the link's rate */
};

static uint64_t delay_ns, mbit_per_s;

static uint64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NSEC_PER_SEC + now.tv_nsec;
}

/* With these offloads a packet has up to 64 KiB, and nobody computes its checksum. */
static int open_tun(const char *name)
{
	struct ifreq request = { .ifr_flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR };
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) ||
	    ioctl(fd, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4))
		err(1, "cannot make a device with /dev/net/tun");
	return fd;
}

static void take_packets(struct direction *direction)
{
	for (int i = 0; i < READ_BATCH; i++) {
		struct packet *packet = malloc(sizeof(*packet) + MAX_PACKET);
		ssize_t length = packet ? read(direction->from, packet->bytes, MAX_PACKET) : -1;

		if (length < 0 && errno == EAGAIN) {
			free(packet);
			return;
		}
		packet = length < 0 ? NULL : realloc(packet, sizeof(*packet) + length);
		if (!packet)
			err(1, "cannot take a packet");
		direction->wire_free =
			MAX(direction->wire_free, now_ns()) + length * 8000 / mbit_per_s;
		*packet = (struct packet){ NULL, direction->wire_free + delay_ns, length };
		*direction->tail = packet;
		direction->tail = &packet->next;
		direction->queued += length;
	}
}

/* Returns when the next packet is due. */
static uint64_t deliver_packets(struct direction *direction, uint64_t now)
{
	struct packet *packet;

	while ((packet = direction->head) && packet->due <= now) {
		/* A device that is still down drops it. */
		if (write(direction->to, packet->bytes, packet->length) < 0 && errno != EIO)
			err(1, "cannot deliver a packet");
		direction->head = packet->next;
		direction->queued -= packet->length;
		free(packet);
	}
	if (packet)
		return packet->due;
	direction->tail = &direction->head;
	return now + NSEC_PER_SEC;
}

static void relay(struct direction *directions)
{
	struct pollfd fds[3] = { [2] = { STDIN_FILENO, POLLIN } };

	while (!fds[2].revents) {
		uint64_t now = now_ns(), next = now + NSEC_PER_SEC - 1;
		struct timespec timeout = {};

		for (int i = 0; i < 2; i++) {
			uint64_t due = deliver_packets(&directions[i], now);

			next = MIN(next, due);
			fds[i].fd = directions[i].queued < MAX_QUEUED ? directions[i].from : -1;
			fds[i].events = POLLIN;
		}
		now = now_ns();
		timeout.tv_nsec = next > now ? (long)(next - now) : 0;
		if (ppoll(fds, 3, &timeout, NULL) < 0)
			err(1, "ppoll");
		for (int i = 0; i < 2; i++)
			if (fds[i].revents)
				take_packets(&directions[i]);
	}
}

int main(int argc, char **argv)
{
	static struct direction directions[2];

	mbit_per_s = argc == 4 ? strtoull(argv[3], NULL, 10) : 0;
	if (!mbit_per_s)
		errx(2, "usage: relay NAME ROUND_TRIP_US MBIT_PER_S");
	delay_ns = strtoull(argv[2], NULL, 10) * 1000 / 2;
	/* Memory that went back to the kernel would have to be faulted in again. */
	mallopt(M_TRIM_THRESHOLD, 2 * MAX_QUEUED);

	directions[0].from = directions[1].to = open_tun(argv[1]);
	if (unshare(CLONE_NEWNET))
		err(1, "cannot make a network namespace");
	directions[1].from = directions[0].to = open_tun(argv[1]);
	puts("ready");
	fflush(stdout);
	relay(directions);
	return 0;
}
