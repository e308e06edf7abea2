// SPDX-License-Identifier: MIT
/* The life of a volume, and its side of the public calls. */
#include <sodium.h>
#include <unistd.h>

#include "base/interrupt.h"
#include "base/fork.h"
#include "base/thread.h"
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

/*
 * A call takes a time for each of its blocks when it starts, and hands them out backwards.
 * So however many batches a chain has, its first block is the newest. Returns the batch's first.
 */
static u64 take_times(struct np_volume *volume, struct np_caller *caller, u64 count, u64 behind)
{
	u64 first;

	if (caller->left != count + behind) {
		caller->used =
			atomic_fetch_add(&volume->index.clock, count + behind) + count + behind;
		caller->bytes = 0;
		caller->missed = false;
	}
	first = caller->used;
	caller->used -= count;
	caller->left = behind;
	return first;
}

void np_volume_run(struct np_volume *volume, struct np_caller *caller, struct np_block_batch *batch,
		   struct np_store_io *io)
{
	struct np_entry *entries[NP_BATCH_BLOCKS] = {};

	batch->caller = caller;
	batch->used = take_times(volume, caller, batch->count, batch->behind);
	if (batch->op == NP_STORE_PUT)
		np_volume_put(volume, batch, io, entries);
	else
		np_volume_get(volume, batch, io, entries);
	for (size_t i = 0; i < batch->count; i++)
		free(entries[i]);
}

static void volume_run(struct netpath_store *store, struct np_store_call *call)
{
	struct np_caller caller = {};
	struct np_block_batch batch;

	while (np_batch_start(call, &batch)) {
		np_volume_run(volume_of(store), &caller, &batch, NULL);
		np_batch_finish(call, &batch);
	}
}

int np_volume_run_keys(struct np_volume *volume, struct np_caller *caller,
		       const struct np_key_batch *all, struct netpath_error *err)
{
	int ret = 0;

	for (size_t done = 0; done < all->count && !ret; done += NP_BATCH_BLOCKS) {
		struct np_key_batch batch = { all->op, all->flags, all->keys + done,
					      min_u64(all->count - done, NP_BATCH_BLOCKS),
					      all->found + done };
		u64 used = take_times(volume, caller, batch.count,
				      all->behind + all->count - done - batch.count);

		ret = np_interrupted(err);
		if (!ret && all->op == NP_STORE_LOOKUP)
			ret = np_volume_look_up(volume, caller, &batch, used, err);
		else if (!ret)
			ret = np_volume_delete(volume, caller, &batch, err);
	}
	return ret;
}

static int volume_run_keys(struct netpath_store *store, const struct np_key_batch *batch,
			   struct netpath_error *err)
{
	return np_volume_run_keys(volume_of(store), &(struct np_caller){}, batch, err);
}

static int64_t volume_drop(struct netpath_store *store, const char *model,
			   struct netpath_error *err)
{
	return np_volume_drop(volume_of(store), &(struct np_caller){}, model, err);
}

static int64_t volume_list(struct netpath_store *store, const struct netpath_store_key *after,
			   struct netpath_store_block *blocks, size_t capacity,
			   struct netpath_error *err)
{
	return np_volume_list(volume_of(store), &(struct np_caller){}, after, blocks, capacity,
			      err);
}

static int64_t volume_models(struct netpath_store *store, const char *after,
			     struct netpath_store_model *models, size_t capacity,
			     struct netpath_error *err)
{
	struct netpath_store_model *all = calloc(NETPATH_STORE_MAX_MODELS, sizeof(*all));
	struct np_index *index = &volume_of(store)->index;
	size_t count = 0;
	int ret;

	if (!all)
		return np_fail_nomem(err);
	np_tables_lock(&index->tables);
	for (u32 i = 1; i <= index->last_model; i++) {
		const struct np_model *model = &index->models[i];

		if (!model->nr_blocks || !model->name || strcmp(model->name, after) <= 0)
			continue;
		memcpy(all[count].name, model->name, strlen(model->name));
		all[count].blocks = model->nr_blocks;
		all[count++].bytes = model->bytes;
	}
	ret = np_tables_unlock(&index->tables, err);
	qsort(all, count, sizeof(*all), np_model_compare);
	count = min_u64(count, capacity);
	memcpy(models, all, count * sizeof(*all));
	free(all);
	return ret ?: (int64_t)count;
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
	stats->servers = 1;
	stats->capacity = volume->opts.capacity;
	stats->lost_records = volume->catalog.lost_records;
	stats->direct_io = volume->data->direct;
	stats->dram_bytes = np_dram_bytes(&volume->dram);
	return 0;
}

int np_store_check_health(struct netpath_store *store, struct netpath_error *err)
{
	struct np_volume *volume = volume_of(store);
	u64 stalled_ms = np_volume_stalled_ms(volume);

	if (stalled_ms >= (u64)np_patience_ms(store->ctx))
		return np_fail(err, -ETIMEDOUT, NP_DISK_STALLED, (double)stalled_ms / 1000);
	np_tables_lock(&volume->index.tables);
	return np_tables_unlock(&volume->index.tables, err) ?:
		       np_volume_check_files(volume, err)   ?:
							      np_lease_check(&volume->lease, err);
}

