// SPDX-License-Identifier: MIT
/* The life of a volume, and its side of the public calls. */
#include "base/fork.h"
#include "store/volume.h"

#define DEFAULT_DEPTH 32
#define MAX_DEPTH     256
#define OPEN_ATTEMPTS 8

#define STORE_FLAGS                                                                \
	(NETPATH_STORE_READ_ONLY | NETPATH_STORE_EXISTING | NETPATH_STORE_FORMAT | \
	 NETPATH_STORE_TAKE_OVER | NETPATH_STORE_SQPOLL | NETPATH_STORE_EVICT)

static struct np_volume *volume_of(struct netpath_store *store)
{
	return container_of(store, struct np_volume, store);
}

void np_volume_count_failure(struct np_volume *volume, int code)
{
	if (!code)
		return;
	np_tables_lock(&volume->index.tables);
	volume->stats.disk_full += code == -ENOSPC;
	volume->stats.disk_errors += code != -ENOSPC;
	np_tables_unlock(&volume->index.tables, NULL);
}

void np_volume_run(struct np_volume *volume, struct np_block_batch *batch, struct np_store_io *io)
{
	struct np_entry *entries[NP_BATCH_BLOCKS] = {};

	if (batch->op == NP_STORE_PUT)
		np_volume_put(volume, batch, io, entries);
	else
		np_volume_get(volume, batch, io, entries);
	for (size_t i = 0; i < batch->count; i++)
		free(entries[i]);
}

static void volume_run(struct netpath_store *store, struct np_store_call *call)
{
	struct np_block_batch batch;

	while (np_batch_start(call, &batch)) {
		np_volume_run(volume_of(store), &batch, NULL);
		np_batch_finish(call, &batch);
	}
}

static int64_t volume_count(struct netpath_store *store, enum np_store_op op,
			    const struct netpath_store_key *keys, size_t count,
			    struct netpath_error *err)
{
	return op == NP_STORE_PREFIX ? np_volume_prefix(volume_of(store), keys, count, err) :
				       np_volume_delete(volume_of(store), keys, count, err);
}

static int64_t volume_list(struct netpath_store *store, const struct netpath_store_key *after,
			   struct netpath_store_block *blocks, size_t capacity,
			   struct netpath_error *err)
{
	struct np_index *index = &volume_of(store)->index;
	struct np_entry *entry;
	int ret = np_lease_check(&volume_of(store)->lease, err);
	size_t count = 0;

	if (ret)
		return ret;
	np_tables_lock(&index->tables);
	while (count < capacity && (entry = np_index_after(index, after))) {
		blocks[count] =
			(struct netpath_store_block){ .key = entry->key, .length = entry->length };
		after = &blocks[count++].key;
		free(entry);
	}
	return np_tables_unlock(&index->tables, err) ?: (int64_t)count;
}

static int volume_stats(struct netpath_store *store, struct netpath_store_stats *stats,
			struct netpath_error *err)
{
	struct np_volume *volume = volume_of(store);

	np_tables_lock(&volume->index.tables);
	*stats = volume->stats;
	stats->blocks = volume->index.nr_blocks;
	stats->bytes = volume->index.bytes;
	np_tables_unlock(&volume->index.tables, NULL);
	stats->capacity = volume->opts.capacity;
	stats->lost_records = volume->catalog.lost_records;
	stats->direct_io = volume->data->direct;
	stats->dram_bytes = np_dram_bytes(&volume->dram);
	return 0;
}

static int volume_serve(struct netpath_store *store, const char *address, struct netpath_error *err)
{
	struct np_volume *volume = volume_of(store);

	/* A context listens once, so only one call gets to set the server. */
	return np_rpc_server_start(store->ctx, address, &np_store_service, np_store_serve_client,
				   volume, &volume->server, err);
}

static void free_volume(struct np_volume *volume)
{
	np_pipelines_free(volume);
	np_dram_free(&volume->dram);
	np_catalog_free(&volume->catalog);
	np_tables_close(&volume->index.tables);
	np_file_close(&volume->files[1]);
	np_file_close(&volume->files[0]);
	free(volume);
}

static void volume_close(struct netpath_store *store)
{
	struct np_volume *volume = volume_of(store);

	np_rpc_server_stop(volume->server);
	np_rpc_server_free(volume->server);
	np_volume_release(volume);
	free_volume(volume);
}

static const struct np_store_ops volume_ops = {
	.run = volume_run,
	.count = volume_count,
	.list = volume_list,
	.stats = volume_stats,
	.serve = volume_serve,
	.close = volume_close,
};

