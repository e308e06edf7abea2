/* SPDX-License-Identifier: MIT */
/*
 * libnetpath's KV store: blocks of regions, kept on disk under keys.
 *
 * The conventions of netpath.h hold, except that a call on a batch can fail for
 * some blocks and succeed for others. All calls but those on keys block.
 */
#ifndef NETPATH_STORE_H
#define NETPATH_STORE_H

#include <netpath.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define NETPATH_STORE_KEY_BYTES	     32
#define NETPATH_STORE_MAX_BLOCK	     (1ULL << 32) /* bytes */
#define NETPATH_STORE_MAX_SPANS	     4096 /* in one block */
#define NETPATH_STORE_MAX_MODEL_NAME 255 /* bytes */
#define NETPATH_STORE_MAX_MODELS     4096 /* that have blocks in one store */
#define NETPATH_STORE_MAX_SERVERS    256 /* addresses of one cluster */

struct netpath_store;

/**
 * struct netpath_store_key - the name of a block
 * @bytes: any; the next two functions make them
 */
struct netpath_store_key {
	uint8_t bytes[NETPATH_STORE_KEY_BYTES];
};

/**
 * netpath_store_name_key() - hash a name, such as a model's identity
 * @name: the bytes
 * @length: how many
 * @key: receives the key
 *
 * Context: Any thread; does not block.
 */
void netpath_store_name_key(const void *name, size_t length, struct netpath_store_key *key);

/**
 * netpath_store_chain_keys() - make the keys of a run of tokens
 * @parent: the key of the block before them, or at the start the model's name key
 * @tokens: the tokens
 * @count: how many
 * @block_tokens: tokens in a block
 * @keys: receives @count / @block_tokens keys; a partial block has none
 *
 * Two blocks get the same key only if the model and all tokens up to their end
 * are the same.
 *
 * Context: Any thread; does not block.
 * Return: 0, or -EINVAL if @block_tokens is 0.
 */
int netpath_store_chain_keys(const struct netpath_store_key *parent, const uint32_t *tokens,
			     size_t count, size_t block_tokens, struct netpath_store_key *keys);

/* Change nothing. Any number of readers may open a store, also beside its writer. */
#define NETPATH_STORE_READ_ONLY (1U << 0)
/* Fail with -ENOENT rather than start a store in a directory that has none. */
#define NETPATH_STORE_EXISTING (1U << 1)
/* Start an empty store, and lose whatever the block device or the old store held. */
#define NETPATH_STORE_FORMAT (1U << 2)
/* Open a block device that another host did not close, unless that host shows life. */
#define NETPATH_STORE_TAKE_OVER (1U << 3)
/* Let a kernel thread poll for submissions, where that is allowed. */
#define NETPATH_STORE_SQPOLL (1U << 4)
/* If the blocks exceed a lowered capacity, evict those used least recently. */
#define NETPATH_STORE_EVICT (1U << 5)

/**
 * struct netpath_store_opts - options of netpath_store_open()
 * @size: sizeof this struct
 * @flags: NETPATH_STORE_*
 * @depth: reads or writes of up to 1 MiB that a call keeps in flight, at most
 *	256; default 32
 * @capacity: bytes for blocks, each of which takes a multiple of 4 KiB. The store
 *	remembers it. A new store's default is half of what is free in the file
 *	system, or the device less up to 8 GiB, which leaves spare room for a put.
 *	Lowering it keeps all blocks if they fit, and else needs NETPATH_STORE_EVICT
 * @dram: bytes of host memory for copies of the blocks used last; default none
 */
struct netpath_store_opts {
	size_t size;
	uint32_t flags;
	uint32_t depth;
	uint64_t capacity;
	uint64_t dram;
};

/**
 * netpath_store_open() - open a store in this process
 * @ctx: the context of the regions that it will use
 * @location: a directory, which is made if need be, or a block device; or NULL for a store
 *	in host memory alone, which needs a capacity and ends when it is closed
 * @opts: options
 * @store: receives the store, which the caller frees with netpath_store_close()
 * @err: receives the reason for a failure
 *
 * A call that is refused changes nothing. What NETPATH_STORE_EVICT has cost is logged,
 * and counts in the stats' evictions.
 *
 * Context: Any thread; blocks while it reads the catalog, moves blocks below a lowered
 * capacity, or waits some seconds for a sign of life from a device's last writer.
 * Return: 0; -EBUSY if it has a writer; -EFBIG if its blocks exceed the capacity;
 * -EMEDIUMTYPE if @location holds something else; -EPROTONOSUPPORT if it is too new;
 * -EBADMSG if it is damaged beyond opening; -ENOENT; -EINVAL; or the disk's error.
 */
