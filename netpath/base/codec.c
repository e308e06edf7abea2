// SPDX-License-Identifier: MIT
#include "base/codec.h"

void np_put_string(u8 **at, const char *text)
{
	size_t length = strnlen(text, UINT8_MAX);

	np_put(at, length, 1);
	np_put_bytes(at, text, length);
}

void np_get_string(struct np_reader *reader, char *to, size_t capacity)
{
	size_t length = np_get(reader, 1);

	if (length >= capacity) {
		reader->bad = true;
		length = 0;
	}
	np_get_into(reader, to, length);
	to[length] = '\0';
	reader->bad |= strlen(to) != length;
}
