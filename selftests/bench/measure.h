/* SPDX-License-Identifier: MIT */
/* For benchmarks that are one file each. */
#ifndef MEASURE_H
#define MEASURE_H

#include <stdio.h>

#include "base/error.h"

static struct netpath_error error;

#define MUST(call)                                                                \
	do {                                                                      \
		if (call) {                                                       \
			fprintf(stderr, "%s failed: %s\n", #call, error.message); \
			exit(EXIT_FAILURE);                                       \
		}                                                                 \
	} while (0)

static inline int compare_doubles(const void *a, const void *b)
{
	return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

/* Leaves them sorted. */
static inline double median_of(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_doubles);
	return values[count / 2];
}

static inline double microseconds_since(u64 start)
{
	return (double)(np_now() - start) / 1000;
}

#endif
