// SPDX-License-Identifier: MIT
/*
 * Keys are BLAKE2b hashes. Prompts come from strangers, and one who could make
 * two collide would be answered from another's cache.
 */
#include <netpath_store.h>
#include <sodium.h>

#include "base/codec.h"

#define TOKENS_AT_ONCE 256

/* The first byte keeps a name from ever being the text of a link. */
static void start_hash(crypto_generichash_state *state, u8 domain)
{
	crypto_generichash_init(state, NULL, 0, NETPATH_STORE_KEY_BYTES);
	crypto_generichash_update(state, &domain, 1);
}

void netpath_store_name_key(const void *name, size_t length, struct netpath_store_key *key)
{
	crypto_generichash_state state;

	start_hash(&state, 'N');
	crypto_generichash_update(&state, name, length);
	crypto_generichash_final(&state, key->bytes, sizeof(key->bytes));
}

static void link_key(const struct netpath_store_key *parent, const uint32_t *tokens, size_t count,
		     struct netpath_store_key *key)
{
	crypto_generichash_state state;

	start_hash(&state, 'T');
	crypto_generichash_update(&state, parent->bytes, sizeof(parent->bytes));
	for (size_t done = 0; done < count;) {
		u8 encoded[TOKENS_AT_ONCE * 4], *at = encoded;

		while (done < count && at < encoded + sizeof(encoded))
			np_put(&at, tokens[done++], 4);
		crypto_generichash_update(&state, encoded, at - encoded);
	}
	crypto_generichash_final(&state, key->bytes, sizeof(key->bytes));
}

int netpath_store_chain_keys(const struct netpath_store_key *parent, const uint32_t *tokens,
			     size_t count, size_t block_tokens, struct netpath_store_key *keys)
{
	if (!block_tokens)
		return -EINVAL;
	for (size_t i = 0; i < count / block_tokens; i++)
		link_key(i ? &keys[i - 1] : parent, tokens + i * block_tokens, block_tokens,
			 &keys[i]);
	return 0;
}