int netpath_store_open(struct netpath_ctx *ctx, const char *location,
		       const struct netpath_store_opts *opts, struct netpath_store **store,
		       struct netpath_error *err);

/**
 * netpath_store_connect() - use the stores that other processes serve, as one
 * @ctx: the context of the regions that it will use
 * @address: "host:port" or "[v6]:port", or several, separated by commas or spaces. A name
 *	stands for all servers that it resolves to, and is resolved again every 5 seconds
 * @store: receives the store, which the caller frees with netpath_store_close()
 * @err: receives the reason for a failure
 *
 * Each block lies on one of the servers, by rendezvous hashing. While any of them answers,
 * the blocks of the others are missing, and puts go to the next in rank. A server may start
 * later, or restart. The connections cause no events in the application's queue.
 *
 * Context: Any thread; does not block.
 * Return: 0, -EINVAL, -E2BIG or -ENOMEM.
 */
int netpath_store_connect(struct netpath_ctx *ctx, const char *address,
			  struct netpath_store **store, struct netpath_error *err);

/**
 * netpath_store_serve() - let other processes use a store, until it is closed
 * @store: from netpath_store_open()
 * @address: as for netpath_listen(), whose place in the context this takes
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks as netpath_listen() does.
 * Return: As netpath_listen(), and -EOPNOTSUPP for a store of another process.
 */
int netpath_store_serve(struct netpath_store *store, const char *address,
			struct netpath_error *err);

/**
 * netpath_store_close() - free a store
 * @store: the store, or NULL
 *
 * Context: Any thread, while no other uses the store; blocks.
 */
void netpath_store_close(struct netpath_store *store);

/**
 * struct netpath_store_span - a range of a region, with any alignment
 * @region: the region
 * @offset: first byte
 * @length: bytes
 */
struct netpath_store_span {
	struct netpath_region *region;
	uint64_t offset;
	uint64_t length;
};

/**
 * struct netpath_store_block - one block of a batch
 * @key: its key
 * @spans: where its bytes lie in memory, in order
 * @nr_spans: entries in @spans, at most NETPATH_STORE_MAX_SPANS
 * @status: receives 0 or a negative errno
 * @length: receives its bytes in the store, or 0 if it is not there
 */
struct netpath_store_block {
	struct netpath_store_key key;
	const struct netpath_store_span *spans;
	uint32_t nr_spans;
	int32_t status;
	uint64_t length;
};

/* Skip the blocks that the store has, rather than replace them. They count as used. */
#define NETPATH_STORE_PUT_IF_ABSENT (1U << 0)

/**
 * netpath_store_put() - store blocks
 * @store: the store
 * @blocks: the blocks. GPU work that writes their memory must have finished
 * @count: entries in @blocks
 * @flags: NETPATH_STORE_PUT_*
 * @err: receives the reason for the status that is returned
 *
 * A block with status 0 is durable, until it is deleted or evicted. The blocks
 * used least recently make room; of one batch, the later count as older. They go
 * once the put has its data, and a block that fails leaves the one under its key.
 *
 * Context: Any thread; blocks.
 * Return: 0 if every status is, else one of them: -ENOSPC if the disk is full;
 * -EFBIG if the block does not fit the capacity, or a device beside the block that it
 * replaces; -EMSGSIZE if it is skipped for one of another length; -ESTALE if another
 * host has taken the device over; -EHOSTDOWN if it may replace, and more than half of a
 * cluster does not answer; -EROFS; -ERANGE; -E2BIG; -EINVAL; or the disk's or the
 * connection's error.
 */
int netpath_store_put(struct netpath_store *store, struct netpath_store_block *blocks, size_t count,
		      uint32_t flags, struct netpath_error *err);

/**
 * struct netpath_store_put_opts - options of netpath_store_put_with()
 * @size: sizeof this struct
 * @flags: NETPATH_STORE_PUT_*
 * @reserved: 0
 * @model: a label for the blocks that are written, for netpath_store_drop(): any text of up
 *	to NETPATH_STORE_MAX_MODEL_NAME bytes, less the white space around it. Default none
 * @written: receives for each block whether it was written; may be NULL
 */
