/* SPDX-License-Identifier: MIT */
/* A store in a new directory, or on the block device that NETPATH_TEST_DEVICE names. */
#ifndef SHELF_H
#define SHELF_H

#include <netpath_store.h>

#include "rpc/connection.h"
#include "scratch.h"

struct shelf {
	struct end *end;
	struct netpath_store *store;
};

#define STORE_OPTS(...)                \
	(&(struct netpath_store_opts){ \
		.size = sizeof(struct netpath_store_opts), .depth = 4, __VA_ARGS__ })

/* The same for all shelves of a case. On a device, one file holds both. */
const char *shelf_path(void);
const char *shelf_catalog_file(void);
const char *shelf_blocks_file(void);

struct shelf shelf_open(struct end *end, const struct netpath_store_opts *opts);
/* An empty one. */
struct shelf shelf_new(struct end *end, u64 capacity);
void shelf_reopen(struct shelf *shelf, const struct netpath_store_opts *opts);
struct netpath_store_stats shelf_stats(const struct shelf *shelf);
/* Of a store in this process. */
struct np_volume *shelf_volume(const struct shelf *shelf);
void shelf_rewrite(struct shelf *shelf);

struct netpath_store_key key_of(u32 number);

/* Block @number, as @length bytes of pattern @seed at an odd address. Returns its status. */
int shelf_put(struct shelf *shelf, u32 number, u64 length, u32 seed);
/* The same, or -EILSEQ if the bytes differ. Checks that none around them has changed. */
int shelf_get(struct shelf *shelf, u32 number, u64 length, u32 seed);

/* In one call, blocks whose pattern is their number and 1. The second counts those that it finds. */
void shelf_put_many(struct shelf *shelf, u32 first, u32 count, u64 length, const char *model);
u32 shelf_get_many(struct shelf *shelf, u32 first, u32 count, u64 length);

/* A put, to a store in this process, whose source fails after @sent bytes, if it has more. */
int shelf_put_cut_off(struct shelf *shelf, u32 number, u64 length, u64 sent);

/* @count blocks from @first on, each of NR_LAYERS spans. Returns how many arrived right. */
#define NR_LAYERS 3
u32 shelf_round_trip(struct shelf *shelf, u32 first, u32 count, u64 span_length);

/* For a scripted server: answer views, and return the next other request. */
int script_receive(struct np_rpc *rpc, struct np_rpc_message *request);

#endif
