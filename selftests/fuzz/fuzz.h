/* SPDX-License-Identifier: MIT */
#ifndef FUZZ_H
#define FUZZ_H

#include "unit/sim.h"

int LLVMFuzzerTestOneInput(const u8 *data, size_t size);

/* Take a length of @width bytes, and up to that many bytes after it. */
static inline struct np_reader take_counted(struct np_reader *script, size_t width)
{
	size_t length = np_get(script, width);

	length = min_u64(length, script->left);
	return (struct np_reader){ np_get_bytes(script, length), length };
}

#endif
