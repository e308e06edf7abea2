/* SPDX-License-Identifier: MIT */
/*
 * Keys: what peers may do to regions.
 *
 * Workers look keys up and check them under their own locks alone. So the caller serialises
 * changes to the table, and frees a key only after it has passed through each of those locks.
 */
#ifndef NP_KEY_H
#define NP_KEY_H

#include "memory/region.h"

struct netpath_key {
	struct netpath_key *_Atomic next; /* in its bucket */
	struct netpath_ctx *ctx;
	/* The table holds one reference until revocation; each run of ranges in a chunk, one. */
	_Atomic u64 references;
	u64 id;
	u32 rights;
	atomic_bool revoked; /* once set, @region may be gone */
	struct netpath_region *region; /* NULL if writes are lent */
	u64 length;
	u64 only_peer; /* 0: any */
	u64 expires; /* 0: never */
	u64 user_data;
	size_t nr_conditions;
	struct netpath_condition conditions[NETPATH_MAX_CONDITIONS];
	/* What it covers: in order, none empty, and no two touching. */
	size_t nr_ranges;
	struct netpath_range ranges[];
};

/* Makes @key cover @ranges, which end within its length and for which it has room. */
void np_key_set_ranges(struct netpath_key *key, const struct netpath_range *ranges, size_t count);

struct np_keys {
	struct netpath_key *_Atomic *buckets;
	size_t nr_buckets; /* 0 or a power of two */
	size_t count;
};

/* Whether the next np_keys_add() rebuilds the table, so that all workers must be held still. */
static inline bool np_keys_are_full(const struct np_keys *keys)
{
	return keys->count == keys->nr_buckets;
}

/* Gives @key, from malloc(), a random id and the table's reference. */
int np_keys_add(struct np_keys *keys, struct netpath_key *key);

/* Takes @key out. The table's reference passes to the caller. */
void np_keys_revoke(struct np_keys *keys, struct netpath_key *key);

/* Frees the table and its keys, which nothing else may refer to. */
void np_keys_free(struct np_keys *keys);

struct np_key_claim {
	u64 id;
	u64 offset;
	u64 length;
	u64 peer;
	u32 right;
	struct netpath_key *held; /* or NULL: one that the claimant needs no other reference on */
};

/*
 * Check a peer's claim, and take a reference on its key. Fails with -ENOKEY,
 * -EKEYREVOKED, -EKEYEXPIRED, -EACCES or -ERANGE.
 */
int np_keys_claim(struct np_keys *keys, const struct np_key_claim *claim, struct netpath_key **key);

/* By a call or by a condition, whose word may be gone after the call. */
static inline bool np_key_is_revoked(const struct netpath_key *key)
{
	if (key->revoked)
		return true;
	for (size_t i = 0; i < key->nr_conditions; i++)
		if (__atomic_load_n(key->conditions[i].word, __ATOMIC_RELAXED) !=
		    key->conditions[i].value)
			return true;
	return false;
}

/* Whether a key that was claimed earlier still holds: 0, -EKEYREVOKED or -EKEYEXPIRED. */
static inline int np_key_status(const struct netpath_key *key)
{
	if (np_key_is_revoked(key))
		return -EKEYREVOKED;
	return key->expires && np_now() >= key->expires ? -EKEYEXPIRED : 0;
}

static inline void np_key_put(struct netpath_key *key)
{
	if (!--key->references)
		free(key);
}

#endif
