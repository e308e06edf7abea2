// SPDX-License-Identifier: MIT
#include <math.h>
#include <stdio.h>

#include "cli/json.h"

/* The length of the well-formed UTF-8 sequence at @text, or 0. */
static int sequence_length(const u8 *text)
{
	static const u32 smallest[] = { [2] = 0x80, [3] = 0x800, [4] = 0x10000 };
	int length = *text >= 0xf0 ? 4 : *text >= 0xe0 ? 3 : 2;
	u32 code = *text & (0x7f >> length);

	if (*text < 0x80)
		return 1;
	if (*text < 0xc0 || *text >= 0xf8)
		return 0;
	for (int i = 1; i < length; i++) {
		if ((text[i] & 0xc0) != 0x80)
			return 0;
		code = code << 6 | (text[i] & 0x3f);
	}
	return code >= smallest[length] && code <= 0x10ffff && (code & ~0x7ffU) != 0xd800 ? length :
											    0;
}

static void put_quoted(const char *text)
{
	putchar('"');
	for (const u8 *at = (const u8 *)text; *at;) {
		int length = sequence_length(at);

		if (!length)
			fputs("\\ufffd", stdout);
		else if (*at == '"' || *at == '\\')
			printf("\\%c", *at);
		else if (*at < ' ' || *at == 0x7f)
			printf("\\u%04x", *at);
		else if (*at == 0xc2 && at[1] < 0xa0) /* terminals obey these controls too */
			printf("\\u%04x", at[1]);
		else
			fwrite(at, 1, length, stdout);
		at += length ?: 1;
	}
	putchar('"');
}

static void begin_value(struct json *json, const char *name)
{
	if (json->needs_comma)
		fputs(", ", stdout);
	json->needs_comma = true;
	if (name) {
		put_quoted(name);
		fputs(": ", stdout);
	}
}

void json_open(struct json *json, const char *name, char bracket)
{
	begin_value(json, name);
	putchar(bracket);
	json->depth++;
	json->needs_comma = false;
}

void json_close(struct json *json, char bracket)
{
	putchar(bracket);
	json->needs_comma = true;
	if (!--json->depth)
		putchar('\n');
}

void json_string(struct json *json, const char *name, const char *text)
{
	begin_value(json, name);
	if (text)
		put_quoted(text);
	else
		fputs("null", stdout);
}

void json_uint(struct json *json, const char *name, u64 value)
{
	begin_value(json, name);
	printf("%llu", value);
}

void json_double(struct json *json, const char *name, double value)
{
	begin_value(json, name);
	if (isfinite(value))
		printf("%.6f", value);
	else
		fputs("null", stdout);
}

void json_bool(struct json *json, const char *name, bool value)
{
	begin_value(json, name);
	fputs(value ? "true" : "false", stdout);
}

void json_errno(struct json *json, const char *name, int code)
{
	static const char *const names[] = {
#include "errno_names.h"
	};
	size_t at = -code;

	json_string(json, name, at < ARRAY_SIZE(names) && names[at] ? names[at] : "EIO");
}
