// SPDX-License-Identifier: MIT
#include "checkpoint/format.h"

#define MAX_REGION (1ULL << 50)

static bool is_name(const char *name)
{
	size_t length = name ? strnlen(name, NETPATH_CHECKPOINT_MAX_NAME + 1) : 0;

	for (size_t i = 0; i < length; i++)
		if (name[i] < ' ' || name[i] > '~')
			return false;
	return length && length <= NETPATH_CHECKPOINT_MAX_NAME;
}

int np_layout_add(struct np_layout *layout, const char *name, u64 length,
		  enum netpath_checkpoint_tracking tracking, u32 page_size,
		  struct netpath_error *err)
{
	struct netpath_checkpoint_region *regions;

	if (!is_name(name))
		return np_fail(err, -EINVAL,
			       "a region's name is 1 to %d printable ASCII characters",
			       NETPATH_CHECKPOINT_MAX_NAME);
	if ((u32)tracking > NETPATH_CHECKPOINT_IMMUTABLE)
		return np_fail(err, -EINVAL, "tracking %d is unknown to this library", tracking);
	if (page_size < NETPATH_CHECKPOINT_MIN_PAGE || page_size > NETPATH_CHECKPOINT_MAX_PAGE)
		return np_fail(err, -EINVAL, "a page has %d to %d bytes, not %u",
			       NETPATH_CHECKPOINT_MIN_PAGE, NETPATH_CHECKPOINT_MAX_PAGE, page_size);
	if (layout->count == NETPATH_CHECKPOINT_MAX_REGIONS || length > MAX_REGION)
		return np_fail(err, -E2BIG,
			       "a checkpoint has at most %d regions of up to 2^50 bytes",
			       NETPATH_CHECKPOINT_MAX_REGIONS);
	regions = np_grow(layout->regions, &layout->capacity, layout->count + 1, sizeof(*regions));
	if (!regions)
		return np_fail_nomem(err);
	regions[layout->count] =
		(struct netpath_checkpoint_region){ sizeof(*regions), length, tracking, page_size };
	memcpy(regions[layout->count].name, name, strnlen(name, NETPATH_MAX_NAME));
	memcpy(regions[layout->count++].full_name, name, strlen(name));
	layout->regions = regions;
	layout->bytes += length;
	return 0;
}

u32 np_layout_find(const struct np_layout *layout, const char *name)
{
	u32 index = 0;

	while (index < layout->count && strcmp(layout->regions[index].full_name, name) != 0)
		index++;
	return index;
}

static bool has_long_name(const struct np_layout *layout)
{
	for (u32 i = 0; i < layout->count; i++)
		if (strlen(layout->regions[i].full_name) > NETPATH_MAX_NAME)
			return true;
	return false;
}

bool np_layout_equal(const struct np_layout *a, const struct np_layout *b)
{
	for (u32 i = 0; i < a->count && a->count == b->count; i++) {
		const struct netpath_checkpoint_region *ours = &a->regions[i],
						       *theirs = &b->regions[i];

		if (ours->length != theirs->length || ours->page_size != theirs->page_size ||
		    ours->tracking != theirs->tracking ||
		    strcmp(ours->full_name, theirs->full_name) != 0)
			return false;
	}
	return a->count == b->count;
}

void np_layout_put(struct np_bytes *to, const struct np_layout *layout)
{
	np_bytes_put(to, layout->count, 4);
	for (u32 i = 0; i < layout->count; i++) {
		np_bytes_put(to, layout->regions[i].length, 8);
		np_bytes_put(to, layout->regions[i].page_size, 4);
		np_bytes_put(to, layout->regions[i].tracking, 1);
		np_bytes_put_string(to, layout->regions[i].full_name);
	}
}

int np_layout_get(struct np_reader *from, struct np_layout *layout)
{
	u64 count = np_get(from, 4);

	from->bad |= !count;
	while (layout->count < count && !from->bad) {
		u64 length = np_get(from, 8), page_size = np_get(from, 4),
		    tracking = np_get(from, 1);
		char name[NETPATH_CHECKPOINT_MAX_NAME + 1];
		int ret;

		np_get_string(from, name, sizeof(name));
		ret = np_layout_add(layout, name, length, tracking, page_size, NULL);
		if (ret == -ENOMEM)
			return ret;
		from->bad |= !!ret;
	}
	return from->bad ? -EBADMSG : 0;
}

u32 np_pack_add(struct np_pack *pack, const struct np_layout *layout, u32 region, u64 offset,
		u64 length)
{
	u32 page_size = layout->regions[region].page_size, room = NP_PACK_BYTES - pack->bytes;
	struct np_page_range *last = &pack->ranges[pack->count ? pack->count - 1 : 0];

	if (length > room)
		length = room - room % page_size;
	if (pack->count && last->region == region && last->offset + last->length == offset)
		last->length += length;
	else if (length && pack->count < NP_PACK_RANGES)
		pack->ranges[pack->count++] = (struct np_page_range){ region, length, offset };
	else
		return 0;
	pack->bytes += length;
	return length;
}

