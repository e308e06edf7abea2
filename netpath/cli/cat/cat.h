/* SPDX-License-Identifier: MIT */
/* netpath cat: one raw TCP stream, into or out of a dma-buf. */
#ifndef NP_CAT_H
#define NP_CAT_H

#include <poll.h>

#include "cli/cli.h"
#include "memory/memory.h"
#include "nic/netdev.h"

/* The most that one read, receive or copy moves. */
#define CAT_BATCH MiB

enum cat_role {
	CAT_PROBE,
	CAT_RECEIVE,
	CAT_SEND,
};

struct cat_options {
	enum cat_role role;
	const char *interface;
	const char *memory;
	union np_address server;
	union np_address client; /* the wildcard, with port 0, unless -c is given */
	u64 pool_size;
	u64 page_size; /* 0 for the kernel's default */
	u64 chunk; /* the longest iovec */
	u64 period; /* of the pattern to validate, or 0 */
	u64 first_queue; /* or NP_ANY_QUEUE */
	u64 nr_queues;
	u32 timeout_ms; /* for what the peer owes: a handshake, room for data */
	u32 wait_ms; /* for the listener to start */
	u32 idle_ms; /* for what it does not: a connection, more data; 0 is for ever */
	bool skip_setup;
	bool devmem_only;
	bool json;
};

struct cat_totals {
	char peer[NP_ADDRESS_TEXT];
	u64 started;
	u64 ended;
	u64 bytes;
	u64 linear_bytes;
	u64 ordinary_bytes;
	u64 fragments;
};

struct cat {
	struct cat_options options;
	struct np_link link;
	struct np_device device;
	/* Bytes pass through here if the CPU cannot use the dma-buf directly. */
	struct np_buffer bounce;
	struct np_job job;
	int stream; /* where the payload comes from, or goes */
	struct cat_totals totals;
};

/* Returns OPTIONS_PARSED or an exit status. */
int cat_parse_options(struct cat_options *options, int argc, char **argv);

int cat_probe(struct cat *cat, struct netpath_error *err);
int cat_receive(struct cat *cat, struct netpath_error *err);
int cat_send(struct cat *cat, struct netpath_error *err);

/* Run the copies that were added to cat->job, and empty it. */
int cat_run_copies(struct cat *cat, struct netpath_error *err);

/* poll() for a moment. Returns how many are ready; fails once a signal has come. */
int cat_poll(struct pollfd *fds, nfds_t count, struct netpath_error *err);

/* Wait for @events. -ETIMEDOUT, after @timeout_ms unless that is 0, is the caller's to explain. */
int cat_wait(int fd, short events, u32 timeout_ms, struct netpath_error *err);

/* Write all of @parts, which it uses up. */
int cat_write(int fd, struct iovec *parts, size_t count, struct netpath_error *err);

#endif