struct netpath_store_put_opts {
	size_t size;
	uint32_t flags;
	uint32_t reserved;
	const char *model;
	bool *written;
};

/**
 * netpath_store_put_with() - netpath_store_put(), with options
 * @store: the store
 * @blocks: the blocks
 * @count: entries in @blocks
 * @opts: options
 * @err: receives the reason for the status that is returned
 *
 * Context: Any thread; blocks.
 * Return: As netpath_store_put(); -E2BIG also if the store has NETPATH_STORE_MAX_MODELS others.
 */
int netpath_store_put_with(struct netpath_store *store, struct netpath_store_block *blocks,
			   size_t count, const struct netpath_store_put_opts *opts,
			   struct netpath_error *err);

/**
 * netpath_store_get() - load blocks
 * @store: the store
 * @blocks: the blocks, whose spans must add up to their stored length
 * @count: entries in @blocks
 * @err: receives the reason for the status that is returned
 *
 * Bytes are checked before they are copied. Of a block that fails, some may have
 * been copied. Nothing touches the memory after the call.
 *
 * Context: Any thread; blocks.
 * Return: 0 if every status is, else the gravest: -ENOENT for a missing block;
 * -EBADMSG for a damaged one; -EMSGSIZE if its length differs; -ERANGE; -E2BIG;
 * -EINVAL; or the disk's or the connection's error.
 */
int netpath_store_get(struct netpath_store *store, struct netpath_store_block *blocks, size_t count,
		      struct netpath_error *err);

/**
 * netpath_store_verify() - read blocks from disk only to check them
 * @store: the store
 * @blocks: the blocks; their spans are ignored
 * @count: entries in @blocks
 * @err: receives the reason for the status that is returned
 *
 * Context: Any thread; blocks.
 * Return: As netpath_store_get().
 */
int netpath_store_verify(struct netpath_store *store, struct netpath_store_block *blocks,
			 size_t count, struct netpath_error *err);

/**
 * netpath_store_prefix() - count the leading keys whose blocks are stored
 * @store: the store
 * @keys: the keys
 * @count: entries in @keys
 * @err: receives the reason for a failure
 *
 * Those blocks count as used, but can still be evicted before a get.
 *
 * Context: Any thread; blocks for a server's answer.
 * Return: The count, or the connection's error.
 */
int64_t netpath_store_prefix(struct netpath_store *store, const struct netpath_store_key *keys,
			     size_t count, struct netpath_error *err);

/* Change neither the order of use nor the stats. */
#define NETPATH_STORE_PEEK (1U << 0)

/**
 * netpath_store_contains() - find out which blocks are stored
 * @store: the store
 * @keys: the keys
 * @count: entries in @keys
 * @flags: NETPATH_STORE_PEEK or 0
 * @found: receives the answer for each key; may be NULL
 * @err: receives the reason for a failure
 *
 * The blocks that are found count as used, the later ones as older.
 *
 * Context: Any thread; blocks for one round trip to the servers.
 * Return: How many were found; -EINVAL; or the connection's error.
 */
int64_t netpath_store_contains(struct netpath_store *store, const struct netpath_store_key *keys,
			       size_t count, uint32_t flags, bool *found,
			       struct netpath_error *err);

/**
 * netpath_store_longest_prefix() - find the store with the longest prefix
 * @stores: the stores, which are asked at the same time
 * @nr_stores: entries in @stores, 1 to NETPATH_MAX_PEERS
 * @keys: the keys
 * @count: entries in @keys
 * @best: receives the index of the first store with that prefix
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks until each has answered or failed.
 * Return: The length of the prefix; -EINVAL; or, if no store answers, the first one's error.
 */
int64_t netpath_store_longest_prefix(struct netpath_store *const *stores, size_t nr_stores,
				     const struct netpath_store_key *keys, size_t count,
				     size_t *best, struct netpath_error *err);

/**
 * netpath_store_delete() - remove blocks, durably
 * @store: the store
 * @keys: their keys; missing ones are skipped
 * @count: entries in @keys
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks.
 * Return: How many were there; -EHOSTDOWN if more than half of a cluster does not answer;
 * -EROFS; or the disk's or the connection's error.
 */
int64_t netpath_store_delete(struct netpath_store *store, const struct netpath_store_key *keys,
			     size_t count, struct netpath_error *err);

