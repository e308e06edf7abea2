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
#include "store/object_pool.h"
#include "store/store.h"

struct np_volume {
	/* Fixed once it is open. */
	struct netpath_store store;
	struct netpath_store_opts opts; /* with the defaults filled in */
	struct np_file files[2];
	struct np_file *data; /* on a block device the first file, else the second */
	u64 data_start;
	u64 room; /* no piece lies beyond it */

	/* Held throughout a put or a delete. The lock of the index nests inside. */
	pthread_mutex_t write_lock;
	struct np_catalog catalog;
	bool claimed; /* before that, nothing has been written */
	u64 saved_capacity; /* opts has the one that was asked for */
	u64 least_usage; /* of the disk, when space was last given back */
	u64 evicted_bytes;
	struct {
		u64 bytes; /* that it adds */
		u64 passed; /* on the index's clock: older blocks are evicted or spared */
	} put; /* the one in progress */

	struct np_lease lease;
	struct np_rpc_server *server;
	struct np_index index;
	struct netpath_store_stats stats; /* under the lock of the index */
	struct np_dram dram;
	struct np_object_pool pipelines;
	struct np_buffer_pool buffers;
};

static inline bool np_volume_is_read_only(const struct np_volume *volume)
{
	return volume->opts.flags & NETPATH_STORE_READ_ONLY;
}

/* place.c: open the files and the catalog's log, as opts says. Close them even if it fails. */
int np_volume_attach(struct np_volume *volume, const char *path, struct netpath_error *err);
/* Under the write lock: whether this process may write. The first call claims the store. */
int np_volume_begin_write(struct np_volume *volume, struct netpath_error *err);
/* The next commit of the catalog saves it. */
void np_volume_set_capacity(struct np_volume *volume, u64 capacity);
void np_volume_release(struct np_volume *volume);

/* resize.c: the first changes nothing, and the second needs the write lock. */
int np_resize_check(struct np_volume *volume, struct netpath_error *err);
int np_resize(struct np_volume *volume, struct netpath_error *err);

/* room.c. These three need the lock of the index, and then np_room_commit(). */
void np_room_evict_beyond(struct np_volume *volume, u64 capacity);
/* On a full disk: up to @bytes of what the capacity has no room for, if the put can then finish. */
void np_room_evict_due(struct np_volume *volume, const struct np_block_batch *batch, u64 bytes);
/* Find a place for a piece of the put. If there is none, a small put evicts. */
bool np_room_place(struct np_volume *volume, const struct np_block_batch *batch,
		   struct np_entry *entry, u64 piece);
/* Whether the put may evict before all of its bytes have arrived. */
bool np_room_put_is_small(const struct np_volume *volume);
/* Commit removals, even on a full disk. Until it succeeds, their space must not be written. */
int np_room_commit(struct np_volume *volume, struct netpath_error *err);
/* Return all free space to the file system; the second only if the file takes too much. */
void np_room_give_back(struct np_volume *volume);
void np_room_tidy(struct np_volume *volume, bool at_rest);

/* volume.c */
int np_volume_fill_index(struct np_volume *volume, struct netpath_error *err);
/* With no @io, the spans are regions of this process. */
void np_volume_run(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io);
/* Count @code, from the disk, in the stats. Takes the lock of the index. */
void np_volume_count_failure(struct np_volume *volume, int code);

/* put.c and get.c. @entries has a NULL for each block, and the caller frees what is left there. */
void np_volume_put(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		   struct np_entry **entries);
/* The blocks that a put would write if it started now. */
void np_volume_guess_wanted(struct np_volume *volume, const struct np_block_batch *batch,
			    bool *wanted);
int64_t np_volume_delete(struct np_volume *volume, const struct netpath_store_key *keys,
			 size_t count, struct netpath_error *err);
void np_volume_get(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		   struct np_entry **entries);
int64_t np_volume_prefix(struct np_volume *volume, const struct netpath_store_key *keys,
			 size_t count, struct netpath_error *err);

/*
 * pipeline.c: write or read the pieces of each block that has an entry. A piece that
 * fails its checksum only sets its block's status, to -EBADMSG.
 */
void np_pipeline_run(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io,
		     struct np_entry **entries);
/* Make the first one now, so that the stats can say what it uses. */
int np_pipelines_prepare(struct np_volume *volume, struct netpath_error *err);
void np_pipelines_free(struct np_volume *volume);

/* server.c */
void np_store_serve_client(struct np_rpc *rpc, void *volume);

#endif
