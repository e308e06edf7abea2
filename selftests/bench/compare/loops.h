/* SPDX-License-Identifier: MIT */
/* The engines that are written in C, as engines/loops.py calls them. They exit on errors. */
#ifndef BENCH_LOOPS_H
#define BENCH_LOOPS_H

#include <netpath.h>
#include <stdbool.h>

#pragma GCC visibility push(default)

/* One end of a workload: the same blocks, in the order of @ids, in each region. */
struct pages {
	char *memory;
	uint64_t nr_regions;
	uint64_t nr_blocks;
	uint64_t block;
	const uint64_t *ids;
	bool reads;
};

struct bare;
struct bare *bare_open(const struct pages *pages, int fd);
void bare_serve(struct bare *bare);
void bare_move(struct bare *bare);

struct library;
/* With a worker for each of @lanes, or for 0 with the defaults. */
struct library *library_open(const struct pages *pages, uint32_t lanes);

/* @blobs is the address and then each region's key. */
struct blob {
	size_t length;
	char bytes[NETPATH_MAX_BLOB];
};

void library_offer(struct library *library, const char *address, struct blob *blobs);
/* Each of @nr_peers connections gets an equal part of a transfer. */
void library_connect(struct library *library, const struct blob *blobs, const uint64_t *remote_ids,
		     uint32_t nr_peers);
void library_move(struct library *library);

#pragma GCC visibility pop

#endif
