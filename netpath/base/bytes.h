/* SPDX-License-Identifier: MIT */
/* Bytes that are being put together. Running out of memory sets @bad, so a writer checks once. */
#ifndef NP_BYTES_H
#define NP_BYTES_H

#include <endian.h>

#include "base/util.h"

/* Starts out zeroed; its owner frees @data. */
struct np_bytes {
	u8 *data;
	size_t length;
	size_t capacity;
	bool bad;
};

static inline void np_bytes_append(struct np_bytes *bytes, const void *from, size_t length)
{
	u8 *data;

	if (!length)
		return;
	data = np_grow(bytes->data, &bytes->capacity, bytes->length + length, 1);
	if (!data) {
		bytes->bad = true;
		return;
	}
	memcpy(data + bytes->length, from, length);
	bytes->data = data;
	bytes->length += length;
}

/* Little-endian. */
static inline void np_bytes_put(struct np_bytes *bytes, u64 value, size_t width)
{
	value = htole64(value);
	np_bytes_append(bytes, &value, width);
}

/* A length byte and the text, as np_get_string() reads it. */
static inline void np_bytes_put_string(struct np_bytes *bytes, const char *text)
{
	size_t length = min_u64(strlen(text), UINT8_MAX);

	np_bytes_put(bytes, length, 1);
	np_bytes_append(bytes, text, length);
}

static inline void np_bytes_clear(struct np_bytes *bytes)
{
	bytes->length = 0;
	bytes->bad = false;
}

#endif