void np_pack_put(u8 **at, const struct np_pack *pack)
{
	for (u32 i = 0; i < pack->count; i++) {
		np_put(at, pack->ranges[i].region, 4);
		np_put(at, pack->ranges[i].length, 4);
		np_put(at, pack->ranges[i].offset, 8);
	}
}

static bool is_whole_pages(const struct np_page_range *range,
			   const struct netpath_checkpoint_region *region)
{
	return np_range_ok(range->offset, range->length, region->length) &&
	       !(range->offset % region->page_size) &&
	       (!(range->length % region->page_size) ||
		range->offset + range->length == region->length);
}

void np_pack_get(struct np_reader *from, struct np_pack *pack, const struct np_layout *layout)
{
	pack->count = 0;
	pack->bytes = 0;
	from->bad |= from->left > NP_PACK_RANGES * NP_RANGE_BYTES;
	while (from->left && !from->bad) {
		struct np_page_range *range = &pack->ranges[pack->count++];

		range->region = np_get(from, 4);
		range->length = np_get(from, 4);
		range->offset = np_get(from, 8);
		from->bad |= range->region >= layout->count ||
			     !is_whole_pages(range, &layout->regions[range->region]) ||
			     range->length > NP_PACK_BYTES - pack->bytes;
		pack->bytes += range->length;
	}
}

void np_stamp_put(u8 **at, const struct np_stamp *stamp)
{
	np_put(at, stamp->epoch, 8);
	np_put(at, stamp->id, 8);
	np_put(at, stamp->parent, 8);
	np_put(at, stamp->time_ns, 8);
}

void np_stamp_get(struct np_reader *from, struct np_stamp *stamp)
{
	stamp->epoch = np_get(from, 8);
	stamp->id = np_get(from, 8);
	stamp->parent = np_get(from, 8);
	stamp->time_ns = np_get(from, 8);
	from->bad |= !stamp->id || stamp->epoch == NETPATH_CHECKPOINT_LATEST;
}

/* Only pages are too large to be written twice. */
static int append(struct np_disk_log *log, u32 type, u8 *buffer, const u8 *end,
		  struct np_disk_record *record, struct netpath_error *err)
{
	*record = (struct np_disk_record){ .type = type,
					   .length = end - buffer - NP_RECORD_HEADER,
					   .has_twin = type != NP_RECORD_PAGES };
	return np_disk_log_append(log, record, buffer, err);
}

int np_append_layout(struct np_disk_log *log, const struct np_layout *layout, u8 *buffer,
		     struct np_disk_record *record, struct netpath_error *err)
{
	u8 *at = buffer + NP_RECORD_HEADER;
	struct np_bytes encoded = {};

	if (has_long_name(layout))
		log->version = max_u64(log->version, NP_LONG_NAMES_VERSION);
	np_layout_put(&encoded, layout);
	np_put_bytes(&at, encoded.data, encoded.length);
	free(encoded.data);
	return encoded.bad ? np_fail_nomem(err) :
			     append(log, NP_RECORD_LAYOUT, buffer, at, record, err);
}

int np_append_pages(struct np_disk_log *log, const struct np_pack *pack, u8 *buffer,
		    struct np_disk_record *record, struct netpath_error *err)
{
	u8 *at = buffer + NP_RECORD_HEADER + pack->bytes;

	np_pack_put(&at, pack);
	np_put(&at, pack->bytes, 4);
	return append(log, NP_RECORD_PAGES, buffer, at, record, err);
}

int np_append_commit(struct np_disk_log *log, const struct np_stamp *stamp, u64 first, u64 bytes,
		     u8 *buffer, struct netpath_error *err)
{
	u8 *at = buffer + NP_RECORD_HEADER;
	struct np_disk_record record;

	np_stamp_put(&at, stamp);
	np_put(&at, log->pending.nr_records - first, 8);
	np_put(&at, bytes, 8);
	return append(log, NP_RECORD_COMMIT, buffer, at, &record, err);
}

int np_read_pages(struct np_disk_log *log, const struct np_disk_record *record,
		  const struct np_layout *layout, u8 *buffer, struct np_pack *pack,
		  struct netpath_error *err)
{
	struct np_reader payload = { buffer + NP_RECORD_HEADER, record->length }, tail = payload;
	int ret = np_disk_log_read(log, record, buffer, err);
	u64 bytes;

	if (ret)
		return ret;
	payload.left -= min_u64(payload.left, 4);
	np_get_bytes(&tail, payload.left);
	bytes = np_get(&tail, 4);
	np_get_bytes(&payload, bytes);
	np_pack_get(&payload, pack, layout);
	if (record->type == NP_RECORD_PAGES && !payload.bad && !tail.bad && pack->bytes == bytes)
		return 0;
	return np_fail(err, -EBADMSG, "%s is damaged: the record at byte %llu makes no sense",
		       log->file->name, record->offset);
}
