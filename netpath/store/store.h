/* SPDX-License-Identifier: MIT */
/*
 * A store is a volume in this process, or a cluster of servers. api.c checks the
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

/* Keys in one request; they are taken NP_BATCH_BLOCKS at a time. */
#define NP_REQUEST_KEYS 16384

#define NP_DISK_STALLED "its disk has not answered for %.1f s; check the disk and the kernel's log"

#define NP_MODEL_TEXT (NETPATH_STORE_MAX_MODEL_NAME + 1)

/* These are requests on the wire too: append only. */
enum np_store_op {
	NP_STORE_PUT = NP_FIRST_REQUEST,
	NP_STORE_GET,
	NP_STORE_VERIFY,
	NP_STORE_LOOKUP,
	NP_STORE_DELETE,
	NP_STORE_LIST,
	NP_STORE_STATS,
	NP_STORE_DROP,
	NP_STORE_MODELS,
	NP_STORE_VIEW,
	NP_STORE_NOTES,
	NP_STORE_CATCH_UP,
	NP_STORE_CAUGHT_UP,
};

/* A lookup's flag beside NETPATH_STORE_PEEK: all keys after a missing one count as missing. */
#define NP_LOOKUP_LEADING (1U << 16)

/* On the wire and on disk. From NP_NOTE_ALL on they say what a peer has to remove. */
enum np_note_kind {
	NP_NOTE_SELF,
	NP_NOTE_MET,
	NP_NOTE_ALL,
	NP_NOTE_MODEL, /* the key is that of its name */
	NP_NOTE_BLOCK,
};

struct np_note {
	u8 kind;
	struct netpath_store_key key;
};

/* The client has just found this server again. */
#define NP_VIEW_RETURNED (1U << 0)
/* All of the view have just answered, and none had notes for another. */
#define NP_VIEW_CONFIRMED (1U << 1)

/* How a client sees the cluster, which it tells each server before each call. See peers.c. */
struct np_view {
	u32 nr_silent; /* addresses that it was given, which do not answer */
	u32 nr_members;
	u64 members[NETPATH_STORE_MAX_SERVERS]; /* their ids */
};

struct np_view_answer {
	u64 id;
	u64 instance; /* differs between two opens of a store, or of its copies */
	u64 stalled_ms; /* of its disk */
	bool wants_confirmation;
	u32 nr_behind;
	u64 behind[NETPATH_STORE_MAX_SERVERS]; /* members for which it has notes */
};

/* Each block comes with status 0 and with the sum of its spans as its length. */
struct np_block_batch {
	enum np_store_op op;
	u32 flags;
	struct netpath_store_block *blocks;
	size_t count;
	bool *written; /* one for each block, or NULL */
	const char *model; /* of a put; NULL or empty for none */
	size_t behind; /* blocks of its call that come after it */
	struct netpath_error failure; /* the gravest so far, if its code is set */

	/* A volume's. */
	struct np_caller *caller;
	u64 used; /* the time of use of the first block; each next one is older by 1 */
	u64 put_bytes; /* that it adds */
	u64 passed; /* on the index's clock: older blocks were evicted for it, or spared */
};

struct np_store_call {
	struct np_block_batch all;
	size_t started; /* blocks */
	struct netpath_error fatal; /* if its code is set, no further batch starts */
};

/* NP_STORE_LOOKUP or NP_STORE_DELETE. It only ever sets @found. */
struct np_key_batch {
	enum np_store_op op;
	u32 flags;
	const struct netpath_store_key *keys;
	size_t count;
	bool *found;
	size_t behind;
};

struct np_store_ops {
	void (*run)(struct netpath_store *store, struct np_store_call *call);
	int (*run_keys)(struct netpath_store *store, const struct np_key_batch *batch,
			struct netpath_error *err);
	int64_t (*drop)(struct netpath_store *store, const char *model, struct netpath_error *err);
	int64_t (*list)(struct netpath_store *store, const struct netpath_store_key *after,
			struct netpath_store_block *blocks, size_t capacity,
			struct netpath_error *err);
	int64_t (*models)(struct netpath_store *store, const char *after,
			  struct netpath_store_model *models, size_t capacity,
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
 * With @only it is opened just to get that block, which is quick however many it has.
 */
int np_store_prepare(struct netpath_ctx *ctx, const char *location,
		     const struct netpath_store_opts *opts, const struct netpath_store_key *only,
		     struct netpath_store **store, struct netpath_error *err);
int np_store_confirm(struct netpath_store *store, struct netpath_error *err);
/* Be the store's writer for a moment, if it has none, to record that a block was used. */
void np_store_record_use(struct netpath_ctx *ctx, const char *location,
			 const struct netpath_store_key *key);
/* Whether a store in this process can still take blocks. Does not wait for a call in progress. */
int np_store_check_health(struct netpath_store *store, struct netpath_error *err);

/* members.c: whether netpath_store_connect() would take them. */
int np_store_check_addresses(const char *addresses, struct netpath_error *err);

/* batch.c. Cut off the call's next batch, if one is left; and take note of its result. */
bool np_batch_start(struct np_store_call *call, struct np_block_batch *batch);
void np_batch_finish(struct np_store_call *call, const struct np_block_batch *batch);
/* Keep the graver of two failures. */
void np_note_failure(struct netpath_error *gravest, const struct netpath_error *why);
/* Fail one block, or all that have not failed yet. */
void np_block_fail(struct np_block_batch *batch, size_t index, const struct netpath_error *why);
void np_blocks_fail(struct np_block_batch *batch, const struct netpath_error *why);

/* For qsort(), on struct netpath_store_model. */
int np_model_compare(const void *a, const void *b);

#define NP_KEY_TEXT (2 * NETPATH_STORE_KEY_BYTES + 1)
const char *np_key_format(const struct netpath_store_key *key, char text[NP_KEY_TEXT]);

#endif
