/* SPDX-License-Identifier: MIT */
/*
 * A store in this process.
 *
 * Gets pin nothing, so a slow one holds up no put. If a block's space is reused
 * under a get, the checksum shows it, and the index tells that from damage.
 */
#ifndef NP_VOLUME_H
#define NP_VOLUME_H

#include "rpc/server.h"
#include "store/buffer_pool.h"
#include "store/catalog.h"
#include "store/dram.h"
#include "store/store.h"

/* What a volume knows of the call that a batch belongs to. Starts out zeroed. */
struct np_caller {
	u64 left; /* blocks that are still to come */
	u64 used; /* the time of use of the next one */
	u64 bytes; /* of a put's blocks so far */
	bool missed; /* a lookup has not found a key */

	/* How a client sees the cluster; see peers.c. */
	u32 nr_members;
	const u64 *members;
	bool outvoted; /* it may not remove or replace blocks */
	u64 hidden; /* blocks inserted up to this are missing, for this caller */
};

/* Pipelines that no call is using. */
struct np_pipelines {
	pthread_mutex_t lock;
	struct list_head idle[2]; /* without buffers, and with */
	u32 count[2]; /* idle or not */
};

struct np_volume {
	/* Fixed once it is open. */
	struct netpath_store store;
	struct netpath_store_opts opts; /* with the defaults filled in */
	struct np_file files[2];
	struct np_file *data; /* in a directory the second file, else the first */
	u64 data_start;
	u64 room; /* no piece lies beyond it */
	const struct netpath_store_key *only; /* the index has no other block */
	u64 instance; /* random */

	/*
	 * Held while blocks come and go, and while space is taken, but never while a client is
	 * waited for. The lock of the index nests inside.
	 */
	struct np_fair_lock write_lock;
	struct np_catalog catalog;
	bool claimed; /* before that, nothing has been written */
	struct np_fair_lock flush_lock; /* nests inside, too */
	atomic_bool failed; /* a flush has, or the catalog's log is broken; needs no lock */
	u64 saved_capacity; /* opts has the one that was asked for */
	u64 least_usage; /* of the disk, when space was last given back */
	bool giving_back;
	u64 given_back; /* up to this offset, meanwhile */
	u64 defragmented; /* up to this offset, the last time */
	u64 evicted_bytes;
	u64 incoming; /* bytes of the puts in progress */

	/* Under the lock of the index. */
	struct np_index index;
	struct np_notes notes;
	u64 id;
	u64 doubted; /* blocks inserted up to this may have been removed from the cluster */
	struct netpath_store_stats stats;

	/* For peers.c. The lock nests inside that of the index. */
	struct {
		pthread_mutex_t lock;
		pthread_cond_t stop;
		pthread_t thread;
		bool running;
		bool paused;
		u64 last_tick;
	} watch;

	struct np_lease lease;
	struct np_rpc_server *server;
	struct np_dram dram;
	struct np_pipelines pipelines;
	struct np_buffer_pool buffers;
};

static inline bool np_volume_is_read_only(const struct np_volume *volume)
{
	return volume->opts.flags & NETPATH_STORE_READ_ONLY;
}

static inline u64 np_volume_stalled_ms(const struct np_volume *volume)
{
	return max_u64(np_file_stalled_ms(volume->files), np_file_stalled_ms(volume->data));
}

/* place.c: open the files and the catalog's log, as opts says. Close them even if it fails. */
int np_volume_attach(struct np_volume *volume, const char *path, struct netpath_error *err);
/* Take the write lock if this process may write. The first call claims the store. */
int np_volume_begin_write(struct np_volume *volume, struct netpath_error *err);
void np_volume_end_write(struct np_volume *volume);
/* Under the write lock: whether it still may. */
int np_volume_check_write(struct np_volume *volume, struct netpath_error *err);
/* The part of that which needs no lock. */
int np_volume_check_files(struct np_volume *volume, struct netpath_error *err);
/* Make the blocks durable. Needs no lock. After a failure, the store takes no more. */
int np_volume_flush(struct np_volume *volume);
/* The next commit of the catalog saves it. */
void np_volume_set_capacity(struct np_volume *volume, u64 capacity);
void np_volume_release(struct np_volume *volume);

/* resize.c: the first changes nothing, and the second needs the write lock. */
int np_resize_check(struct np_volume *volume, struct netpath_error *err);
int np_resize(struct np_volume *volume, struct netpath_error *err);

/* room.c. Those that evict need the lock of the index, and then np_room_commit(). */
void np_room_evict_beyond(struct np_volume *volume, u64 capacity);
/* On a full disk: up to @bytes of what the capacity has no room for, if the put can then finish. */
void np_room_evict_due(struct np_volume *volume, struct np_block_batch *batch, u64 bytes);
/*
 * Find a place for a piece of the put, if need be by moving others; a small put also evicts.
 * It drops the lock of the index meanwhile.
 */
bool np_room_place(struct np_volume *volume, struct np_block_batch *batch, struct np_entry *entry,
		   u64 piece);
