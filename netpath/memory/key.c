// SPDX-License-Identifier: MIT
#include <sodium.h>

#include "memory/key.h"

static int compare_offsets(const void *a, const void *b)
{
	const struct netpath_range *x = a, *y = b;

	return (x->offset > y->offset) - (x->offset < y->offset);
}

void np_key_set_ranges(struct netpath_key *key, const struct netpath_range *ranges, size_t count)
{
	struct netpath_range *last = NULL;

	memcpy(key->ranges, ranges, count * sizeof(*ranges));
	qsort(key->ranges, count, sizeof(*ranges), compare_offsets);
	key->nr_ranges = 0;
	for (size_t i = 0; i < count; i++) {
		struct netpath_range next = key->ranges[i];

		if (last && next.offset <= last->offset + last->length) {
			last->length =
				max_u64(last->length, next.offset + next.length - last->offset);
		} else if (next.length) {
			last = &key->ranges[key->nr_ranges++];
			*last = next;
		}
	}
}

/* Finds the range that has the byte at @offset. */
static int compare_to_range(const void *offset, const void *element)
{
	const struct netpath_range *range = element;
	u64 at = *(const u64 *)offset;

	return at < range->offset ? -1 : at - range->offset >= range->length;
}

static bool covers(const struct netpath_key *key, u64 offset, u64 length)
{
	const struct netpath_range *range =
		bsearch(&offset, key->ranges, key->nr_ranges, sizeof(*range), compare_to_range);

	return range && np_range_ok(offset - range->offset, length, range->length);
}

/* The link that points to the key with @id, or to the NULL that ends its bucket. */
static struct netpath_key *_Atomic *find(const struct np_keys *keys, u64 id)
{
	/* Ids are random and our own, so they need no hashing. */
	struct netpath_key *_Atomic *link = &keys->buckets[id & (keys->nr_buckets - 1)];

	while (*link && (*link)->id != id)
		link = &(*link)->next;
	return link;
}

static int grow(struct np_keys *keys)
{
	struct np_keys grown = { .nr_buckets = max_u64(64, 2 * keys->nr_buckets),
				 .count = keys->count };
	struct netpath_key *key;

	grown.buckets = calloc(grown.nr_buckets, sizeof(*grown.buckets));
	if (!grown.buckets)
		return -ENOMEM;
	for (size_t i = 0; i < keys->nr_buckets; i++) {
		while ((key = keys->buckets[i])) {
			keys->buckets[i] = key->next;
			key->next = NULL;
			*find(&grown, key->id) = key;
		}
	}
	free(keys->buckets);
	*keys = grown;
	return 0;
}

int np_keys_add(struct np_keys *keys, struct netpath_key *key)
{
	if (np_keys_are_full(keys) && grow(keys))
		return -ENOMEM;
	do {
		randombytes_buf(&key->id, sizeof(key->id));
	} while (*find(keys, key->id));
	key->next = NULL;
	key->references = 1;
	*find(keys, key->id) = key;
	keys->count++;
	return 0;
}

void np_keys_revoke(struct np_keys *keys, struct netpath_key *key)
{
	*find(keys, key->id) = key->next;
	keys->count--;
	key->revoked = true;
}

void np_keys_free(struct np_keys *keys)
{
	struct netpath_key *key;

	for (size_t i = 0; i < keys->nr_buckets; i++) {
		while ((key = keys->buckets[i])) {
			keys->buckets[i] = key->next;
			free(key);
		}
	}
	free(keys->buckets);
}

/* Each link is read once, since the table can change meanwhile. */
static struct netpath_key *look_up(const struct np_keys *keys, u64 id)
{
	struct netpath_key *key = keys->nr_buckets ? keys->buckets[id & (keys->nr_buckets - 1)] :
						     NULL;

	while (key && key->id != id)
		key = key->next;
	return key;
}

int np_keys_claim(struct np_keys *keys, const struct np_key_claim *claim, struct netpath_key **key)
{
	bool is_held = claim->held && claim->held->id == claim->id;
	struct netpath_key *found = is_held ? claim->held : look_up(keys, claim->id);
	int ret;

	/* Another peer's key must look like no key at all. */
	if (!found || (found->only_peer && found->only_peer != claim->peer))
		return -ENOKEY;
	ret = np_key_status(found);
	if (ret)
		return ret;
	if (!(found->rights & claim->right))
		return -EACCES;
	if (!np_range_ok(claim->offset, claim->length, found->length))
		return -ERANGE;
	if (!covers(found, claim->offset, claim->length))
		return -EACCES;
	if (!is_held)
		found->references++;
	*key = found;
	return 0;
}
