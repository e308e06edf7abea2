/* SPDX-License-Identifier: MIT */
/* Text in columns that are as wide as their widest cell. */
#ifndef NP_STAT_GRID_H
#define NP_STAT_GRID_H

#include <stdio.h>

#include "base/util.h"

#define GRID_COLUMNS 16

/* Starts out zeroed, but for its titles. */
struct grid {
	/* Up to a NULL. One that starts with '>' has its column aligned to the right. */
	const char *titles[GRID_COLUMNS + 1];
	char **cells;
	size_t nr_cells;
	size_t capacity;
	bool out_of_memory;
};

/* Append a cell of printable ASCII. Rows follow each other. An empty one shows as "-". */
void grid_add(struct grid *grid, const char *format, ...) NP_PRINTF(2, 3);
size_t grid_rows(const struct grid *grid);

/* The titles, then @max_lines lines at most, the last of which says how many rows are left out. */
void grid_print(const struct grid *grid, FILE *to, size_t max_lines);
void grid_free(struct grid *grid);

#endif
