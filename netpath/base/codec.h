/* SPDX-License-Identifier: MIT */
/* Reading and writing little-endian fields. */
#ifndef NP_CODEC_H
#define NP_CODEC_H

#include <endian.h>

#include "base/util.h"

/* Reading past the end gives zeros and sets @bad, so a parser checks once. */
struct np_reader {
	const u8 *at;
	size_t left;
	bool bad;
};

static inline const void *np_get_bytes(struct np_reader *reader, size_t length)
{
	const u8 *bytes = reader->at;

	if (length > reader->left) {
		reader->left = 0;
		reader->bad = true;
		return NULL;
	}
	reader->at += length;
	reader->left -= length;
	return bytes;
}

static inline void np_get_into(struct np_reader *reader, void *to, size_t length)
{
	const void *bytes = np_get_bytes(reader, length);

	if (bytes)
		memcpy(to, bytes, length);
	else
		memset(to, 0, length);
}

static inline u64 np_get(struct np_reader *reader, size_t width)
{
	u64 value = 0;

	np_get_into(reader, &value, width);
	return le64toh(value);
}

/* A length byte and that many bytes, none of them NUL. */
void np_get_string(struct np_reader *reader, char *to, size_t capacity);

/* Whoever writes has made sure of the room; every message has a bounded size. */
static inline void np_put_bytes(u8 **at, const void *bytes, size_t length)
{
	if (length)
		memcpy(*at, bytes, length);
	*at += length;
}

static inline void np_put(u8 **at, u64 value, size_t width)
{
	value = htole64(value);
	np_put_bytes(at, &value, width);
}

void np_put_string(u8 **at, const char *text);

#endif
