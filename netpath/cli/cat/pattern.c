// SPDX-License-Identifier: MIT
#include "cli/cat/pattern.h"

void pattern_init(struct pattern *pattern, u32 period)
{
	pattern->period = period;
	pattern->offset = 0;
	for (u32 i = 0; i < sizeof(pattern->bytes); i++)
		pattern->bytes[i] = (i + 1) % period ?: '\n';
}

static int explain_mismatch(const struct pattern *pattern, const u8 *data, const u8 *expected,
			    size_t length, struct netpath_error *err)
{
	size_t at = 0;

	while (at + 1 < length && data[at] == expected[at])
		at++;
	return np_fail(
		err, -EBADMSG,
		"validation failed at offset %llu: expected 0x%02x, got 0x%02x; -v %u needs the bytes 1 to %u and a newline, repeated",
		pattern->offset + at, expected[at], data[at], pattern->period, pattern->period - 1);
}

int pattern_check(struct pattern *pattern, const u8 *data, size_t length, struct netpath_error *err)
{
	while (length) {
		const u8 *expected = pattern->bytes + pattern->offset % pattern->period;
		size_t run = min_u64(length, PATTERN_RUN);

		if (memcmp(data, expected, run) != 0)
			return explain_mismatch(pattern, data, expected, run, err);
		pattern->offset += run;
		data += run;
		length -= run;
	}
	return 0;
}
