// SPDX-License-Identifier: MIT
#include "core/peer.h"
#include "session/blob.h"

/* Far beyond any uptime, and far from overflowing the clock. */
#define MAX_LIFETIME_MS (1ULL << 42)

static int check_ranges(const struct netpath_key_opts *opts, u64 length, struct netpath_error *err)
{
	if (!opts->ranges && opts->nr_ranges)
		return np_fail(err, -EINVAL, "the key has a count of ranges, but no list");
	if (opts->nr_ranges > NETPATH_MAX_DESCS)
		return np_fail(err, -E2BIG,
			       "%zu ranges exceed a key's limit of %d; use several keys",
			       opts->nr_ranges, NETPATH_MAX_DESCS);
	for (size_t i = 0; i < opts->nr_ranges; i++)
		if (!np_range_ok(opts->ranges[i].offset, opts->ranges[i].length, length))
			return np_fail(
				err, -ERANGE,
				"range %zu of the key ends past the %llu bytes of its region", i,
				length);
	return 0;
}

static int check_conditions(const struct netpath_key_opts *opts, struct netpath_error *err)
{
	if (opts->nr_conditions > NETPATH_MAX_CONDITIONS)
		return np_fail(err, -E2BIG, "%zu conditions exceed a key's limit of %d",
			       opts->nr_conditions, NETPATH_MAX_CONDITIONS);
	for (size_t i = 0; i < opts->nr_conditions; i++)
		if (!opts->conditions || !opts->conditions[i].word ||
		    (uintptr_t)opts->conditions[i].word % sizeof(u64))
			return np_fail(err, -EINVAL,
				       "condition %zu of the key needs an aligned word", i);
	return 0;
}

static int add_to_table(struct netpath_ctx *ctx, struct netpath_key *key)
{
	bool rebuilds;
	int ret;

	pthread_mutex_lock(&ctx->keys_lock);
	rebuilds = np_keys_are_full(&ctx->keys);
	if (rebuilds)
		np_workers_lock(&ctx->transport);
	ret = np_keys_add(&ctx->keys, key);
	if (rebuilds)
		np_workers_unlock(&ctx->transport);
	pthread_mutex_unlock(&ctx->keys_lock);
	return ret;
}

static int create(const struct netpath_key *model, const struct netpath_key_opts *given,
		  struct netpath_key **made, struct netpath_error *err)
{
	const struct netpath_range whole = { .length = model->length };
	struct netpath_ctx *ctx = model->ctx;
	struct netpath_key_opts opts;
	struct netpath_key *key;
	int ret;

	ret = np_opts_read(&opts, sizeof(opts), given, err);
	if (ret)
		return ret;
	if (opts.peer && opts.peer->ctx != ctx)
		return np_fail(err, -EINVAL, "the key's peer belongs to another context");
	ret = check_ranges(&opts, model->length, err) ?: check_conditions(&opts, err);
	if (ret)
		return ret;
	if (!opts.ranges) {
		opts.ranges = &whole;
		opts.nr_ranges = 1;
	}
	key = malloc(sizeof(*key) + opts.nr_ranges * sizeof(whole));
	if (!key)
		return np_fail_nomem(err);
	*key = *model;
	np_key_set_ranges(key, opts.ranges, opts.nr_ranges);
	for (; key->nr_conditions < opts.nr_conditions; key->nr_conditions++)
		key->conditions[key->nr_conditions] = opts.conditions[key->nr_conditions];
	key->only_peer = opts.peer ? opts.peer->session.id : 0;
	key->user_data = opts.user_data;
	if (opts.lifetime_ms)
		key->expires =
			np_now() + min_u64(opts.lifetime_ms, MAX_LIFETIME_MS) * NSEC_PER_MSEC;

	ret = add_to_table(ctx, key);
	if (!ret && key->region)
		atomic_fetch_add(&key->region->users, 1);
	if (ret) {
		free(key);
		return np_fail_nomem(err);
	}
	*made = key;
	return 0;
}

int netpath_key_create(struct netpath_region *region, uint32_t rights,
		       const struct netpath_key_opts *opts, struct netpath_key **key,
		       struct netpath_error *err)
{
	struct netpath_key model = {
		.ctx = region->ctx, .rights = rights, .region = region, .length = region->length
	};

	if (!rights || rights & ~(NETPATH_KEY_READ | NETPATH_KEY_WRITE))
		return np_fail(err, -EINVAL,
			       "a key needs NETPATH_KEY_READ, NETPATH_KEY_WRITE or both");
	if (rights & NETPATH_KEY_WRITE && !region->reachable)
		return np_fail(
			err, -EOPNOTSUPP,
			"the region cannot be written, since its dma-buf refuses mmap(); allocate it with netpath_region_alloc()");
	return create(&model, opts, key, err);
}

int netpath_key_create_lent(struct netpath_ctx *ctx, uint64_t length,
			    const struct netpath_key_opts *opts, struct netpath_key **key,
			    struct netpath_error *err)
{
	struct netpath_key model = { .ctx = ctx, .rights = NETPATH_KEY_WRITE, .length = length };

	return create(&model, opts, key, err);
}

void netpath_key_revoke(struct netpath_key *key)
{
	struct netpath_ctx *ctx;

	if (!key)
		return;
	ctx = key->ctx;
	pthread_mutex_lock(&ctx->keys_lock);
	np_keys_revoke(&ctx->keys, key);
	pthread_mutex_unlock(&ctx->keys_lock);
	np_transport_revoke(&ctx->transport, key);
	if (key->region)
		atomic_fetch_sub(&key->region->users, 1);
	np_key_put(key);
}

int netpath_key_export(const struct netpath_key *key, void *blob, size_t capacity)
{
	struct netpath_remote_key remote = {
		.id = key->id,
		.length = key->length,
		.rights = key->rights,
		.takes_inline = key->region && key->region->direct &&
				!np_path_is_strict(&key->ctx->transport, false),
	};

	return np_key_blob_write(&remote, blob, capacity);
}

int netpath_remote_key_import(const void *blob, size_t length, struct netpath_remote_key **key,
			      struct netpath_error *err)
{
	struct netpath_remote_key parsed, *copy;
	int ret = np_key_blob_read(&parsed, blob, length, err);

	if (ret)
		return ret;
	copy = malloc(sizeof(*copy));
	if (!copy)
		return np_fail_nomem(err);
	*copy = parsed;
	*key = copy;
	return 0;
}

uint64_t netpath_remote_key_length(const struct netpath_remote_key *key)
{
	return key->length;
}

void netpath_remote_key_free(struct netpath_remote_key *key)
{
	free(key);
}
