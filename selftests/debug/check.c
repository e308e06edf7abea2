// SPDX-License-Identifier: MIT
#include <stdarg.h>
#include <stdio.h>

#include "check.h"

/* The harness takes SIGABRT for a failed assertion. */
void check_failed(const char *file, int line, const char *format, ...)
{
	va_list args;

	printf("# %s:%d: ", file, line);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	putchar('\n');
	fflush(stdout);
	abort();
}

bool is_one_of(int result, const int *errors)
{
	for (; *errors; errors++)
		if (result == -*errors)
			return true;
	return false;
}
