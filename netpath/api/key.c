// SPDX-License-Identifier: MIT
#include "api/peer.h"
#include "session/blob.h"

/* Far beyond any uptime, and far from overflowing the clock. */
#define MAX_LIFETIME_MS (1ULL << 42)

static int create(const struct netpath_key *model, const struct netpath_key_opts *given,
		  struct netpath_key **made, struct netpath_error *err)
{
	struct netpath_ctx *ctx = model->ctx;
	struct netpath_key_opts opts;
	struct netpath_key *key;
	int ret;

	ret = np_opts_read(&opts, sizeof(opts), given, err);
	if (ret)
		return ret;
	if (opts.peer && opts.peer->ctx != ctx)
		return np_fail(err, -EINVAL, "the key's peer belongs to another context");
	key = malloc(sizeof(*key));
	if (!key)
		return np_fail_nomem(err);
	*key = *model;
	key->only_peer = opts.peer ? opts.peer->session.id : 0;
	key->user_data = opts.user_data;
	if (opts.lifetime_ms)
		key->expires =
			np_now() + min_u64(opts.lifetime_ms, MAX_LIFETIME_MS) * NSEC_PER_MSEC;

	np_lock(ctx);
	ret = np_keys_add(&ctx->keys, key);
	if (!ret && key->region)
		atomic_fetch_add(&key->region->users, 1);
	np_unlock(ctx);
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

	if (!length)
		return np_fail(err, -EINVAL, "a lent key needs a length above 0");
	return create(&model, opts, key, err);
}

void netpath_key_revoke(struct netpath_key *key)
{
	struct netpath_ctx *ctx;

	if (!key)
		return;
	ctx = key->ctx;
	np_lock(ctx);
	np_keys_revoke(&ctx->keys, key);
	np_fence_wait(&ctx->transport.fence, key, &ctx->transport.lock);
	if (key->region)
		atomic_fetch_sub(&key->region->users, 1);
	np_key_put(key);
	np_unlock(ctx);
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
