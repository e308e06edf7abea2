/* SPDX-License-Identifier: MIT */
/*
 * What the examples share, so that each shows only its own idea: arguments, one
 * context, waiting, passing keys, and test data. Any failure ends the program.
 */
#ifndef EXAMPLE_H
#define EXAMPLE_H

#include <err.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <netpath.h>

#define KiB UINT64_C(1024)
#define MiB (1024 * KiB)

#define PATIENCE_MS 60000
#define PIECE	    (64 * KiB)

static struct netpath_ctx *ctx;
static struct netpath_error error;
static struct netpath_event *last_event;

/* Wraps a call that was given &error. */
static inline int64_t check(int64_t result)
{
	if (result < 0)
		errx(1, "%s", error.message);
	return result;
}

/* Frees the peers, keys and regions too, and puts the NIC back as it was. */
static inline void close_context(void)
{
	netpath_event_free(last_event);
	netpath_ctx_destroy(ctx);
}

/* printf() only fills a buffer, so a full disk shows here. */
static inline void check_output(void)
{
	if (fflush(stdout) || ferror(stdout)) {
		warn("cannot write the result");
		_Exit(1);
	}
}

static inline void create_context(const char *memory, uint32_t flags)
{
	struct netpath_ctx_opts opts = {
		.size = sizeof(opts),
		.flags = flags,
		.memory = memory,
		.pool_size = 16 * MiB,
	};

	check(netpath_ctx_create(&opts, &ctx, &error));
	atexit(check_output);
	atexit(close_context);
}

/* Takes "recv|send MEMORY ADDR...", and returns whether this end sends. */
static inline bool open_context(int argc, char **argv, int max_receivers)
{
	bool sends = argc > 1 && !strcmp(argv[1], "send");

	if (argc < 4 || argc > 3 + (sends ? max_receivers : 1) ||
	    (!sends && strcmp(argv[1], "recv") != 0)) {
		fprintf(stderr, "usage: %s recv MEMORY ADDR\n       %s send MEMORY ADDR%s\n",
			argv[0], argv[0], max_receivers > 1 ? "..." : "");
		fputs("MEMORY is host, udmabuf, dmaplane, bar or cuda. ADDR is HOST:PORT.\n",
		      stderr);
		exit(2);
	}
	/* An end that only sends needs no receive queue, and so no privilege. */
	create_context(argv[2], sends ? NETPATH_CTX_SEND_ONLY : 0);
	return sends;
}

/* Takes "MEMORY LOCATION COUNT", the last two of which @usage names, and returns the count. */
static inline uint64_t open_local_context(int argc, char **argv, const char *usage, int limit)
{
	char *end = NULL;
	long count = argc == 4 ? strtol(argv[3], &end, 10) : 0;

	if (count < 1 || count > limit || *end) {
		fprintf(stderr, "usage: %s MEMORY %s (1 to %d)\n", argv[0], usage, limit);
		exit(2);
	}
	create_context(argv[1], NETPATH_CTX_SEND_ONLY);
	return count;
}

/* Waits for an event of @type and skips others. The next call frees it. */
static inline const struct netpath_event *await(enum netpath_event_type type)
{
	for (;;) {
		netpath_event_free(last_event);
		last_event = NULL;
		if (netpath_event_wait(ctx, PATIENCE_MS, &last_event))
			errx(1, "nothing happened for %d s; is the other end running?",
			     PATIENCE_MS / 1000);
		if (last_event->type == type && !last_event->status)
			return last_event;
		if (last_event->status || last_event->type == NETPATH_EVENT_PEER_LOST)
			errx(1, "%s", last_event->reason);
	}
}

static inline struct netpath_peer *accept_sender(const char *address)
{
	char text[NETPATH_MAX_BLOB];

	check(netpath_listen(ctx, address, &error));
	if (netpath_address_text(ctx, 0, text, sizeof(text)) > 0)
		warnx("listening on %s", text);
	return await(NETPATH_EVENT_PEER_ACCEPTED)->peer;
}

static inline void notify(struct netpath_peer *peer, const void *bytes, size_t length)
{
	struct netpath_transfer_opts opts = {
		.size = sizeof(opts),
		.notification = bytes,
		.notification_length = length,
	};

	check(netpath_notify(peer, &opts, &error));
}

/* A key can travel by any means. Here it goes in a notification. */
static inline void give_key(struct netpath_peer *peer, const struct netpath_key *key)
{
	char blob[NETPATH_MAX_BLOB];

	notify(peer, blob, netpath_key_export(key, blob, sizeof(blob)));
}

static inline struct netpath_remote_key *take_key(void)
{
	const struct netpath_event *event = await(NETPATH_EVENT_NOTIFICATION);
	struct netpath_remote_key *key;

	check(netpath_remote_key_import(event->notification, event->notification_length, &key,
					&error));
	return key;
}

/* The test data: one endless stream, in which no byte is zero. */
static inline uint8_t data_at(uint64_t position)
{
	return (position * position * UINT64_C(0x9e3779b97f4a7c15)) >> 56 | 1;
}

/* Puts the data from @position on at @offset of a region, mapped or not. */
static inline void fill(struct netpath_region *region, uint64_t offset, uint64_t length,
			uint64_t position)
{
	uint8_t piece[PIECE];

	for (uint64_t done = 0; done < length; done += PIECE) {
		size_t size = length - done < PIECE ? length - done : PIECE;

		for (size_t i = 0; i < size; i++)
			piece[i] = data_at(position + done + i);
		check(netpath_region_put(region, offset + done, piece, size, &error));
	}
}

static inline void verify_bytes(const uint8_t *bytes, uint64_t length, uint64_t position)
{
	for (uint64_t i = 0; i < length; i++)
		if (bytes[i] != data_at(position + i))
			errx(1, "byte %" PRIu64 " arrived as 0x%02x, not 0x%02x", position + i,
			     bytes[i], data_at(position + i));
}

/* The counterpart of fill(). */
static inline void verify(struct netpath_region *region, uint64_t offset, uint64_t length,
			  uint64_t position)
{
	uint8_t piece[PIECE];

	for (uint64_t done = 0; done < length; done += PIECE) {
		size_t size = length - done < PIECE ? length - done : PIECE;

		check(netpath_region_get(region, offset + done, piece, size, &error));
		verify_bytes(piece, size, position + done);
	}
}

static inline void report(void)
{
	struct netpath_ctx_stats stats = { .size = sizeof(stats) };

	netpath_ctx_get_stats(ctx, &stats);
	printf("%s %" PRIu64 " bytes: %" PRIu64 " by devmem, %" PRIu64 " bounced\n",
	       stats.tx_bytes ? "sent" : "verified", stats.tx_bytes + stats.rx_bytes,
	       stats.devmem_bytes, stats.bounced_bytes);
}

#endif
