// SPDX-License-Identifier: MIT
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/error.h"

void np_error_set(struct netpath_error *err, int code, const char *format, ...)
{
	struct netpath_error fresh = { .code = code };
	va_list args;

	if (!err)
		return;
	va_start(args, format);
	vsnprintf(fresh.message, sizeof(fresh.message), format, args);
	va_end(args);
	*err = fresh;
}

const char *np_strerror(int code)
{
	/* Unlike strerror(), this uses no shared buffer. glibc's C locale is static. */
	return strerror_l(abs(code), newlocale(LC_ALL_MASK, "C", NULL));
}

void np_copy_printable(char *to, size_t capacity, const void *from, size_t length)
{
	const char *text = from;

	length = min_u64(length, capacity - 1);
	for (size_t i = 0; i < length; i++)
		to[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
	to[length] = '\0';
}

void np_log(const struct np_log *log, enum netpath_log_level level, const char *format, ...)
{
	char message[2 * NETPATH_MAX_TEXT];
	va_list args;

	if (!log || !log->fn)
		return;
	va_start(args, format);
	vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	log->fn(log->data, level, message);
}
