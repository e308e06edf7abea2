// SPDX-License-Identifier: MIT
#include <stdarg.h>

#include "cli/stat/grid.h"

void grid_add(struct grid *grid, const char *format, ...)
{
	char **cells = np_grow(grid->cells, &grid->capacity, grid->nr_cells + 1, sizeof(*cells));
	va_list args;

	grid->cells = cells ?: grid->cells;
	va_start(args, format);
	if (cells && vasprintf(&cells[grid->nr_cells], format, args) >= 0)
		grid->nr_cells++;
	else
		grid->out_of_memory = true;
	va_end(args);
}

static size_t nr_columns(const struct grid *grid)
{
	size_t count = 1;

	while (grid->titles[count])
		count++;
	return count;
}

size_t grid_rows(const struct grid *grid)
{
	return grid->nr_cells / nr_columns(grid);
}

/* Row 0 has the titles. */
static const char *cell(const struct grid *grid, size_t row, size_t column)
{
	const char *text = grid->titles[column];

	if (!row)
		return text + (*text == '>');
	text = grid->cells[(row - 1) * nr_columns(grid) + column];
	return *text ? text : "-";
}

void grid_print(const struct grid *grid, FILE *to, size_t max_lines)
{
	size_t columns = nr_columns(grid), rows = grid_rows(grid);
	size_t shown = rows <= max_lines ? rows : max_lines - 1;
	int widths[GRID_COLUMNS] = {};

	for (size_t row = 0; row <= shown; row++)
		for (size_t i = 0; i < columns; i++)
			widths[i] = max_u64(widths[i], strlen(cell(grid, row, i)));
	for (size_t row = 0; row <= shown; row++) {
		for (size_t i = 0; i < columns; i++) {
			bool right = *grid->titles[i] == '>', last = i == columns - 1;
			int width = right ? widths[i] : last ? 0 : -widths[i];

			fprintf(to, "%*s%c", width, cell(grid, row, i), last ? '\n' : ' ');
		}
	}
	if (shown < rows)
		fprintf(to, "and %zu more\n", rows - shown);
}

void grid_free(struct grid *grid)
{
	for (size_t i = 0; i < grid->nr_cells; i++)
		free(grid->cells[i]);
	free(grid->cells);
}
