/* SPDX-License-Identifier: MIT */
/*
 * The records in which the control connection carries a session's messages after
 * the handshake: a length, that many bytes under ChaCha20-Poly1305, and a tag.
 * There is no I/O here, and both functions work in place.
 *
 * A record's nonce is its number, which is not sent. So one that is replayed,
 * reordered or left out fails to open, just as one that was changed does.
 */
#ifndef NP_CIPHER_H
#define NP_CIPHER_H

#include "base/util.h"

#define NP_KEY_BYTES	      32
#define NP_CIPHER_HEADER      4
#define NP_CIPHER_OVERHEAD    (NP_CIPHER_HEADER + 16)
#define NP_CIPHER_MAX_RECORD  (64 * KiB)
#define NP_CIPHER_MAX_CONTENT (NP_CIPHER_MAX_RECORD - NP_CIPHER_OVERHEAD)

/* One direction of a connection. */
struct np_cipher {
	u8 key[NP_KEY_BYTES];
	u64 nr_records;
};

/* The content is the @length bytes at @record + NP_CIPHER_HEADER. Returns the record's size. */
size_t np_cipher_seal(struct np_cipher *cipher, u8 *record, size_t length);

/* The size of the record that @bytes start with; 0 if it is incomplete; or -EBADMSG. */
long np_cipher_size(const u8 *bytes, size_t length);
/* The same, and open it, which leaves its content after the header. */
long np_cipher_open(struct np_cipher *cipher, u8 *bytes, size_t length);

#endif
