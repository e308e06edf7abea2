// SPDX-License-Identifier: MIT
#include "rpc/keyring.h"

int np_check_picks(const struct netpath_ctx *ctx, struct netpath_region *const *regions,
		   size_t nr_regions, const struct netpath_pick *picks, size_t nr_picks,
		   struct netpath_error *err)
{
	if (nr_regions > NETPATH_MAX_REGION_LIST)
		return np_fail(err, -E2BIG, "%zu regions exceed the limit of %d", nr_regions,
			       NETPATH_MAX_REGION_LIST);
	if ((nr_regions && !regions) || (nr_picks && !picks))
		return np_fail(err, -EINVAL, "the regions or the picks are NULL");
	for (size_t i = 0; i < nr_regions; i++)
		if (!regions[i] || netpath_region_ctx(regions[i]) != ctx)
			return np_fail(err, -EINVAL, "region %zu is NULL, or of another context",
				       i);
	for (size_t i = 0; i < nr_picks; i++)
		if (picks[i].region >= nr_regions ||
		    !np_range_ok(picks[i].offset, picks[i].length,
				 netpath_region_length(regions[picks[i].region])))
			return np_fail(err, -ERANGE, "pick %zu lies outside the regions", i);
	return 0;
}

int np_keyring_create(struct np_keyring *ring, struct netpath_region *const *regions, size_t count,
		      u32 rights, const struct netpath_key_opts *opts, struct netpath_error *err)
{
	int ret = 0;

	*ring = (struct np_keyring){ .keys = calloc(count + 1, sizeof(struct netpath_key *)) };
	if (!ring->keys)
		return np_fail_nomem(err);
	np_bytes_put(&ring->exported, count, 4);
	for (size_t i = 0; i < count && !ret; i++) {
		ret = netpath_key_create(regions[i], rights, opts ? &opts[i] : NULL, &ring->keys[i],
					 err);
		if (!ret)
			np_put_key(&ring->exported, ring->keys[ring->count++]);
	}
	if (!ret && ring->exported.bad)
		ret = np_fail_nomem(err);
	if (ret)
		np_keyring_revoke(ring);
	return ret;
}

void np_keyring_revoke(struct np_keyring *ring)
{
	while (ring->count)
		netpath_key_revoke(ring->keys[--ring->count]);
	free(ring->keys);
	free(ring->exported.data);
	*ring = (struct np_keyring){};
}

void np_remote_keyring_get(struct np_reader *from, struct np_remote_keyring *ring)
{
	u64 count = np_get(from, 4);

	*ring = (struct np_remote_keyring){};
	if (count <= min_u64(NETPATH_MAX_REGION_LIST, from->left))
		ring->keys = calloc(count + 1, sizeof(struct netpath_remote_key *));
	if (!ring->keys)
		from->bad = true;
	while (!from->bad && ring->count < count)
		ring->keys[ring->count++] = np_get_key(from);
}

void np_remote_keyring_free(struct np_remote_keyring *ring)
{
	while (ring->count)
		netpath_remote_key_free(ring->keys[--ring->count]);
	free(ring->keys);
	ring->keys = NULL;
}
