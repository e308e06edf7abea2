// SPDX-License-Identifier: MIT
/* Regions with keys, and patterns in which every position differs. */
#include "memory/region.h"
#include "rig.h"

#define PIECE (64 * KiB)

void pattern_fill(void *bytes, u32 seed, u64 position, size_t length)
{
	u64 words[PIECE / 8 + 1];

	for (size_t done = 0; done < length; done += PIECE) {
		size_t size = min_u64(length - done, PIECE), skip = (position + done) % 8;
		u64 index = (position + done) / 8 + ((u64)seed << 40);

		for (size_t i = 0; i < DIV_ROUND_UP(size + skip, 8); i++)
			words[i] = seed ? (index + i) * 0x9e3779b97f4a7c15ULL : 0;
		memcpy((char *)bytes + done, (char *)words + skip, size);
	}
}

/*
 * Calls at one end are ordered with the other end's accesses only by way of the
 * connection, and TSan cannot see that through io_uring. Taking the owner's
 * lock shows it the order, except for accesses that really are under way.
 */
static void order_with_owner(const struct area *area)
{
	stats_of(&(struct end){ .ctx = area->region->ctx });
}

void area_fill(struct area *area, u32 seed)
{
	char piece[PIECE];

	order_with_owner(area);
	for (u64 done = 0; done < area->length; done += PIECE) {
		size_t size = min_u64(area->length - done, PIECE);

		pattern_fill(piece, seed, done, size);
		CHECK_OK(netpath_region_put(area->region, done, piece, size, &rig_error));
	}
	order_with_owner(area);
}

bool area_holds(const struct area *area, u64 offset, u64 length, u32 seed, u64 position)
{
	char found[PIECE], expected[PIECE];

	order_with_owner(area);
	for (u64 done = 0; done < length; done += PIECE) {
		size_t size = min_u64(length - done, PIECE);

		CHECK_OK(netpath_region_get(area->region, offset + done, found, size, &rig_error));
		pattern_fill(expected, seed, position + done, size);
		if (memcmp(found, expected, size) != 0)
			return false;
	}
	order_with_owner(area);
	return true;
}

struct netpath_remote_key *remote_key_of(const struct netpath_key *key)
{
	struct netpath_remote_key *remote;
	char blob[NETPATH_MAX_BLOB];
	int length = netpath_key_export(key, blob, sizeof(blob));

	CHECK(length > 0);
	CHECK_OK(netpath_remote_key_import(blob, length, &remote, &rig_error));
	return remote;
}

struct area area_of(struct netpath_region *region, u32 seed)
{
	struct area area = { .region = region, .length = netpath_region_length(region) };

	CHECK_OK(netpath_key_create(region, NETPATH_KEY_READ | NETPATH_KEY_WRITE, NULL, &area.key,
				    &rig_error));
	area.remote = remote_key_of(area.key);
	if (seed)
		area_fill(&area, seed);
	return area;
}

struct area area_new(struct end *end, u64 length, u32 seed)
{
	struct netpath_region *region;

	CHECK_OK(netpath_region_alloc(end->ctx, length, 0, &region, &rig_error));
	return area_of(region, seed);
}

struct area area_lent(struct end *end, u64 length)
{
	struct netpath_key_opts opts = { .size = sizeof(opts), .user_data = length };
	struct area area = { .length = length };

	CHECK_OK(netpath_key_create_lent(end->ctx, length, &opts, &area.key, &rig_error));
	area.remote = remote_key_of(area.key);
	return area;
}

void area_free(struct area *area)
{
	netpath_remote_key_free(area->remote);
	netpath_key_revoke(area->key);
	CHECK_OK(netpath_region_destroy(area->region, &rig_error));
}

int64_t write_area(struct end *end, const struct area *local, const struct area *remote,
		   const struct netpath_transfer_opts *opts)
{
	struct netpath_desc desc = { local->region, 0, remote->remote, 0, local->length };
	int64_t id;

	CHECK_OK(id = netpath_write(end->peer, &desc, 1, opts, &rig_error));
	return id;
}

int64_t read_area(struct end *end, const struct area *local, const struct area *remote,
		  const struct netpath_transfer_opts *opts)
{
	struct netpath_desc desc = { local->region, 0, remote->remote, 0, local->length };
	int64_t id;

	CHECK_OK(id = netpath_read(end->peer, &desc, 1, opts, &rig_error));
	return id;
}