/* A store in memory cannot keep an id. With this one, a restart moves no other store's blocks. */
static u64 id_of_place(struct netpath_ctx *ctx)
{
	char host[HOST_NAME_MAX + 1] = "", address[NETPATH_MAX_BLOB] = "";

	gethostname(host, HOST_NAME_MAX);
	netpath_address_text(ctx, 0, address, sizeof(address));
	return np_checksum(address, strlen(address), np_checksum(host, strlen(host), 0)) | 1;
}

static int volume_serve(struct netpath_store *store, const char *address, struct netpath_error *err)
{
	struct np_volume *volume = volume_of(store);
	int port;

	/* The lock keeps the first client from asking for the id too early. */
	np_tables_lock(&volume->index.tables);
	/* A context listens once, so only one call gets to set the server. */
	port = np_rpc_server_start(store->ctx, address, &np_store_service, np_store_serve_client,
				   volume, &volume->server, err);
	if (port >= 0 && volume->data->in_memory)
		volume->id = id_of_place(store->ctx);
	np_tables_unlock(&volume->index.tables, NULL);
	return port;
}

static void free_volume(struct np_volume *volume)
{
	np_pipelines_free(volume);
	np_dram_free(&volume->dram);
	np_catalog_free(&volume->catalog);
	np_index_free(&volume->index);
	np_file_close(&volume->files[1]);
	np_file_close(&volume->files[0]);
	free(volume);
}

static void volume_close(struct netpath_store *store)
{
	struct np_volume *volume = volume_of(store);

	np_rpc_server_stop(volume->server);
	np_rpc_server_free(volume->server);
	np_peers_stop(volume);
	np_volume_release(volume);
	free_volume(volume);
}

static const struct np_store_ops volume_ops = {
	.run = volume_run,
	.run_keys = volume_run_keys,
	.drop = volume_drop,
	.list = volume_list,
	.models = volume_models,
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
	int ret = np_catalog_replay(catalog, volume->only, err) ?: bound_space(volume, err);

	volume->id = volume->notes.self ?: volume->instance;
	volume->doubted = volume->index.insertions;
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
		    const struct netpath_store_opts *opts, const struct netpath_store_key *only,
		    struct netpath_store **store, struct netpath_error *err)
{
	struct np_volume *volume = calloc(1, sizeof(*volume));
	int ret;

	if (!volume)
		return np_fail_nomem(err);
	volume->store = (struct netpath_store){ &volume_ops, ctx, np_fork_generation() };
	volume->opts = *opts;
	volume->files[0].fd = volume->files[1].fd = -1;
	volume->only = only;
	randombytes_buf(&volume->instance, sizeof(volume->instance));
	volume->instance |= 1;
	np_fair_lock_init(&volume->write_lock);
	np_fair_lock_init(&volume->flush_lock);
	pthread_mutex_init(&volume->watch.lock, NULL);
	np_cond_init(&volume->watch.stop);
	np_pipelines_init(volume);
	np_buffer_pool_init(&volume->buffers, ctx);
	np_dram_init(&volume->dram, opts->dram);
	ret = np_tables_open(&volume->index.tables, err);
	if (!ret)
		ret = np_catalog_init(&volume->catalog, &volume->index, &volume->notes,
				      &volume->lease, err);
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
		     const struct netpath_store_opts *given, const struct netpath_store_key *only,
		     struct netpath_store **store, struct netpath_error *err)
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
		ret = try_open(ctx, location, &opts, only, store, err);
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
	ret = np_volume_begin_write(volume, err);
	if (ret)
		return ret;
	ret = np_resize(volume, err);
	np_volume_end_write(volume);
	return ret;
}

void np_store_record_use(struct netpath_ctx *ctx, const char *location,
			 const struct netpath_store_key *key)
{
	struct netpath_store_opts opts = { sizeof(opts), NETPATH_STORE_EXISTING, .depth = 1 };
	struct netpath_store *store;
	struct np_volume *volume;

	if (np_store_prepare(ctx, location, &opts, key, &store, NULL))
		return;
	volume = volume_of(store);
	/* Damage is left for a writer that has read all of the catalog. */
	if (!volume->catalog.outdated && !np_volume_begin_write(volume, NULL)) {
		np_catalog_record_use(&volume->catalog, key);
		np_volume_end_write(volume);
	}
	volume_close(store);
}

int netpath_store_open(struct netpath_ctx *ctx, const char *location,
		       const struct netpath_store_opts *opts, struct netpath_store **store,
		       struct netpath_error *err)
{
	struct netpath_store *prepared;
	int ret = np_store_prepare(ctx, location, opts, NULL, &prepared, err);

	if (ret)
		return ret;
	ret = np_store_confirm(prepared, err);
	if (ret)
		volume_close(prepared);
	else
		*store = prepared;
	return ret;
}
