// SPDX-License-Identifier: MIT
#include <sodium.h>

#include "base/codec.h"
#include "session/cipher.h"

#define NONCE_BYTES crypto_aead_chacha20poly1305_ietf_NPUBBYTES

_Static_assert(NP_KEY_BYTES == crypto_aead_chacha20poly1305_ietf_KEYBYTES, "the key's size");
_Static_assert(NP_CIPHER_OVERHEAD - NP_CIPHER_HEADER == crypto_aead_chacha20poly1305_ietf_ABYTES,
	       "the tag's size");

/* At a record each nanosecond, the count would wrap after 584 years. */
static void next_nonce(struct np_cipher *cipher, u8 *nonce)
{
	np_put(&nonce, 0, 4);
	np_put(&nonce, cipher->nr_records++, 8);
}

size_t np_cipher_seal(struct np_cipher *cipher, u8 *record, size_t length)
{
	u8 nonce[NONCE_BYTES], *content = record;

	np_put(&content, length, NP_CIPHER_HEADER);
	next_nonce(cipher, nonce);
	crypto_aead_chacha20poly1305_ietf_encrypt_detached(content, content + length, NULL, content,
							   length, record, NP_CIPHER_HEADER, NULL,
							   nonce, cipher->key);
	return length + NP_CIPHER_OVERHEAD;
}

long np_cipher_size(const u8 *bytes, size_t length)
{
	struct np_reader header = { bytes, length };
	size_t count = np_get(&header, NP_CIPHER_HEADER);

	if (count > NP_CIPHER_MAX_CONTENT)
		return -EBADMSG;
	return length < count + NP_CIPHER_OVERHEAD ? 0 : (long)(count + NP_CIPHER_OVERHEAD);
}

long np_cipher_open(struct np_cipher *cipher, u8 *bytes, size_t length)
{
	long size = np_cipher_size(bytes, length);
	size_t count = size - NP_CIPHER_OVERHEAD;
	u8 nonce[NONCE_BYTES], *content;

	if (size <= 0)
		return size;
	content = bytes + NP_CIPHER_HEADER;
	next_nonce(cipher, nonce);
	if (crypto_aead_chacha20poly1305_ietf_decrypt_detached(
		    content, NULL, content, count, content + count, bytes, NP_CIPHER_HEADER, nonce,
		    cipher->key))
		return -EBADMSG;
	return size;
}
