/* SPDX-License-Identifier: MIT */
/* The formats of a snapshot. */
#ifndef NP_STAT_PRINT_H
#define NP_STAT_PRINT_H

#include <stdio.h>

#include "cli/stat/snapshot.h"

/* The fastest flows come first. If @height is not 0, rows are left out to keep within it. */
int print_tables(FILE *to, const struct snapshot *snapshot, size_t height);

/* These two write to stdout. */
void print_json(const struct snapshot *snapshot);
void print_prometheus(const struct snapshot *snapshot);

#define ESCAPED_TEXT (4 * NETPATH_MAX_NAME + 1)

/* @name as one word of ASCII: other bytes, space and backslash become \xNN. */
const char *escape_name(const char *name, char text[ESCAPED_TEXT]);

#endif
