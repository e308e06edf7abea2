/* SPDX-License-Identifier: MIT */
/* The parts of a checkpoint, on disk and on the wire. See Documentation/formats.rst. */
#ifndef NP_CHECKPOINT_FORMAT_H
#define NP_CHECKPOINT_FORMAT_H

#include <netpath_checkpoint.h>

#include "base/bytes.h"
#include "base/codec.h"
#include "disk/log.h"

enum {
	NP_RECORD_LAYOUT = 1,
	NP_RECORD_PAGES,
	NP_RECORD_COMMIT,
};

/* Releases that would let a replaced primary back in refuse this version of the log. */
#define NP_TENURE_VERSION 2
/* And those that would take a name of over 63 characters for damage, this one. */
#define NP_LONG_NAMES_VERSION 3

/* The most that a layout takes, with the message around it. */
#define NP_LAYOUT_BYTES (2 * MiB)

#define NP_PACK_BYTES	(4 * MiB)
#define NP_PACK_RANGES	8192ULL
#define NP_RANGE_BYTES	16
#define NP_PACK_PAYLOAD (NP_PACK_BYTES + NP_PACK_RANGES * NP_RANGE_BYTES + 4)
/* Holds any record. A pack's pages lie NP_RECORD_HEADER bytes into it. */
#define NP_PACK_BUFFER np_record_size(NP_PACK_PAYLOAD)

/* Starts out zeroed; its owner frees @regions. Names are padded with zeros. */
struct np_layout {
	struct netpath_checkpoint_region *regions;
	size_t capacity;
	u32 count;
	u64 bytes;
};

/* Checks all but the name's uniqueness. */
int np_layout_add(struct np_layout *layout, const char *name, u64 length,
		  enum netpath_checkpoint_tracking tracking, u32 page_size,
		  struct netpath_error *err);
/* The count if there is none. */
u32 np_layout_find(const struct np_layout *layout, const char *name);
bool np_layout_equal(const struct np_layout *a, const struct np_layout *b);
void np_layout_put(struct np_bytes *to, const struct np_layout *layout);
/* -EBADMSG, with @bad set, or -ENOMEM. */
int np_layout_get(struct np_reader *from, struct np_layout *layout);

/* Whole pages of one region. */
struct np_page_range {
	u32 region;
	u32 length;
	u64 offset;
};

/* As many pages as one record holds. Their bytes lie elsewhere, in this order. */
struct np_pack {
	u32 count;
	u32 bytes;
	struct np_page_range ranges[NP_PACK_RANGES];
};

/* Add as much of a range of pages as fits, and return how much that is. */
u32 np_pack_add(struct np_pack *pack, const struct np_layout *layout, u32 region, u64 offset,
		u64 length);
void np_pack_put(u8 **at, const struct np_pack *pack);
/* Takes the rest of @from. Sets @bad unless the ranges fit @layout. */
void np_pack_get(struct np_reader *from, struct np_pack *pack, const struct np_layout *layout);

/* What a checkpoint says of itself. */
struct np_stamp {
	u64 epoch;
	u64 id; /* random, and not 0 */
	u64 parent; /* the id that a delta builds on; 0 for a full copy */
	u64 time_ns;
};

#define NP_STAMP_BYTES 32
void np_stamp_put(u8 **at, const struct np_stamp *stamp);
void np_stamp_get(struct np_reader *from, struct np_stamp *stamp);

/* Append a record, which is put together in @buffer. */
int np_append_layout(struct np_disk_log *log, const struct np_layout *layout, u8 *buffer,
		     struct np_disk_record *record, struct netpath_error *err);
int np_append_pages(struct np_disk_log *log, const struct np_pack *pack, u8 *buffer,
		    struct np_disk_record *record, struct netpath_error *err);
/* It ends a checkpoint that starts with record number @first, and has @bytes of pages. */
int np_append_commit(struct np_disk_log *log, const struct np_stamp *stamp, u64 first, u64 bytes,
		     u8 *buffer, struct netpath_error *err);

/* Read a record of pages into @buffer, and its ranges into @pack. */
int np_read_pages(struct np_disk_log *log, const struct np_disk_record *record,
		  const struct np_layout *layout, u8 *buffer, struct np_pack *pack,
		  struct netpath_error *err);

#endif
