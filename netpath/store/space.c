// SPDX-License-Identifier: MIT
#include "store/space.h"

static void add_hole(struct np_tables *tables, struct np_hole hole)
{
	u64 row[2] = { htobe64(hole.end - hole.start), htobe64(hole.end) };

	if (hole.start == hole.end)
		return;
	tables->free_bytes += hole.end - hole.start;
	np_table_put(tables, NP_HOLES, np_val(row[1]), np_val(row[0]));
	np_table_put(tables, NP_HOLES_BY_SIZE, np_val(row), (MDB_val){ 0, row });
}

static void remove_hole(struct np_tables *tables, struct np_hole hole)
{
	u64 row[2] = { htobe64(hole.end - hole.start), htobe64(hole.end) };

	tables->free_bytes -= hole.end - hole.start;
	np_table_delete(tables, NP_HOLES, np_val(row[1]));
	np_table_delete(tables, NP_HOLES_BY_SIZE, np_val(row));
}

/* The first hole that ends at @end or later. */
static bool find_hole(struct np_tables *tables, u64 end, struct np_hole *hole)
{
	u64 wanted = htobe64(end);
	MDB_val key = np_val(wanted), length;

	if (!np_table_seek(tables, NP_HOLES, &key, &length))
		return false;
	hole->end = np_val_number(key, 0);
	hole->start = hole->end - np_val_number(length, 0);
	return true;
}

bool np_space_next(struct np_tables *tables, u64 offset, struct np_hole *hole)
{
	return find_hole(tables, offset + 1, hole);
}

void np_space_cut(struct np_tables *tables, u64 end)
{
	struct np_hole hole;

	while (np_space_next(tables, end, &hole)) {
		remove_hole(tables, hole);
		add_hole(tables, (struct np_hole){ min_u64(hole.start, end), end });
	}
}

bool np_space_take(struct np_tables *tables, u64 offset, u64 length)
{
	struct np_hole hole;

	if (!np_range_ok(offset, length, UINT64_MAX) ||
	    !find_hole(tables, offset + length, &hole) || hole.start > offset)
		return false;
	remove_hole(tables, hole);
	add_hole(tables, (struct np_hole){ hole.start, offset });
	add_hole(tables, (struct np_hole){ offset + length, hole.end });
	return true;
}

bool np_space_alloc(struct np_tables *tables, u64 length, u64 *offset)
{
	u64 wanted[2] = { htobe64(length) };
	MDB_val key = np_val(wanted), nothing;

	if (!np_table_seek(tables, NP_HOLES_BY_SIZE, &key, &nothing))
		return false;
	*offset = np_val_number(key, 1) - np_val_number(key, 0);
	return np_space_take(tables, *offset, length);
}

void np_space_free(struct np_tables *tables, u64 offset, u64 length)
{
	struct np_hole merged = { offset, offset + length }, next;

	if (find_hole(tables, merged.start, &next) && next.end == merged.start) {
		remove_hole(tables, next);
		merged.start = next.start;
	}
	if (find_hole(tables, merged.end, &next) && next.start == merged.end) {
		remove_hole(tables, next);
		merged.end = next.end;
	}
	add_hole(tables, merged);
}
