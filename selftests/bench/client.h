/* SPDX-License-Identifier: MIT */
/* For the benchmarks that use only the public API. They exit on errors. */
#ifndef BENCH_CLIENT_H
#define BENCH_CLIENT_H

#include <err.h>
#include <netpath.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

#define KiB 1024ULL
#define MiB (1024 * KiB)

static struct netpath_error error;

/* For a call that was given &error. */
static inline void check(int64_t result)
{
	if (result < 0)
		errx(1, "%s", error.message);
}

/* Returns the transfer's user_data. */
static inline uint64_t await_completion(struct netpath_ctx *ctx)
{
	struct netpath_event *event;
	uint64_t user_data;
	bool completed;

	do {
		netpath_event_wait(ctx, -1, &event);
		if (event->status)
			errx(1, "%s", event->reason);
		completed = event->type == NETPATH_EVENT_COMPLETION;
		user_data = event->user_data;
		netpath_event_free(event);
	} while (!completed);
	return user_data;
}

/* A key to read and write a region of another context in this process. */
static inline struct netpath_remote_key *share(struct netpath_region *region)
{
	struct netpath_remote_key *remote;
	char blob[NETPATH_MAX_BLOB];
	struct netpath_key *key;

	check(netpath_key_create(region, NETPATH_KEY_READ | NETPATH_KEY_WRITE, NULL, &key, &error));
	check(netpath_remote_key_import(blob, netpath_key_export(key, blob, sizeof(blob)), &remote,
					&error));
	return remote;
}

static inline struct netpath_peer *connect_to(struct netpath_ctx *ctx, struct netpath_ctx *listener)
{
	char address[NETPATH_MAX_BLOB];
	struct netpath_peer *peer;

	check(netpath_connect_blob(ctx, address,
				   netpath_address_export(listener, address, sizeof(address)),
				   &peer, &error));
	return peer;
}

static inline double now_us(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

/* The only argument, or @otherwise if there is none. */
static inline int count_argument(int argc, char **argv, int otherwise, int max)
{
	char *end = "";
	long count = argc > 1 ? strtol(argv[1], &end, 10) : otherwise;

	if (argc > 2 || *end || count < 1 || count > max)
		errx(2, "give a number from 1 to %d, or none for %d", max, otherwise);
	return (int)count;
}

#endif
