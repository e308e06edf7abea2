// SPDX-License-Identifier: MIT
/*
 * On a device, evicting small blocks leaves holes that no large piece fits. So a window is cleared
 * for one: the pieces in it are copied into holes elsewhere. As after an eviction, their old
 * places are free at once, but are not written before the next commit.
 */
#include "store/volume.h"

/* Each starts at a hole. */
#define WINDOWS_TO_TRY 32

/* A piece in the window, or a hole, which is taken so that no piece moves into it. */
struct part {
	u64 offset;
	u64 length;
	bool is_hole;
	struct netpath_store_key key;
	u64 piece;
	u64 to; /* NP_NOWHERE if it fits no hole */
};

struct window {
	u32 count;
	struct part parts[NP_PIECE / NP_SECTOR];
};

/* False if a put in progress has some of it. */
static bool survey(struct np_index *index, struct window *window, u64 at, u64 end)
{
	for (window->count = 0; at < end; window->count++) {
		struct part *part = &window->parts[window->count];
		struct np_entry *entry;
		struct np_hole hole;

		*part = (struct part){ .offset = at, .to = NP_NOWHERE };
		if (np_space_next(&index->tables, at, &hole) && hole.start <= at) {
			part->length = min_u64(hole.end, end) - at;
			part->is_hole = true;
			np_space_take(&index->tables, at, part->length);
		} else {
			entry = np_index_find_piece(index, at, &part->piece);
			if (!entry)
				return false;
			part->key = entry->key;
			part->offset = entry->pieces[part->piece].offset;
			part->length = np_piece_space(entry, part->piece);
			free(entry);
		}
		at = part->offset + part->length;
	}
	return true;
}

static bool find_places(struct np_index *index, struct window *window,
			const struct np_block_batch *spared)
{
	for (struct part *part = window->parts; part < window->parts + window->count; part++)
		if (!part->is_hole && !np_space_alloc(&index->tables, part->length, &part->to) &&
		    !(spared && np_room_may_evict(spared, &part->key)))
			return false;
	return true;
}

/* Free what was taken for the window, and is not a piece's place by now. */
static void release(struct np_index *index, const struct window *window)
{
	for (const struct part *part = window->parts; part < window->parts + window->count; part++)
		if (part->is_hole || part->to != NP_NOWHERE)
			np_space_free(&index->tables, part->is_hole ? part->offset : part->to,
				      part->length);
}

static bool choose(struct np_volume *volume, struct window *window, u64 length,
		   const struct np_block_batch *spared)
{
	struct np_index *index = &volume->index;
	struct np_hole hole;

	for (u32 tried = 0; tried < WINDOWS_TO_TRY && length <= volume->room; tried++) {
		u64 start;

		if (!np_space_next(&index->tables, volume->defragmented, &hole) &&
		    !np_space_next(&index->tables, 0, &hole))
			break;
		start = min_u64(hole.start, volume->room - length);
		volume->defragmented = start + length;
		if (survey(index, window, start, start + length) &&
		    find_places(index, window, spared))
			return true;
		release(index, window);
	}
	return false;
}

static int copy_pieces(struct np_volume *volume, const struct window *window)
{
	void *buffer = aligned_alloc(NP_SECTOR, NP_PIECE);
	struct np_file *data = volume->data;
	int ret = buffer ? 0 : -ENOMEM;

	for (const struct part *part = window->parts; part < window->parts + window->count; part++)
		if (!ret && part->to != NP_NOWHERE)
			ret = np_file_read(data, buffer, part->length, volume->data_start + part->offset) ?:
				      np_lease_check(&volume->lease, NULL) ?:
				      np_file_write(data, buffer, part->length,
						    volume->data_start + part->to);
	free(buffer);
	return ret ?: np_volume_flush(volume);
}

/* An earlier part may have evicted its block. */
static void vacate(struct np_volume *volume, struct part *part)
{
	struct np_entry *entry = np_index_find(&volume->index, &part->key);

	if (entry && part->to == NP_NOWHERE) {
		np_room_evict(volume, entry);
	} else if (entry) {
		entry->pieces[part->piece].offset = part->to;
		part->to = part->offset;
		np_index_relocate(&volume->index, entry);
		np_catalog_add(&volume->catalog, entry);
	}
	free(entry);
}

bool np_defrag(struct np_volume *volume, u64 length, const struct np_block_batch *spared)
{
	struct np_index *index = &volume->index;
	struct window window;
	bool copied;

	np_tables_lock(&index->tables);
	if (!choose(volume, &window, length, spared)) {
		np_tables_unlock(&index->tables, NULL);
		return false;
	}
	copied = !np_tables_unlock(&index->tables, NULL) && !copy_pieces(volume, &window);
	np_tables_lock(&index->tables);
	for (u32 i = 0; copied && i < window.count; i++)
		if (!window.parts[i].is_hole)
			vacate(volume, &window.parts[i]);
	release(index, &window);
	return !np_tables_unlock(&index->tables, NULL) && copied;
}
