/* SPDX-License-Identifier: MIT */
/*
 * A store is a volume in this process, or a client of another's. api.c checks the
 * caller's arguments, and both kinds cut a call into the same batches.
 */
#ifndef NP_STORE_H
#define NP_STORE_H

#include <netpath_device.h>
#include <netpath_store.h>

#include "base/fork.h"
#include "base/sized.h"
#include "rpc/request.h"

#define NP_CATALOG_FILE "store.catalog"
#define NP_BLOCKS_FILE	"store.blocks"

/* These bound a request, and a record of the catalog. */
#define NP_BATCH_BLOCKS 1024
#define NP_BATCH_SPANS	8192
#define NP_BATCH_BYTES	(2 * NETPATH_STORE_MAX_BLOCK)

/* Batches that a client sends before it has the first one's answer, and their messages. */
#define NP_MAX_PIPELINED       64
#define NP_MAX_PIPELINED_BYTES (2 * MiB)

/* These are requests on the wire too: append only. */
enum np_store_op {
	NP_STORE_PUT = NP_FIRST_REQUEST,
	NP_STORE_GET,
	NP_STORE_VERIFY,
	NP_STORE_PREFIX,
	NP_STORE_DELETE,
	NP_STORE_LIST,
	NP_STORE_STATS,
};

/* Each block comes with status 0 and with the sum of its spans as its length. */
struct np_block_batch {
	enum np_store_op op;
	u32 flags;
	struct netpath_store_block *blocks;
	size_t count;
	struct netpath_error failure; /* the gravest so far, if its code is set */
};

struct np_store_call {
	struct np_block_batch all;
	size_t started; /* blocks */
	struct netpath_error fatal; /* if its code is set, no further batch starts */
};

struct np_store_ops {
	void (*run)(struct netpath_store *store, struct np_store_call *call);
	/* NP_STORE_PREFIX or NP_STORE_DELETE. */
	int64_t (*count)(struct netpath_store *store, enum np_store_op op,
			 const struct netpath_store_key *keys, size_t count,
			 struct netpath_error *err);
	int64_t (*list)(struct netpath_store *store, const struct netpath_store_key *after,
			struct netpath_store_block *blocks, size_t capacity,
			struct netpath_error *err);
	int (*stats)(struct netpath_store *store, struct netpath_store_stats *stats,
		     struct netpath_error *err);
	/* Optional. */
	int (*serve)(struct netpath_store *store, const char *address, struct netpath_error *err);
	void (*close)(struct netpath_store *store);
};

struct netpath_store {
	const struct np_store_ops *ops;
	struct netpath_ctx *ctx;
	unsigned int generation; /* np_fork_generation() of its process */
};

extern const struct np_service np_store_service;

/* On the wire the counters are a list, in the order of the struct. */
#define NP_STORE_COUNTERS                                                                        \
	((sizeof(struct netpath_store_stats) - offsetof(struct netpath_store_stats, capacity)) / \
	 sizeof(uint64_t))

static inline uint64_t *np_store_counter(struct netpath_store_stats *stats, size_t index)
{
	return (uint64_t *)((char *)stats + offsetof(struct netpath_store_stats, capacity)) + index;
}

/*
 * volume.c: netpath_store_open() in two steps, for a caller that can fail in between.
 * The first only reads. The store can then be used, but keeps its old capacity on disk.
 */
int np_store_prepare(struct netpath_ctx *ctx, const char *location,
		     const struct netpath_store_opts *opts, struct netpath_store **store,
		     struct netpath_error *err);
int np_store_confirm(struct netpath_store *store, struct netpath_error *err);

/* batch.c. Cut off the call's next batch, if one is left; and take note of its result. */
bool np_batch_start(struct np_store_call *call, struct np_block_batch *batch);
void np_batch_finish(struct np_store_call *call, const struct np_block_batch *batch);
/* Fail one block, or all that have not failed yet. */
void np_block_fail(struct np_block_batch *batch, size_t index, const struct netpath_error *why);
void np_blocks_fail(struct np_block_batch *batch, const struct netpath_error *why);

#define NP_KEY_TEXT (2 * NETPATH_STORE_KEY_BYTES + 1)
const char *np_key_format(const struct netpath_store_key *key, char text[NP_KEY_TEXT]);

#endif