static int bound_space(struct np_volume *volume, struct netpath_error *err)
{
	struct np_tables *tables = &volume->index.tables;
	bool is_free;
	int ret;

	if (!volume->data->is_device)
		return 0;
	np_tables_lock(tables);
	is_free = np_space_take(tables, volume->room, NP_SPACE_END - volume->room);
	ret = np_tables_unlock(tables, err);
	if (ret || is_free)
		return ret;
	return np_fail(err, -EBADMSG,
		       "%s has shrunk, and blocks lie past its end; give it its old size again",
		       volume->data->name);
}

int np_volume_fill_index(struct np_volume *volume, struct netpath_error *err)
{
	struct np_catalog *catalog = &volume->catalog;
	int ret = np_catalog_replay(catalog, err) ?: bound_space(volume, err);

	if (ret || !catalog->lost_records)
		return ret;
	if (np_volume_is_read_only(volume) && np_disk_log_was_committed(&catalog->log))
		return np_fail(err, -EAGAIN, "%s keeps changing; ask its server",
			       volume->files->name);
	np_disk_warn(volume->store.ctx,
		     "%s is damaged: %llu of its records are lost, and with them all older blocks",
		     volume->files->name, catalog->lost_records);
	return 0;
}

static int try_open(struct netpath_ctx *ctx, const char *path,
		    const struct netpath_store_opts *opts, struct netpath_store **store,
		    struct netpath_error *err)
{
	struct np_volume *volume = malloc(sizeof(*volume));
	int ret;

	if (!volume)
		return np_fail_nomem(err);
	*volume = (struct np_volume){ .store = { &volume_ops, ctx, np_fork_generation() },
				      .opts = *opts,
				      .files = { { .fd = -1 }, { .fd = -1 } },
				      .write_lock = PTHREAD_MUTEX_INITIALIZER,
				      .pipelines = NP_OBJECT_POOL_INIT };
	np_buffer_pool_init(&volume->buffers, ctx);
	np_dram_init(&volume->dram, opts->dram);
	ret = np_tables_open(&volume->index.tables, err);
	if (!ret)
		ret = np_catalog_init(&volume->catalog, &volume->index, &volume->lease, err);
	if (!ret)
		ret = np_volume_attach(volume, path, err) ?: np_volume_fill_index(volume, err);
	if (!ret)
		ret = np_resize_check(volume, err) ?: np_pipelines_prepare(volume, err);
	if (ret)
		free_volume(volume);
	else
		*store = &volume->store;
	return ret;
}

int np_store_prepare(struct netpath_ctx *ctx, const char *location,
		     const struct netpath_store_opts *given, struct netpath_store **store,
		     struct netpath_error *err)
{
	struct netpath_store_opts opts;
	int ret = np_opts_read(&opts, sizeof(opts), given, err);

	if (ret)
		return ret;
	if (opts.flags & ~STORE_FLAGS)
		return np_fail(err, -EINVAL, "a store flag is unknown to this library");
	if (opts.flags & NETPATH_STORE_READ_ONLY && opts.flags & NETPATH_STORE_FORMAT)
		return np_fail(err, -EINVAL, "a store cannot be both formatted and only read");
	if (opts.depth > MAX_DEPTH)
		return np_fail(err, -EINVAL, "a depth of %u is too much; the limit is %d",
			       opts.depth, MAX_DEPTH);
	opts.depth = opts.depth ?: DEFAULT_DEPTH;
	/* A writer can rewrite the catalog under a reader. */
	for (int attempt = 0; attempt < OPEN_ATTEMPTS; attempt++) {
		ret = try_open(ctx, location, &opts, store, err);
		if (ret != -EAGAIN)
			break;
	}
	return ret;
}

int np_store_confirm(struct netpath_store *store, struct netpath_error *err)
{
	struct np_volume *volume = volume_of(store);
	int ret;

	if (np_volume_is_read_only(volume))
		return 0;
	pthread_mutex_lock(&volume->write_lock);
	ret = np_volume_begin_write(volume, err) ?: np_resize(volume, err);
	pthread_mutex_unlock(&volume->write_lock);
	return ret;
}

int netpath_store_open(struct netpath_ctx *ctx, const char *location,
		       const struct netpath_store_opts *opts, struct netpath_store **store,
		       struct netpath_error *err)
{
	struct netpath_store *prepared;
	int ret = np_store_prepare(ctx, location, opts, &prepared, err);

	if (ret)
		return ret;
	ret = np_store_confirm(prepared, err);
	if (ret)
		volume_close(prepared);
	else
		*store = prepared;
	return ret;
}