/**
 * netpath_store_drop() - remove the blocks of a model, durably
 * @store: the store
 * @model: the label that they were put with
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks.
 * Return: As netpath_store_delete(), and -EINVAL or -E2BIG for a bad label.
 */
int64_t netpath_store_drop(struct netpath_store *store, const char *model,
			   struct netpath_error *err);

/**
 * struct netpath_store_model - the blocks that have one label
 * @name: the label. It may be any bytes, so escape it before you show it
 * @blocks: how many
 * @bytes: how much of the capacity they take
 */
struct netpath_store_model {
	char name[NETPATH_STORE_MAX_MODEL_NAME + 1];
	uint64_t blocks;
	uint64_t bytes;
};

/**
 * netpath_store_list_models() - list the labels that have blocks, in the order of strcmp()
 * @store: the store
 * @after: the last name of the previous call, or NULL
 * @models: receives them
 * @capacity: room in @models
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks for a server's answer.
 * Return: How many it filled in, which is 0 only at the end; or the connection's error.
 */
int64_t netpath_store_list_models(struct netpath_store *store, const char *after,
				  struct netpath_store_model *models, size_t capacity,
				  struct netpath_error *err);

/**
 * netpath_store_list() - list blocks in the order of their keys
 * @store: the store
 * @after: the last key of the previous call, or NULL
 * @blocks: receives keys and lengths, with no spans
 * @capacity: room in @blocks
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks for a server's answer.
 * Return: How many it filled in, which is 0 only at the end; or the connection's error.
 */
int64_t netpath_store_list(struct netpath_store *store, const struct netpath_store_key *after,
			   struct netpath_store_block *blocks, size_t capacity,
			   struct netpath_error *err);

/**
 * struct netpath_store_stats - what a store holds, and has done since it was opened
 * @size: sizeof this struct
 * @capacity: see &struct netpath_store_opts
 * @blocks: blocks that it holds
 * @bytes: how much of the capacity they take
 * @dram_bytes: bytes with a copy in host memory
 * @puts: blocks stored
 * @hits: blocks loaded
 * @misses: blocks that a get or a lookup did not find
 * @evictions: blocks dropped to make room
 * @written_bytes: bytes of blocks written to disk
 * @read_bytes: bytes of blocks read from disk
 * @dram_read_bytes: bytes of blocks that came from host memory instead
 * @damaged: times that a block failed its checksum
 * @lost_records: catalog records found damaged beyond repair when it was opened.
 *	All blocks stored before the last of those are gone
 * @disk_full: calls that failed for lack of room on the disk
 * @disk_errors: other failures of the disk
 * @io_uring: 1 if it uses io_uring, 0 if pread() and pwrite()
 * @direct_io: 1 if it uses O_DIRECT
 * @registered_buffers: 1 if io_uring has its buffers pinned
 * @sqpoll: 1 if a kernel thread polls for its submissions
 * @lookups: keys that netpath_store_prefix() and netpath_store_contains() were given
 * @lookup_hits: those that they found
 * @servers: how many stores these counters add up; 1 but for a cluster
 */
struct netpath_store_stats {
	size_t size;
	uint64_t capacity;
	uint64_t blocks;
	uint64_t bytes;
	uint64_t dram_bytes;
	uint64_t puts;
	uint64_t hits;
	uint64_t misses;
	uint64_t evictions;
	uint64_t written_bytes;
	uint64_t read_bytes;
	uint64_t dram_read_bytes;
	uint64_t damaged;
	uint64_t lost_records;
	uint64_t disk_full;
	uint64_t disk_errors;
	uint64_t io_uring;
	uint64_t direct_io;
	uint64_t registered_buffers;
	uint64_t sqpoll;
	uint64_t lookups;
	uint64_t lookup_hits;
	uint64_t servers;
};

/**
 * netpath_store_get_stats() - read the counters; for a cluster, their sums over those that answer
 * @store: the store
 * @stats: the caller's struct, with its size set
 * @err: receives the reason for a failure
 *
 * Context: Any thread; blocks for a server's answer.
 * Return: 0, -EINVAL if the size is not set, or the connection's error.
 */
int netpath_store_get_stats(struct netpath_store *store, struct netpath_store_stats *stats,
			    struct netpath_error *err);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif /* NETPATH_STORE_H */