/* False if the block is one of @batch, which it then has to outlast. */
bool np_room_may_evict(const struct np_block_batch *batch, const struct netpath_store_key *key);
void np_room_evict(struct np_volume *volume, const struct np_entry *entry);
/* Whether the put may evict before all of its bytes have arrived. */
bool np_room_put_is_small(const struct np_volume *volume, const struct np_block_batch *batch);
/* Commit removals, even on a full disk. Until it succeeds, their space must not be written. */
int np_room_commit(struct np_volume *volume, struct netpath_error *err);
/* Return all free space to the file system; the second only if the file exceeds the capacity. */
void np_room_give_back(struct np_volume *volume);
void np_room_tidy(struct np_volume *volume);
/* After a put that has evicted so many: if the file takes too much, return some of it. */
void np_room_trim(struct np_volume *volume, u64 nr_evicted);
/* Return the space of one block. */
void np_room_discard(struct np_volume *volume, const struct np_entry *entry);

/*
 * defrag.c: make a hole of @length on a device, by moving pieces into smaller holes. Those that
 * fit none are evicted if @spared is set, unless they are of that batch. Needs the write lock, and
 * before and after it np_room_commit().
 */
bool np_defrag(struct np_volume *volume, u64 length, const struct np_block_batch *spared);

/* volume.c */
int np_volume_fill_index(struct np_volume *volume, struct netpath_error *err);
/* With no @io, the spans are regions of this process. */
void np_volume_run(struct np_volume *volume, struct np_caller *caller, struct np_block_batch *batch,
		   struct np_store_io *io);
int np_volume_run_keys(struct np_volume *volume, struct np_caller *caller,
		       const struct np_key_batch *batch, struct netpath_error *err);
/* Count @code, from the disk, in the stats. Takes the lock of the index. */
void np_volume_count_failure(struct np_volume *volume, int code);

/* put.c and get.c. @entries has a NULL for each block, and the caller frees what is left there. */
void np_volume_put(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		   struct np_entry **entries);
/* The blocks that a put would write if it started now. */
void np_volume_guess_wanted(struct np_volume *volume, const struct np_caller *caller,
			    const struct np_block_batch *batch, bool *wanted);
void np_volume_get(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		   struct np_entry **entries);
/* np_index_find(), for the blocks that @caller may see. */
struct np_entry *np_volume_find(struct np_volume *volume, const struct np_caller *caller,
				const struct netpath_store_key *key);
/* @used is the time of use of the first key. */
int np_volume_look_up(struct np_volume *volume, struct np_caller *caller,
		      const struct np_key_batch *batch, u64 used, struct netpath_error *err);
int64_t np_volume_list(struct np_volume *volume, const struct np_caller *caller,
		       const struct netpath_store_key *after, struct netpath_store_block *blocks,
		       size_t capacity, struct netpath_error *err);

/* remove.c. With no @caller, no peer hears of it. The first takes at most NP_BATCH_BLOCKS. */
int np_volume_delete(struct np_volume *volume, const struct np_caller *caller,
		     const struct np_key_batch *batch, struct netpath_error *err);
int64_t np_volume_drop(struct np_volume *volume, const struct np_caller *caller, const char *model,
		       struct netpath_error *err);
/* Remove what a peer has noted for this store. */
int np_volume_catch_up(struct np_volume *volume, const struct np_note *notes, size_t count,
		       struct netpath_error *err);

/* peers.c: start a call of @caller, which then refers to @view. */
void np_peers_meet(struct np_volume *volume, const struct np_view *view, u32 flags,
		   struct np_caller *caller, struct np_view_answer *answer);
/* Once no client is left. */
void np_peers_stop(struct np_volume *volume);
/* Whether @caller may remove or replace blocks. */
int np_peers_check_quorum(const struct np_caller *caller, struct netpath_error *err);
/* Under both locks, and before np_room_commit(): note it for the peers that @caller leaves out. */
void np_peers_note(struct np_volume *volume, const struct np_caller *caller, enum np_note_kind kind,
		   const struct netpath_store_key *key);
/* The first NP_BATCH_BLOCKS notes for a peer; and removing them, once it has caught up. */
size_t np_peers_list_notes(struct np_volume *volume, u64 id, struct np_note *notes, u64 *serial);
int np_peers_clear_notes(struct np_volume *volume, u64 id, const struct np_note *notes,
			 size_t count, u64 serial, struct netpath_error *err);

/*
 * pipeline.c: write or read the pieces of each block that has an entry. A piece that
 * fails its checksum only sets its block's status, to -EBADMSG.
 */
void np_pipeline_run(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		     struct np_entry **entries);
void np_pipelines_init(struct np_volume *volume);
/* Make the first one now, so that the stats can say what it uses. */
int np_pipelines_prepare(struct np_volume *volume, struct netpath_error *err);
void np_pipelines_free(struct np_volume *volume);

/* server.c */
void np_store_serve_client(struct np_rpc *rpc, void *volume);

#endif
