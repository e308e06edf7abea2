// SPDX-License-Identifier: MIT
#include "cli/stat/print.h"

const char *escape_name(const char *name, char text[ESCAPED_TEXT])
{
	char *at = text;

	for (size_t i = 0; name[i] && i < NETPATH_MAX_NAME; i++) {
		u8 byte = name[i];

		if (byte > ' ' && byte <= '~' && byte != '\\')
			*at++ = name[i];
		else
			at += sprintf(at, "\\x%02x", byte);
	}
	*at = '\0';
	return text;
}
